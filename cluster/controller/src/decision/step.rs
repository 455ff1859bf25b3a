//! One pod's step: from its record and the inputs to its next record and its events.

use super::evaluation::{Note, PodEvaluation};
use super::input::Input;
use super::phase::{NO_POD_LEVEL_RESIZE, Phase};
use super::room::Room;
use super::trend::Trend;
use crate::crd::{Mode, Outcome, PauseReason, RESUME_ANNOTATION, Record};
use crate::selected_pod::{Part, SelectedPod};

/// A pod whose change is open starts no other resize in the same step, and so takes nothing of `room`.
pub(super) fn step(
    record: Record,
    pod: &SelectedPod,
    input: Input<'_>,
    trend: &mut Trend,
    room: &mut Room,
) -> (Record, Vec<Note>) {
    if pod.facts.generation < record.generation {
        // The watch has yet to deliver a change that is already on record.
        return (record, Vec::new());
    }
    let mut evaluation = PodEvaluation::open(input, pod, Record { generation: pod.facts.generation, ..record });
    let phase = evaluation.next_phase(trend, room);
    evaluation.close(&phase)
}

impl PodEvaluation<'_> {
    fn next_phase(&mut self, trend: &mut Trend, room: &mut Room) -> Phase {
        let was_open = self.record.has_open_change();
        self.resume();
        if let Some(phase) = self.leave_alone().or_else(|| self.follow_up()) {
            // What was measured at another size, or before a pause, says nothing about the next change.
            *trend = Trend::default();
            return phase;
        }
        let view = trend.observe(self.now, self.policy, self.input.readings, &self.record);
        let is_blind = self.policy.mode == Mode::Apply && trend.is_blind_too_long(self.now, self.policy);
        if let Some(cause) = view.invalid.as_ref().filter(|_| is_blind) {
            self.abandon(cause);
            self.pause(PauseReason::InvalidData, cause);
            return Phase::Paused;
        }
        let phase = match self.cooling_down() {
            Some(phase) => phase,
            None if was_open => Phase::Steady,
            None => self.propose(&view.triggers, room),
        };
        match (phase, view.invalid) {
            (phase @ (Phase::Queued(_) | Phase::Resizing(_)), _) | (phase, None) => phase,
            // The other phases can last, and must not hide that a resource has no data.
            (_, Some(cause)) => Phase::InvalidData(cause),
        }
    }

    /// `Some` if the pod is not this policy's to change.
    fn leave_alone(&mut self) -> Option<Phase> {
        let facts = &self.pod.facts;
        let phase = if !self.input.version.resizes_budgets() && facts.desired.pod.is_some() {
            Phase::Unsupported(NO_POD_LEVEL_RESIZE)
        } else if let Err(cause) = Part::find(facts, self.policy.container.as_deref()) {
            Phase::NotResizable(cause)
        } else {
            Phase::Conflict(format!("{} also sizes this pod", self.input.rivals.get(&facts.uid)?))
        };
        self.abandon(phase.state().1);
        self.record.size = self.desired();
        Some(phase)
    }

    /// Follows up what was done before. `Some` while that, or a pause, holds the pod.
    fn follow_up(&mut self) -> Option<Phase> {
        if self.policy.mode == Mode::Recommend {
            self.abandon("the policy only recommends now");
            self.record.size = self.desired();
        }
        self.notice_edit();
        let waits_for = self.track();
        if self.record.is_in_flight() {
            Some(Phase::Resizing(waits_for.unwrap_or_default()))
        } else if self.record.pause.is_some() {
            Some(Phase::Paused)
        } else {
            self.pod.unsettled().map(Phase::Waiting)
        }
    }

    fn resume(&mut self) {
        let token = &self.pod.resume_token;
        if self.record.pause.take_if(|pause| !token.is_empty() && *token != pause.resume_token).is_some() {
            self.record.failures = 0;
            self.record.infeasible.clear();
            self.note("Resumed".into(), format!("{RESUME_ANNOTATION} has a new value"), false, None);
        }
    }

    /// A size that the controller neither found nor decided is someone else's.
    fn notice_edit(&mut self) {
        let (known, desired) = (self.record.size, self.desired());
        self.record.size = desired;
        let decided = self.record.change.as_ref().is_some_and(|it| it.outcome == Outcome::Decided && it.to == desired);
        if decided {
            self.accept();
        } else if desired != known {
            let cause = format!("someone else resized the pod: {}", known.describe_change(desired));
            self.abandon(&cause);
            self.pause(PauseReason::Edited, &cause);
        }
    }
}
