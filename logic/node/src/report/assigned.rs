//! What a container is told of its CPUs and memory nodes, in `/run/numapod`.

use crate::claims::{Claims, Placer};
use crate::effect::Assigned;
use crate::observed::Observed;
use crate::settings::Mode;

pub(crate) fn assigned(uid: &str, name: &str, observed: &Observed, claims: Option<&Claims>) -> Assigned {
    let Some(claims) = claims.filter(|claims| !claims.is_for(Mode::Audit)) else { return Assigned::Unchanged };
    let Some(pod) = observed.pods.get(uid).filter(|pod| pod.cgroup.is_some()) else { return Assigned::Gone };
    if claims.placer == Placer::Kubelet || claims.orphans.contains(uid) {
        return Assigned::Unchanged;
    }
    let placement = claims.in_force(uid, pod).and_then(|claim| claim.placement.as_ref());
    let future = claims.shrinks.get(uid).and_then(|shrinks| shrinks.get(name)).map(|shrink| &shrink.cpus);
    let mut cpus = future.or_else(|| placement?.exclusive.get(name)).cloned().unwrap_or_default();
    // A thread cannot be pinned to a CPU that its cgroup does not have yet.
    if let Some(running) = pod.containers.iter().find(|it| it.name.as_deref() == Some(name) && it.is_running()) {
        cpus &= &running.cgroup.state.cpus_effective;
    }
    let planned = claims.bound.get(uid).or(placement.map(|placement| &placement.mems));
    let mems = planned.filter(|nodes| !nodes.is_empty()).unwrap_or(&observed.all_mems).clone();
    Assigned::Sets { cpus, mems }
}
