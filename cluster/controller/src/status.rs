//! Sums a policy's records up as counts and conditions. Pure.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::crd::{PauseReason, PolicyStatus, RESUME_ANNOTATION, Record, State};
use crate::decision::{NO_LOWER_MEMORY_LIMIT, NO_POD_LEVEL_RESIZE, Note};
use crate::text::clip;

/// A condition's reason and message.
pub(crate) type Finding = (&'static str, String);

/// What is known of the policy as a whole.
#[derive(Default)]
pub(crate) struct Findings {
    /// Why no resize can start.
    pub(crate) halted: Option<Finding>,
    pub(crate) unsupported: bool,
    pub(crate) hpa: Option<String>,
}

/// Brings everything else in `status` in line with its `pods`.
pub(crate) fn summarize(status: &mut PolicyStatus, now: Timestamp, findings: &Findings, notes: &[Note]) {
    let pods = &status.pods;
    status.selected = pods.len();
    status.resizing = pods.iter().filter(|record| record.is_in_flight()).count();
    status.paused = pods.iter().filter(|record| record.pause.is_some()).count();
    if let Some(note) = notes.iter().rfind(|note| note.change.is_some()) {
        status.last_decision = format!("{now:.0} {} {}: {}", note.pod, note.reason, note.message);
    }

    let in_state = |reason, state| first_of(reason, pods, |it| (it.state == state).then_some(&it.message));
    let paused_for = |reason, wanted: fn(PauseReason) -> bool| {
        first_of(reason, pods, |it| it.pause.as_ref().filter(|pause| wanted(pause.reason)).map(|pause| &pause.cause))
    };
    let lacks = |words: &str| {
        let refusal = |it: &Record| it.change.as_ref().is_some_and(|it| it.refusal.as_deref() == Some(words));
        let pause = |it: &Record| it.pause.as_ref().is_some_and(|pause| pause.cause.starts_with(words));
        pods.iter().any(|it| it.message == words || refusal(it) || pause(it))
    };
    let unsupported = if findings.unsupported || lacks(NO_POD_LEVEL_RESIZE) {
        Some(("PodLevelResizeUnsupported", NO_POD_LEVEL_RESIZE.to_owned()))
    } else {
        lacks(NO_LOWER_MEMORY_LIMIT).then(|| ("MemoryLimitDecreaseUnsupported", NO_LOWER_MEMORY_LIMIT.to_owned()))
    };
    let conflict =
        in_state("OtherOwner", State::Conflict).or_else(|| paused_for("Edited", |it| it == PauseReason::Edited));
    let paused = paused_for("PodsPaused", |_| true).map(|(reason, message)| {
        (
            reason,
            format!("{message}. To resume: kubectl annotate --overwrite pod NAME {RESUME_ANNOTATION}=\"$(date +%s)\""),
        )
    });
    let invalid = in_state("InvalidData", State::InvalidData);
    let blocked = in_state("NotResizable", State::NotResizable)
        .or_else(|| in_state("TargetRefused", State::Blocked))
        .or_else(|| {
            first_of("ResizeFailed", pods, |it| (it.state == State::Backoff && it.failures > 0).then_some(&it.message))
        });
    let hpa = findings.hpa.as_ref().map(|hpa| ("SameResource", clip(hpa)));
    let no_pods = pods.is_empty().then(|| ("NoPods", "the selector matches no pod".to_owned()));
    let not_ready = [&findings.halted, &unsupported, &conflict, &paused, &invalid, &blocked, &no_pods];
    let not_ready = not_ready.into_iter().find_map(Clone::clone);

    // Each with the status that it has when all is well.
    let conditions = [
        ("Ready", true, not_ready),
        ("Supported", true, unsupported),
        ("DataValid", true, invalid),
        ("Conflict", false, conflict),
        ("Paused", false, paused),
        ("Blocked", false, blocked),
        ("HpaOverlap", false, hpa),
    ];
    let conditions = conditions.map(|(kind, when_well, finding)| {
        let value = if when_well == finding.is_none() { "True" } else { "False" };
        let unchanged = status.conditions.iter().find(|old| old.type_ == kind && old.status == value);
        let (reason, message) = finding.unwrap_or(("AsExpected", String::new()));
        Condition {
            type_: kind.to_owned(),
            status: value.to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: Some(status.observed_generation),
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    });
    status.conditions = conditions.into();
}

/// Names the first pod that has a cause, and counts the rest.
fn first_of(reason: &'static str, pods: &[Record], cause: impl Fn(&Record) -> Option<&String>) -> Option<Finding> {
    let mut found = pods.iter().filter_map(|record| Some((&record.name, cause(record)?)));
    let (name, cause) = found.next()?;
    Some(match found.count() {
        0 => (reason, format!("{name}: {cause}")),
        more => (reason, format!("{name} and {more} more: {cause}")),
    })
}
