//! The pod's conditions, and the state of its containers.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ContainerStatus, PodCondition, PodStatus};

use crate::{CONDITION, ConditionReason, ContainerFacts, PendingReason, PendingResize, PlacedCondition, PodFacts, Qos};

pub(super) fn read(facts: &mut PodFacts, status: &PodStatus) {
    facts.observed_generation = status.observed_generation.filter(|&generation| generation > 0);
    // The class was fixed at creation, by the rules of that day, and decides where the pod's cgroup is.
    let mut classes = [Qos::Guaranteed, Qos::Burstable, Qos::BestEffort].into_iter();
    facts.qos = classes.find(|qos| status.qos_class.as_deref() == Some(qos.as_str())).unwrap_or(facts.qos);
    facts.preempted_by_kubelet = status.reason.as_deref() == Some("Preempting");
    for condition in status.conditions.iter().flatten() {
        read_condition(facts, condition);
    }
    let statuses = by_name(status);
    for container in &mut facts.containers {
        if let Some(status) = statuses.get(container.name.as_str()) {
            read_container(container, status);
        }
    }
}

pub(super) fn by_name(status: &PodStatus) -> BTreeMap<&str, &ContainerStatus> {
    let lists = [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses];
    lists.into_iter().flatten().flatten().map(|status| (status.name.as_str(), status)).collect()
}

fn read_condition(facts: &mut PodFacts, condition: &PodCondition) {
    let reason = condition.reason.as_deref().unwrap_or_default();
    let since = condition.last_transition_time.as_ref().map(|time| time.0);
    let message = || condition.message.clone().unwrap_or_default();
    let resize = |why| Some(PendingResize { reason: why, since, message: message(), failed: reason == "Error" });
    match (condition.type_.as_str(), condition.status == "True") {
        (CONDITION, is_true) => {
            let known = ConditionReason::ALL.into_iter().find(|known| known.as_str() == reason);
            facts.condition = known.map(|reason| PlacedCondition { is_true, reason, message: message() });
            facts.condition_since = since;
        }
        ("PodResizePending", true) => {
            let why = if reason == "Infeasible" { PendingReason::Infeasible } else { PendingReason::Deferred };
            facts.resize_conditions.pending = resize(why);
        }
        ("PodResizeInProgress", true) => facts.resize_conditions.in_progress = resize(PendingReason::InProgress),
        ("DisruptionTarget", true) => facts.preempted = reason == "PreemptionByScheduler",
        _ => {}
    }
}

fn read_container(container: &mut ContainerFacts, status: &ContainerStatus) {
    let id = status.container_id.as_deref().map(|id| id.split_once("://").map_or(id, |(_, id)| id));
    container.id = id.filter(|id| !id.is_empty()).map(str::to_owned);
    container.running = status.state.as_ref().is_some_and(|state| state.running.is_some());
    container.restart_count = u32::try_from(status.restart_count).unwrap_or(0);
    container.oom_killed_at = [&status.state, &status.last_state]
        .into_iter()
        .filter_map(|state| state.as_ref()?.terminated.as_ref())
        .find(|end| end.reason.as_deref() == Some("OOMKilled"))
        .and_then(|end| Some(end.finished_at.as_ref()?.0));
}
