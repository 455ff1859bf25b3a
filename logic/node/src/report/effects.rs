//! What each pod is to be sent. A condition or an event goes out only when something changes.

use numapod_planner::{Claim, State};
use numapod_podspec::PodFacts;

use super::condition::{send, wanted};
use super::devices::ask_for_claims;
use super::progress::{Outcome, Progress};
use super::reclaim::follow_shrinks;
use crate::claims::{Claims, Placer, awaits_assignment};
use crate::clock::Clock;
use crate::desired::has_partitions;
use crate::diff::shown;
use crate::effect::{Effect, Severity};
use crate::history::{History, PodHistory, Repair, Roles};
use crate::observed::{Container, News, Observed, Pod, Spec};
use crate::settings::{Mode, Settings};

const NO_PARTITIONS: &str = "numapod.io/load-balancing: off has no effect, as this node makes no partitions; set \
    isolation: partition in numapod's configuration";

const NO_FOLDER: &str = "has no /run/numapod, which only a running agent can add, through NRI, as a container is \
    created; re-create the pod";

pub(crate) fn effects(
    observed: &Observed,
    news: News,
    claims: &Claims,
    outcome: &Outcome,
    mut history: History,
    settings: &Settings,
    clock: &Clock,
) -> (Vec<Effect>, History) {
    let mut effects: Vec<Effect> = news.preempted.into_iter().map(Effect::FindPreemptor).collect();
    for repair in std::mem::take(&mut history.repairs) {
        *history.repair_counts.entry(repair.after.file()).or_default() += 1;
        effects.extend(announce_repair(observed, &repair));
    }
    if observed.pods.values().any(|pod| pod.assignment.is_none() && awaits_assignment(pod, observed, clock)) {
        effects.push(Effect::RefreshPodResources);
    }
    let mut last = std::mem::take(&mut history.pods);
    for (uid, pod) in observed.pods.iter().filter(|(_, pod)| !pod.deleted) {
        let Some(spec) = &pod.spec else { continue };
        let (mut own, claim, progress) =
            (last.remove(uid).unwrap_or_default(), claims.of(uid), outcome.progress.get(uid));
        own.shrinks =
            follow_shrinks(pod, std::mem::take(&mut own.shrinks), &news.memory, settings, clock, &mut effects);
        let awaits_devices = !spec.facts.resource_claims.is_empty() && awaits_assignment(pod, observed, clock);
        if settings.mode != Mode::Release {
            ask_for_claims((uid, pod), awaits_devices, &mut own, clock, &mut effects);
        }
        if settings.mode != Mode::Audit {
            own.had_cpus = (own.had_cpus || progress.is_some_and(Progress::is_applied)) && !spec.facts.is_opted_out();
            send(&spec.facts, wanted(uid, pod, awaits_devices, claims, progress, &own), &mut own, clock, &mut effects);
        }
        if claims.placer == Placer::Numapod && !pod.is_ending() {
            let warnings = [&spec.intent.warnings[..], &without_effect(pod, spec, observed, claims, settings)].concat();
            announce_warnings(&spec.facts, &warnings, &mut own, &mut effects);
            announce_roles(&spec.facts, claim, &mut own, &mut effects);
            let is_short = claim.is_some_and(|claim| claim.state == State::Short);
            history.short_resizes += u64::from(is_short && !own.is_short && pod.resizes.was_ever_resized());
            own.is_short = is_short;
        }
        if own != PodHistory::default() {
            history.pods.insert(uid.clone(), own);
        }
    }
    (effects, history)
}

/// The annotations that this node cannot honour.
fn without_effect(pod: &Pod, spec: &Spec, observed: &Observed, claims: &Claims, settings: &Settings) -> Vec<String> {
    let lacks_partition = spec.intent.is_load_balancing_off && !has_partitions(observed, claims, settings);
    // The pod's status may name a container before the runtime has spoken of it.
    let is_heard = |container: &Container| container.has_devices.is_some() || observed.runtime == Some(false);
    let lacks_folder =
        |it: &&Container| spec.intent.is_exposed && it.is_running() && is_heard(it) && !it.resources.is_exposed;
    let folders = pod.containers.iter().filter(lacks_folder).find_map(|it| it.name.as_ref());
    let folders = folders.map(|name| format!("container {name} {NO_FOLDER}"));
    lacks_partition.then(|| NO_PARTITIONS.into()).into_iter().chain(folders).collect()
}

fn announce_repair(observed: &Observed, repair: &Repair) -> Option<Effect> {
    let pod = observed.pods.get(repair.cgroup.pod_uid()?)?;
    let (file, place) = (repair.after.file(), pod.describe(&repair.cgroup));
    let text = format!("{file} of {place} was {}, and is {} again", shown(&repair.before), shown(&repair.after));
    let (reason, message) = match repair.backoff.map(|wait| wait.as_secs()) {
        None => ("DriftRepaired", text),
        Some(wait) => {
            ("RepairBackingOff", format!("{text}. Another writer keeps changing it, so the next repair waits {wait} s"))
        }
    };
    Some(Effect::announce(pod.facts()?, Severity::Warning, reason, message))
}

fn announce_warnings(facts: &PodFacts, warnings: &[String], own: &mut PodHistory, effects: &mut Vec<Effect>) {
    if own.warnings != warnings {
        let new = warnings.iter().filter(|warning| !own.warnings.contains(warning));
        effects.extend(
            new.map(|warning| Effect::announce(facts, Severity::Warning, "InvalidAnnotation", warning.clone())),
        );
        own.warnings = warnings.to_vec();
    }
}

fn announce_roles(facts: &PodFacts, claim: Option<&Claim>, own: &mut PodHistory, effects: &mut Vec<Effect>) {
    let roles = claim.and_then(|claim| {
        let placement = claim.placement.as_ref()?;
        let exclusive = placement.exclusive.keys().cloned().collect();
        Some(Roles { exclusive, has_pool: !placement.pool().is_empty(), spills_memory: claim.spills_memory() })
    });
    let Some(before) = std::mem::replace(&mut own.roles, roles).filter(|before| Some(before) != own.roles.as_ref())
    else {
        return;
    };
    let after = own.roles.clone().unwrap_or_default();
    let only_in = |one: &Roles, other: &Roles, change: &str| -> Vec<String> {
        one.exclusive
            .iter()
            .filter(|name| !other.exclusive.contains(name))
            .map(|name| format!("{name} {change}"))
            .collect()
    };
    let mut changes =
        [only_in(&after, &before, "is now exclusive"), only_in(&before, &after, "is no longer exclusive")].concat();
    if before.has_pool != after.has_pool {
        changes.push(if after.has_pool { "the pod has a pod pool now" } else { "the pod pool is dissolved" }.into());
    }
    if !changes.is_empty() {
        effects.push(Effect::announce(facts, Severity::Normal, "RolesChanged", changes.join("; ")));
    }
    if after.spills_memory && !before.spills_memory {
        let message = "The pod asks for a single NUMA node, but its memory has outgrown it, so the nearest was added";
        effects.push(Effect::announce(facts, Severity::Warning, "MemorySpansNodes", message.into()));
    }
}
