//! What an operator should know about the node as a whole, each one line with its fix.

use numapod_planner::Violation;
use numapod_podspec::quantity::format_millis;

use crate::claims::{Claims, Placer};
use crate::desired::partition_obstacle;
use crate::observed::Observed;
use crate::settings::{Isolation, Settings};
use crate::snapshot::Allocation;

pub(super) fn warnings(
    observed: &Observed,
    claims: &Claims,
    allocation: &Allocation,
    settings: &Settings,
) -> Vec<String> {
    let mut warnings = Vec::new();
    let (pool, requested) = (allocation.node_pool.count(), allocation.node_pool_requested_millis);
    if requested > u64::from(pool) * 1000 {
        warnings
            .push(format!("the node pool has {pool} CPUs, but its containers request {}", format_millis(requested)));
    }
    for Violation { key, fault } in &claims.adoption_faults {
        let key = key.as_deref().filter(|key| claims.of(key).is_some());
        if let Some(facts) = key.and_then(|key| observed.pods.get(key)?.facts()) {
            warnings.push(format!("{}/{} was adopted against a rule: {fault}", facts.namespace, facts.name));
        }
    }
    let wants_partitions = claims.placer == Placer::Numapod && settings.isolation == Isolation::Partition;
    if let Some(obstacle) = partition_obstacle(observed, claims).filter(|_| wants_partitions) {
        warnings.push(format!("isolation: partition is off, and cpusets alone are used, because {obstacle}"));
    }
    let missing = settings.reserved_cpus.as_ref().map(|reserved| reserved - observed.online());
    if let Some(missing) = missing.filter(|missing| !missing.is_empty()) {
        warnings.push(format!("reservedCpus names CPUs {missing}, which are offline or do not exist"));
    }
    let unusable = observed.detected.online() - observed.online();
    if !unusable.is_empty() {
        warnings.push(format!("the kubelet's root cgroup keeps pods off CPUs {unusable}; a kubelet restart adds them"));
    }
    warnings
}
