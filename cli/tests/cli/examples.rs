//! Each workload in `examples/` gets what its own comment says.

use crate::support::*;

#[test]
fn the_examples_get_the_cpus_that_they_describe() {
    const OWN: &str = "exclusive";
    for (manifest, name, held, roles) in [
        (include_str!("../../../examples/sidecars.yaml"), "db", 4, vec![OWN, "pod-pool", "pod-pool"]),
        (include_str!("../../../examples/pod-budget.yaml"), "inference", 4, vec![OWN, "pod-pool", "pod-pool"]),
        (include_str!("../../../examples/meshed.yaml"), "api-0", 2, vec!["node-pool", OWN]),
        (include_str!("../../../examples/operator-run.yaml"), "postgres-0", 2, vec![OWN, "node-pool"]),
        (include_str!("../../../examples/thread-per-core.yaml"), "thread-per-core", 4, vec![OWN]),
    ] {
        let plan = Plan::of_text("package:2 [numa(memory=4GiB)] core:4 pu:2", manifest);
        assert_eq!((plan.code, plan.outcomes()), (0, vec!["placed"]), "{name}");
        assert_eq!(cpus(plan.pod(name)).len(), held, "{name}");
        assert_eq!(column(&plan.pod(name)["containers"], "role"), roles, "{name}");
    }
}
