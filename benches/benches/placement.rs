//! How long the planner takes: per decision, as pods multiply, and beside trying every subset of nodes.
//!
//! Exits with failure when a target is missed.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Arc;

use fastrand::Rng;
use numapod_benches::machines::{self, EPYC, EPYC_NPS4, FOUR_SOCKETS, MANY_NODES, Shape};
use numapod_benches::samples::Samples;
use numapod_planner::{Allocator, CoreKind, Demand, Devices, IsolatedCpus, Rank, Spread, State, check};
use numapod_topology::{NodeId, NodeSet};

const GIB: u64 = 1 << 30;
const DECISIONS: usize = 20_000;
const MOST_COST_OF_TENFOLD: f64 = 12.0;

fn main() -> ExitCode {
    let is_fast = decisions();
    let is_linear = scaling();
    let is_linear_when_waiting = waiting();
    baseline();
    if is_fast && is_linear && is_linear_when_waiting { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// One pod in ten is large, so that the 99th percentile lies among the searches that span nodes.
fn demand(rng: &mut Rng) -> Demand {
    let spread = [Spread::Even, Spread::All].get(rng.usize(..20)).copied().unwrap_or_default();
    let mut rules = Demand {
        single_node: rng.u32(..10) == 0 && spread == Spread::Off,
        spread,
        core_kind: if rng.u32(..10) == 0 { CoreKind::Fastest } else { CoreKind::Any },
        isolated_cpus: [IsolatedCpus::Only, IsolatedCpus::Never].get(rng.usize(..20)).copied().unwrap_or_default(),
        whole_cores: rng.u32(..10) == 0,
        bind_memory: rng.u32(..10) == 0,
        device_nodes: (rng.u32(..10) == 0).then(|| NodeId(rng.u32(..2))).into_iter().collect(),
        needs_pool: rng.bool(),
        ..Demand::default()
    };
    if !rules.device_nodes.is_empty() && rng.bool() {
        rules.device_nodes = [0, 1].map(NodeId).into_iter().collect();
        let on = |node| NodeSet::from_iter([NodeId(node)]);
        rules.container_device_nodes = [("app".into(), on(0)), ("cache".into(), on(1))].into();
    }
    sized(rng, rules)
}

fn sized(rng: &mut Rng, mut demand: Demand) -> Demand {
    let cpus = if rng.u32(..10) == 0 { rng.u32(9..=64) } else { rng.u32(1..=8) };
    let cpus = if demand.whole_cores { cpus.next_multiple_of(2) } else { cpus };
    demand.exclusive = vec![("app".into(), cpus)];
    demand.exclusive.extend((rng.u32(..5) == 0).then(|| ("cache".into(), 2)));
    demand.budget = demand.needs_pool.then(|| demand.exclusive_cpus() + rng.u32(1..=2));
    demand.memory_bytes = u64::from(demand.cpus()) * rng.u64(1..=6) * GIB;
    demand
}

/// With strict reservation, the last sixteenth of its cores isolated, and four free devices on each of two nodes.
fn with_choices(shape: Shape) -> Allocator {
    let plain = machines::allocator(shape);
    let cores = plain.machine().cores();
    let isolated = cores[cores.len() - cores.len() / 16..].iter().map(|core| &core.cpus).collect();
    let machine = Arc::new(plain.machine().as_ref().clone().with_isolated(isolated));
    let mut allocator = Allocator::new(machine, plain.reserved().clone()).with_strict_reservation(true);
    let allocatable = [("gpu".into(), [(NodeId(0), 4), (NodeId(1), 4)].into())].into();
    allocator.set_devices(Devices { allocatable, ..Devices::default() });
    allocator
}

/// A machine that random departures keep half full.
struct Fragmented {
    allocator: Allocator,
    rng: Rng,
    keys: Vec<String>,
    arrivals: u64,
}

impl Fragmented {
    fn new(shape: Shape) -> Self {
        let mut node = Self { allocator: with_choices(shape), rng: Rng::with_seed(1), keys: Vec::new(), arrivals: 0 };
        for _ in 0..node.allocator.machine().online().len() {
            let demand = demand(&mut node.rng);
            node.arrive(demand, &mut Samples::default());
        }
        node.make_room();
        node
    }

    fn decide(&mut self, key: &str, demand: Demand, samples: &mut Samples) -> State {
        samples.time(|| {
            let claim = self.allocator.request(key, demand, Rank::default());
            black_box((claim.reason.to_string(), claim.reason.details()));
            claim.state
        })
    }

    fn arrive(&mut self, demand: Demand, samples: &mut Samples) {
        self.arrivals += 1;
        let key = format!("pod-{}", self.arrivals);
        match self.decide(&key, demand, samples) {
            State::Waiting => self.allocator.release(&key),
            State::Placed | State::Short => self.keys.push(key),
        }
    }

    fn resize(&mut self, samples: &mut Samples) {
        let key = self.keys[self.rng.usize(..self.keys.len())].clone();
        let before = self.allocator.claim(&key).expect("every key has a claim").demand.clone();
        let demand = sized(&mut self.rng, before);
        self.decide(&key, demand, samples);
        self.allocator.settle(&key);
    }

    fn make_room(&mut self) {
        while self.allocator.free().len() < self.allocator.machine().online().len() / 2 {
            self.allocator.release(&self.keys.swap_remove(self.rng.usize(..self.keys.len())));
        }
    }

    /// Lets pods arrive until the machine is half full again, after shrinks and the departure of a large pod.
    fn refill(&mut self, samples: &mut Samples) {
        loop {
            let demand = demand(&mut self.rng);
            self.arrive(demand, samples);
            if self.allocator.free().len() < self.allocator.machine().online().len() / 2 {
                return self.make_room();
            }
        }
    }
}

fn decisions() -> bool {
    println!("| Machine | Placement p50 | p99 | Resize p50 | p99 | Target p99 |\n|---|--:|--:|--:|--:|--:|");
    let mut is_met = true;
    for (shape, target) in [(EPYC, 30.0), (EPYC_NPS4, 30.0), (FOUR_SOCKETS, 100.0), (MANY_NODES, 100.0)] {
        let mut node = Fragmented::new(shape);
        let (mut placements, mut resizes) = (Samples::default(), Samples::default());
        for _ in 0..DECISIONS {
            node.refill(&mut placements);
            node.resize(&mut resizes);
            node.make_room();
        }
        assert_eq!(check(&node.allocator), []);
        print!("| {} |", shape.0);
        for mut samples in [placements, resizes] {
            print!(" {:.1} µs | {:.1} µs |", samples.percentile_us(50), samples.percentile_us(99));
            is_met &= samples.percentile_us(99) <= target;
        }
        println!(" {target} µs |");
    }
    is_met
}

/// Every pod arrives, then every pod grows, then every pod leaves, with a retry after each as in the agent.
fn life_cycle(allocator: &mut Allocator, keys: &[String]) {
    for cpus in [1, 2] {
        for key in keys {
            let demand = Demand { exclusive: vec![("app".into(), cpus)], memory_bytes: GIB, ..Demand::default() };
            assert_eq!(allocator.request(key, demand, Rank::default()).state, State::Placed);
            allocator.retry();
        }
    }
    for key in keys {
        allocator.release(key);
        allocator.retry();
    }
}

fn scaling() -> bool {
    let mut allocator = machines::allocator(FOUR_SOCKETS);
    let keys: Vec<String> = (0..500).map(|pod| format!("pod-{pod}")).collect();
    let (mut few, mut many) = (Samples::default(), Samples::default());
    for _ in 0..51 {
        few.time(|| life_cycle(&mut allocator, &keys[..50]));
        many.time(|| life_cycle(&mut allocator, &keys));
    }
    let (few, many) = (few.percentile_us(50), many.percentile_us(50));
    println!(
        "\n50 pods take {:.2} ms and 500 take {:.2} ms: {:.1} times as long (target: at most {MOST_COST_OF_TENFOLD}).\n",
        few / 1e3,
        many / 1e3,
        many / few
    );
    many / few <= MOST_COST_OF_TENFOLD
}

/// Pods that can never have a whole core wait, while half as many others come and then go.
fn wait_through_churn(mut allocator: Allocator, waiting: u64) {
    let demand = |cpus| Demand { exclusive: vec![("app".into(), cpus)], whole_cores: true, ..Demand::default() };
    for pod in 0..waiting {
        let demand = Demand { memory_bytes: pod << 20, ..demand(1) };
        assert_eq!(allocator.request(&format!("waiting-{pod}"), demand, Rank::default()).state, State::Waiting);
    }
    for pod in 0..waiting / 2 {
        assert_eq!(allocator.request(&format!("pod-{pod}"), demand(2), Rank::default()).state, State::Placed);
    }
    for pod in 0..waiting / 2 {
        allocator.release(&format!("pod-{pod}"));
        allocator.retry();
    }
}

fn waiting() -> bool {
    let allocator = machines::allocator(("4096 threads", "pack:16 [numa(memory=256GiB)] l3:16 core:8 pu:2"));
    let (mut few, mut many) = (Samples::default(), Samples::default());
    for _ in 0..5 {
        few.time(|| wait_through_churn(allocator.clone(), 200));
        many.time(|| wait_through_churn(allocator.clone(), 2000));
    }
    let (few, many) = (few.percentile_us(50), many.percentile_us(50));
    println!(
        "Beside 200 waiting pods, 100 come and go in {:.0} ms; ten times as many of both take {:.0} ms: {:.1} times \
         as long (target: at most {MOST_COST_OF_TENFOLD}).\n",
        few / 1e3,
        many / 1e3,
        many / few
    );
    many / few <= MOST_COST_OF_TENFOLD
}

/// Tries every subset of nodes for the smallest that holds the CPUs and memory. It chooses no CPU and gives no reason.
fn enumerate_subsets(room: &[(u32, u64)], demand: &Demand) -> Option<u32> {
    let holds = |mask: &u32| {
        let members = room.iter().enumerate().filter(|(node, _)| mask >> node & 1 == 1);
        let (cpus, bytes) = members.fold((0, 0), |sum, (_, room)| (sum.0 + room.0, sum.1 + room.1));
        cpus >= demand.cpus() && bytes >= demand.memory_bytes
    };
    (1..1_u32 << room.len()).filter(holds).min_by_key(|mask| mask.count_ones())
}

fn baseline() {
    println!("| Machine | Planner p50 | p99 | Every subset p50 | p99 |\n|---|--:|--:|--:|--:|");
    for shape in [EPYC, EPYC_NPS4, FOUR_SOCKETS] {
        let mut node = Fragmented::new(shape);
        let (mut planner, mut subsets) = (Samples::default(), Samples::default());
        for _ in 0..1000 {
            let demand = sized(&mut node.rng, Demand::default());
            let usage = node.allocator.usage();
            let room: Vec<_> = usage
                .iter()
                .map(|node| (node.free.count(), node.memory.capacity_bytes - node.memory.planned_bytes))
                .collect();
            subsets.time(|| enumerate_subsets(black_box(&room), &demand));
            node.arrive(demand, &mut planner);
            node.make_room();
        }
        print!("| {} |", shape.0);
        for mut samples in [planner, subsets] {
            print!(" {:.2} µs | {:.2} µs |", samples.percentile_us(50), samples.percentile_us(99));
        }
        println!();
    }
}
