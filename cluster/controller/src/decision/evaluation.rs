//! One pod's record while it is being decided, and the checks that come before any change.

use jiff::Timestamp;

use super::input::Input;
use super::trend::{Trend, Trigger};
use crate::crd::{Action, Change, Mode, Outcome, Pause, PauseReason, RESUME_ANNOTATION, Record, Size, State};
use crate::policy::Policy;
use crate::selected_pod::{Part, SelectedPod};
use crate::text::clip;

pub(crate) const NO_POD_LEVEL_RESIZE: &str = "this cluster cannot resize pods that have spec.resources: that needs \
    Kubernetes 1.36, or 1.35 with the feature gate InPlacePodLevelResourcesVerticalScaling";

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
    pub(super) now: Timestamp,
    pub(super) policy: &'a Policy,
    pub(super) pod: &'a SelectedPod,
    /// Meaningless for a pod that `examine` finds not resizable.
    pub(super) part: Part,
    pub(super) record: Record,
    state_before: State,
    notes: Vec<Note>,
}

impl<'a> PodEvaluation<'a> {
    pub(super) fn open(now: Timestamp, policy: &'a Policy, pod: &'a SelectedPod, previous: Option<&Record>) -> Self {
        let facts = &pod.facts;
        let part = Part::find(facts, policy.container.as_deref()).unwrap_or(Part::Budget);
        let record = previous.cloned().unwrap_or_else(|| Record {
            name: facts.name.clone(),
            uid: facts.uid.clone(),
            size: part.of(&facts.desired),
            ..Record::default()
        });
        Self { now, policy, pod, part, state_before: record.state, record, notes: Vec::new() }
    }

    pub(super) fn close(mut self, notes: &mut Vec<Note>) -> Record {
        use State::{Blocked, Conflict, InvalidData, NotResizable, Unsupported};
        let state = self.record.state;
        if state != self.state_before && matches!(state, Blocked | Conflict | InvalidData | NotResizable | Unsupported)
        {
            self.note(state.as_str().into(), self.record.message.clone(), true, None);
        }
        notes.append(&mut self.notes);
        self.record
    }

    /// Follows up what was done before. Returns what the signals ask for, if the pod is free to change.
    pub(super) fn examine(&mut self, input: Input<'_>, trend: &mut Trend) -> Option<Vec<Trigger>> {
        if self.pod.facts.generation < self.record.generation {
            // The watch has yet to deliver a change that is already on record.
            return None;
        }
        self.record.generation = self.pod.facts.generation;
        self.resume();
        if let Some((state, cause)) = self.obstacle(input) {
            self.abandon(&cause);
            self.record.size = self.desired();
            *trend = Trend::default();
            self.set(state, &cause);
            return None;
        }
        if self.policy.mode == Mode::Recommend {
            self.abandon("the policy only recommends now");
            self.record.size = self.desired();
        }
        self.notice_edit();
        self.track(input.readings);

        let waits_for = self.unsettled();
        if self.is_in_flight() || self.record.pause.is_some() || waits_for.is_some() {
            // What was measured at another size, or before a pause, says nothing about the next change.
            *trend = Trend::default();
            match waits_for {
                _ if self.is_in_flight() => {}
                Some(cause) if self.record.pause.is_none() => self.set(State::Waiting, &cause),
                _ => self.set(State::Paused, ""),
            }
            return None;
        }
        let view = trend.observe(self.now, self.policy, input.readings, &self.record);
        match &view.invalid {
            Some(cause) if self.policy.mode == Mode::Apply && trend.is_blind_too_long(self.now, self.policy) => {
                self.abandon(cause);
                self.pause(PauseReason::InvalidData, cause);
                return None;
            }
            Some(cause) => self.set(State::InvalidData, cause),
            None => self.set(State::Steady, ""),
        }
        self.is_free().then_some(view.triggers)
    }

    fn obstacle(&self, input: Input<'_>) -> Option<(State, String)> {
        let facts = &self.pod.facts;
        if !input.resizes_budgets && facts.desired.pod.is_some() {
            return Some((State::Unsupported, NO_POD_LEVEL_RESIZE.into()));
        }
        if let Err(cause) = Part::find(facts, self.policy.container.as_deref()) {
            return Some((State::NotResizable, cause));
        }
        input.rivals.get(&facts.uid).map(|rival| (State::Conflict, format!("{rival} also sizes this pod")))
    }

    /// Why the pod's size is not the one in its spec yet.
    pub(super) fn unsettled(&self) -> Option<String> {
        if let Some(pending) = self.pod.facts.pending_resize() {
            let error = if pending.failed { " with an error" } else { "" };
            let cause = format!("the resize is {:?}{error}", pending.reason);
            Some(if pending.message.is_empty() { cause } else { format!("{cause}: {}", pending.message) })
        } else if let Some(shortage) = self.pod.shortage() {
            Some(format!("the pod is Short: {shortage}"))
        } else {
            (!self.pod.is_running()).then(|| "a container is not running".into())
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
            self.conclude(Outcome::Sent, "");
        } else if desired != known {
            let cause = format!("someone else resized the pod: {}", known.describe_change(desired));
            self.abandon(&cause);
            self.pause(PauseReason::Edited, &cause);
        }
    }

    pub(super) fn desired(&self) -> Size {
        self.part.of(&self.pod.facts.desired)
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.record.change.as_ref().is_some_and(|change| change.outcome.is_in_flight())
    }

    pub(super) fn set(&mut self, state: State, message: &str) {
        self.record.state = state;
        self.record.message = clip(message);
    }

    pub(super) fn pause(&mut self, reason: PauseReason, cause: &str) {
        self.record.pause = Some(Pause { reason, cause: clip(cause), resume_token: self.pod.resume_token.clone() });
        self.set(State::Paused, "");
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
        self.set(if outcome == Outcome::Recommended { State::Recommended } else { State::Resizing }, "");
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

    fn abandon(&mut self, cause: &str) {
        if self.record.change.as_ref().is_some_and(|change| change.outcome.is_open()) {
            self.conclude(Outcome::Abandoned, cause);
        }
    }

    fn note(&mut self, reason: String, message: String, is_warning: bool, change: Option<Change>) {
        let (pod, uid) = (self.record.name.clone(), self.record.uid.clone());
        self.notes.push(Note { pod, uid, reason, message, is_warning, change });
    }
}
