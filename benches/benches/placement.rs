//! How long the planner takes: per decision, as pods multiply, and beside trying every subset of nodes.
//!
//! Exits with failure when a target is missed.

use std::hint::black_box;
use std::process::ExitCode;

use fastrand::Rng;
use numapod_benches::machines::{self, EPYC, EPYC_NPS4, FOUR_SOCKETS, MANY_NODES, Shape};
use numapod_benches::samples::Samples;
use numapod_planner::{Allocator, Demand, Rank, State, check};
use numapod_topology::NodeId;

const GIB: u64 = 1 << 30;
const DECISIONS: usize = 20_000;
const MOST_COST_OF_TENFOLD: f64 = 12.0;

fn main() -> ExitCode {
    let is_fast = decisions();
    let is_linear = scaling();
    baseline();
    if is_fast && is_linear { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// One pod in ten is large, so that the 99th percentile lies among the searches that span nodes.
fn demand(rng: &mut Rng) -> Demand {
    let rules = Demand {
        single_node: rng.u32(..10) == 0,
        whole_cores: rng.u32(..10) == 0,
        bind_memory: rng.u32(..10) == 0,
        device_nodes: (rng.u32(..10) == 0).then(|| NodeId(rng.u32(..2))).into_iter().collect(),
        needs_pool: rng.bool(),
        ..Demand::default()
    };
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

/// A machine that random departures keep half full.
struct Fragmented {
    allocator: Allocator,
    rng: Rng,
    keys: Vec<String>,
    arrivals: u64,
}

impl Fragmented {
    fn new(shape: Shape) -> Self {
        let mut node =
            Self { allocator: machines::allocator(shape), rng: Rng::with_seed(1), keys: Vec::new(), arrivals: 0 };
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
        while self.allocator.node_pool().len() < self.allocator.machine().online().len() / 2 {
            self.allocator.release(&self.keys.swap_remove(self.rng.usize(..self.keys.len())));
        }
    }

    /// Lets pods arrive until the machine is half full again, after shrinks and the departure of a large pod.
    fn refill(&mut self, samples: &mut Samples) {
        loop {
            let demand = demand(&mut self.rng);
            self.arrive(demand, samples);
            if self.allocator.node_pool().len() < self.allocator.machine().online().len() / 2 {
                return self.make_room();
            }
        }
    }
}

fn decisions() -> bool {
    println!("| Machine | Placement p50 | p99 | Resize p50 | p99 | Target p99 |\n|---|--:|--:|--:|--:|--:|");
    let mut is_met = true;
    for (shape, target) in [(EPYC, 50.0), (EPYC_NPS4, 50.0), (FOUR_SOCKETS, 250.0), (MANY_NODES, 250.0)] {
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
