//! What is read from a `NodePlacement` answers as its agent would, whatever was written there.

use std::sync::Arc;

use fastrand::Rng;
use numapod_fleet::Reader;
use numapod_planner::{Allocator, Change, Claim, Demand, Rank, State};
use numapod_topology::Machine;
use serde_json::{Value, json};

use crate::random::{self, one_in, seeds};
use crate::support::{agent, published, read};

fn any_demand(rng: &mut Rng, machine: &Machine) -> Demand {
    let demand = random::demand(rng, machine);
    if one_in(rng, 3) { random::with_choices(rng, machine, demand) } else { demand }
}

fn busy_agent(rng: &mut Rng) -> Allocator {
    let machine = Arc::new(random::machine(rng, 4, 8));
    let mut agent = Allocator::new(machine.clone(), random::some_of(rng, machine.online(), 8))
        .with_strict_reservation(one_in(rng, 3));
    agent.set_devices(random::devices(rng, &machine));
    for since in 0..rng.u64(..20) {
        let key = rng.u32(..8).to_string();
        let demand = match agent.claim(&key) {
            Some(claim) => random::resized(rng, &machine, claim.demand.clone()),
            None => any_demand(rng, &machine),
        };
        let (demand, has_left) = (Some(demand).filter(|_| !one_in(rng, 5)), rng.bool());
        agent.apply(vec![Change { key, demand, rank: Rank { priority: rng.i32(..2), since } }], |_, _| has_left);
    }
    agent
}

fn outcome(claim: &Claim) -> impl PartialEq + std::fmt::Debug + use<> {
    (claim.state, claim.placement.clone().map(|it| (it.cpus, it.exclusive, it.mems)))
}

#[test]
fn an_arrival_and_a_resize_get_the_agents_own_answer() {
    let mut reader = Reader::default();
    for seed in seeds(1000) {
        let rng = &mut Rng::with_seed(seed);
        let agent = busy_agent(rng);
        let [slim, whole] = [false, true].map(|is_whole| read(&published(&agent), &mut reader, is_whole).unwrap());

        let arrival = any_demand(rng, agent.machine());
        let given = agent.would_give(arrival.clone());
        assert_eq!(outcome(&slim.allocator().would_give(arrival.clone())), outcome(&given), "seed {seed}");
        assert_eq!(slim.outlook.fit(&arrival).is_some(), given.state == State::Placed, "seed {seed}");

        for (key, claim) in agent.claims() {
            let resized = random::resized(rng, agent.machine(), claim.demand.clone());
            let answer = |mut allocator: Allocator| outcome(allocator.request(key, resized.clone(), claim.rank));
            assert_eq!(answer(whole.allocator().clone()), answer(agent.clone()), "seed {seed}, pod {key}");
        }
    }
}

#[test]
fn a_malformed_one_is_refused_with_its_cause() {
    for (pointer, value, cause) in [
        ("", json!(null), "status: invalid type: null"),
        ("/heartbeat", json!("soon"), "heartbeat"),
        ("/claims/pods/a/cpus", json!("3-1"), "claims.pods.a.cpus"),
        ("/claims/pods/a/cpus", json!("1-99"), "the claim of a"),
        ("/claims/pods/b/cpus", json!("1-6"), "the claim of b"),
        ("/machine/distances", json!([[10]]), "distance"),
    ] {
        let mut object = published(&agent(&[("a", 3), ("b", 3)]));
        *object.status.pointer_mut(pointer).unwrap() = value;
        let error = read(&object, &mut Reader::default(), true).unwrap_err().to_string();
        assert!(error.contains(cause), "{pointer}: {error}");
    }
}

#[test]
fn a_newer_agents_fields_are_passed_over() {
    let mut object = published(&agent(&[("a", 3)]));
    for pointer in ["", "/machine", "/rules", "/rules/defaults", "/claims", "/claims/pods/a", "/counts"] {
        object.status.pointer_mut(pointer).unwrap()["newer"] = json!({"any": 1});
    }
    assert!(read(&object, &mut Reader::default(), true).unwrap().lists("a"));
}

fn spoil(value: &mut Value, rng: &mut Rng) {
    let mut children: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        Value::Number(_) => return *value = [0, 1, 1023, u32::MAX.into(), u64::MAX][rng.usize(..5)].into(),
        Value::String(_) => return *value = ["", "0", "0-3", "0 0", "5-8000", "1 2 3"][rng.usize(..6)].into(),
        Value::Bool(_) | Value::Null => return *value = rng.bool().into(),
    };
    if !children.is_empty() {
        spoil(children.swap_remove(rng.usize(..children.len())), rng);
    }
}

#[test]
fn no_value_in_it_makes_a_reader_panic() {
    let (mut reader, mut accepted) = (Reader::default(), 0);
    for seed in seeds(2000) {
        let rng = &mut Rng::with_seed(seed);
        let agent = busy_agent(rng);
        let mut object = published(&agent);
        (0..rng.u32(1..4)).for_each(|_| spoil(&mut object.status[["machine", "claims"][rng.usize(..2)]], rng));
        let Ok(mut node) = read(&object, &mut reader, rng.bool()) else { continue };
        accepted += 1;
        let demand = random::demand(rng, agent.machine());
        node.outlook.fit(&demand);
        node.fewest_to_move(&rng.u32(..8).to_string());
        node.apply(&rng.u32(..9).to_string(), Some(demand), Rank::default());
        node.release(&[rng.u32(..8).to_string()]);
    }
    assert!(accepted > 200, "only {accepted} got as far as the planner");
}
