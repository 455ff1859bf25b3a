//! Whether a pod's containers may start.

use super::progress::{Outcome, Progress};
use crate::claims::{Claims, Placer};
use crate::effect::Admission;
use crate::observed::Observed;
use crate::settings::Settings;

pub(crate) fn admission(
    uid: &str,
    observed: &Observed,
    claims: Option<&Claims>,
    outcome: &Outcome,
    settings: &Settings,
) -> Admission {
    if Placer::of(observed, settings.mode) != Placer::Numapod {
        return Admission::Start;
    }
    let Some(claims) = claims else {
        return Admission::Undecided("the agent has not read the node's pods and CPU policy yet");
    };
    let Some((pod, spec)) = observed.pods.get(uid).and_then(|pod| Some((pod, pod.spec.as_ref()?))) else {
        return Admission::Undecided("the pod's spec has not reached the agent yet");
    };
    let obstacle = claims.obstacles.get(uid);
    match (claims.of(uid), outcome.progress.get(uid)) {
        (None, _) if spec.intent.demand.is_some() && obstacle.is_none() && !pod.is_ending() => {
            Admission::Undecided("it is not known yet where the pod's devices and memory are")
        }
        // The kubelet can start an ephemeral container before the watch has brought it.
        (Some(_), _) if pod.containers.iter().any(|it| it.is_starting() && it.index.is_none()) => {
            Admission::Undecided("a container's spec has not reached the agent yet")
        }
        (_, Some(Progress::UnderWay)) => Admission::Undecided("its cgroups are still being written"),
        _ if !spec.intent.required => Admission::Start,
        (Some(claim), _) if claim.placement.is_none() => Admission::Refuse(claim.reason.to_string()),
        (_, Some(progress)) if progress.is_applied() => Admission::Start,
        (Some(_), _) => Admission::Refuse("its CPUs are chosen, but their cgroups could not be written yet".into()),
        (None, _) => {
            Admission::Refuse(obstacle.or(spec.intent.near_miss.as_ref()).unwrap_or(&spec.intent.reason).clone())
        }
    }
}
