//! One pod's record during a step, and the edits to it that each make an event.

use jiff::Timestamp;
use numapod_podspec::Resource;

use super::input::Input;
use super::phase::Phase;
use crate::crd::{Action, Change, Outcome, Pause, PauseReason, Record, Size, State};
use crate::policy::Policy;
use crate::selected_pod::{Part, SelectedPod};
use crate::text::clip;

/// Something that happened to a pod, for events, metrics and the log.
#[derive(Clone, Debug)]
pub(crate) struct Note {
    pub(crate) pod: String,
    pub(crate) uid: String,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) is_warning: bool,
    /// The change that has just reached its outcome.
    pub(crate) change: Option<Change>,
}

pub(super) struct PodEvaluation<'a> {
    pub(super) input: Input<'a>,
    pub(super) now: Timestamp,
    pub(super) policy: &'a Policy,
    pub(super) pod: &'a SelectedPod,
    /// Meaningless for a pod that is not resizable.
    pub(super) part: Part,
    /// Its state is the last step's until [`Self::close`].
    pub(super) record: Record,
    notes: Vec<Note>,
}

impl<'a> PodEvaluation<'a> {
    pub(super) fn open(input: Input<'a>, pod: &'a SelectedPod, record: Record) -> Self {
        let part = input.policy.part_of(pod);
        Self { input, now: input.now, policy: input.policy, pod, part, record, notes: Vec::new() }
    }

    pub(super) fn close(mut self, phase: &Phase) -> (Record, Vec<Note>) {
        let (state, cause) = phase.state();
        if state != self.record.state && phase.is_trouble() {
            self.note(state.as_str().into(), clip(cause), true, None);
        }
        let queued_since = (state == State::Queued).then(|| self.record.queued_since.unwrap_or(self.now));
        (Record { state, message: clip(cause), queued_since, ..self.record }, self.notes)
    }

    pub(super) fn desired(&self) -> Size {
        self.part.of(&self.pod.facts.desired)
    }

    /// Kubernetes 1.33 lowers a memory limit only by restarting the container.
    pub(super) fn is_unsupported(&self, to: Size) -> bool {
        let (from, memory) = (self.record.size, Resource::Memory);
        let restarts = self.part.restarted_by(&self.pod.facts, from, from.taking(memory, &to)).next().is_some();
        !self.input.version.lowers_memory_limits() && to.limit(memory) < from.limit(memory) && !restarts
    }

    pub(super) fn pause(&mut self, reason: PauseReason, cause: &str) {
        self.record.pause = Some(Pause { reason, cause: clip(cause), resume_token: self.pod.resume_token.clone() });
        self.note("Paused".into(), format!("{}: {}", reason.as_str(), clip(cause)), true, None);
    }

    /// A change from the present size, not yet on record.
    pub(super) fn draft(&self, action: Action, to: Size, cause: &str) -> Change {
        Change {
            action,
            from: self.record.size,
            to,
            cause: clip(cause),
            outcome: Outcome::Decided,
            decided_at: self.now,
            outcome_at: self.now,
            restarts_allowed: 0,
            refusal: None,
            oom_kills: None,
            excused_guards: Vec::new(),
        }
    }

    pub(super) fn begin(&mut self, change: Change) {
        let (outcome, cause) = (change.outcome, change.cause.clone());
        self.record.change = Some(change);
        self.conclude(outcome, &cause);
    }

    /// The change on record is in the pod's spec.
    pub(super) fn accept(&mut self) {
        if let Some(change) = &mut self.record.change {
            change.refusal = None;
        }
        self.conclude(Outcome::Sent, "");
    }

    /// Moves the change on record to its next outcome.
    pub(super) fn conclude(&mut self, outcome: Outcome, detail: &str) {
        use Outcome::{Applied, Decided, Recommended, Sent, Succeeded};
        let Some(change) = &mut self.record.change else { return };
        (change.outcome, change.outcome_at) = (outcome, self.now);
        let change = change.clone();
        let sizes = change.from.describe_change(change.to);
        let message = if detail.is_empty() { sizes } else { format!("{sizes}: {}", clip(detail)) };
        let is_warning = !matches!(outcome, Recommended | Decided | Sent | Applied | Succeeded);
        self.note([change.action.as_str(), outcome.as_str()].concat(), message, is_warning, Some(change));
    }

    pub(super) fn abandon(&mut self, cause: &str) {
        if self.record.has_open_change() {
            self.conclude(Outcome::Abandoned, cause);
        }
    }

    pub(super) fn note(&mut self, reason: String, message: String, is_warning: bool, change: Option<Change>) {
        let (pod, uid) = (self.record.name.clone(), self.record.uid.clone());
        self.notes.push(Note { pod, uid, reason, message, is_warning, change });
    }
}
