//! Follows a change from the record to the pod's spec, into force, and through its verification; and undoes it.

use numapod_podspec::{PendingReason, ResizeState, Resource};

use super::evaluation::{Note, PodEvaluation};
use super::input::Input;
use super::phase::{NO_LOWER_MEMORY_LIMIT, Phase};
use super::trend::breach;
use crate::crd::{Action, Change, Outcome, PauseReason, Record, Size};
use crate::selected_pod::SelectedPod;
use crate::text::clip;

/// CPU alone, memory alone, and both: all that one size can lead to by growing.
const INFEASIBLE_SIZES_KEPT: usize = 3;

/// How the sending of a change ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Accepted {
        generation: i64,
    },
    /// `Infeasible`, `Unsupported` or `Refused`, and its message.
    Rejected(Outcome, String),
    /// It was not sent, since room would have been made for it by evicting a pod.
    WouldEvict(String),
}

pub(crate) fn answered(input: Input<'_>, pod: &SelectedPod, record: Record, answer: Answer) -> (Record, Vec<Note>) {
    let Some(change) = record.change.clone() else { return (record, Vec::new()) };
    let mut evaluation = PodEvaluation::open(input, pod, record);
    let phase = match answer {
        Answer::Accepted { generation } => {
            (evaluation.record.generation, evaluation.record.size) = (generation, change.to);
            evaluation.accept();
            Phase::Resizing(String::new())
        }
        // The pod needs its old size, so that is tried until the deadline.
        Answer::WouldEvict(cause) if change.action != Action::Resize => {
            evaluation.record.change = Some(Change { refusal: Some(clip(&cause)), ..change });
            Phase::Resizing(cause)
        }
        Answer::WouldEvict(cause) => evaluation.refused(&change, Outcome::Refused, cause),
        Answer::Rejected(outcome, cause) => evaluation.refused(&change, outcome, cause),
    };
    evaluation.close(&phase)
}

impl PodEvaluation<'_> {
    fn refused(&mut self, change: &Change, outcome: Outcome, cause: String) -> Phase {
        self.fail(change, outcome, &cause);
        if self.record.pause.is_some() { Phase::Paused } else { Phase::Backoff(cause) }
    }

    /// Moves an open change on. Returns what it is still waiting for.
    pub(super) fn track(&mut self) -> Option<String> {
        let change = self.record.change.clone().filter(|change| change.outcome.is_open())?;
        let (is_resize, is_unsent) = (change.action == Action::Resize, change.outcome == Outcome::Decided);
        if is_resize
            && !is_unsent
            && let Some((reason, cause)) = self.harm(&change)
        {
            self.conclude(Outcome::Failed, &cause);
            self.pause(reason, &self.with_what_stays(&change, &cause));
            self.undo(Action::Rollback, &change, &cause);
            return None;
        }

        let unsent = || change.refusal.clone().unwrap_or_else(|| "the API server has not accepted the resize".into());
        let Some(cause) = is_unsent.then(unsent).or_else(|| self.pod.unsettled()) else {
            self.settle(&change);
            return None;
        };
        let is_infeasible = self.pod.facts.resize_state() == ResizeState::Infeasible;
        let age = self.now.duration_since(change.decided_at);
        let outcome = if is_resize && change.outcome == Outcome::Sent && is_infeasible {
            Outcome::Infeasible
        } else if age >= self.policy.deadline || (is_resize && is_unsent && age > self.policy.max_sample_age) {
            Outcome::Expired
        } else {
            // The agent may call a pod short only after the kubelet has called it resized.
            if change.outcome == Outcome::Applied {
                self.conclude(Outcome::Sent, &cause);
            }
            return Some(cause);
        };
        self.fail(&change, outcome, &cause);
        if is_resize {
            if self.is_unsupported(change.from) {
                self.pause(PauseReason::UndoFailed, &self.with_what_stays(&change, &cause));
            }
            self.undo(Action::Withdraw, &change, &cause);
        }
        None
    }

    fn settle(&mut self, change: &Change) {
        let readings = self.input.readings;
        let guarded = || self.policy.guards.iter().all(|guard| readings.get(&guard.query, &self.record.name).is_ok());
        if change.action != Action::Resize {
            self.conclude(Outcome::Succeeded, "");
        } else if change.outcome == Outcome::Sent {
            self.conclude(Outcome::Applied, "");
        } else if self.now.duration_since(change.outcome_at) >= self.policy.cooldown && guarded() {
            self.conclude(Outcome::Succeeded, "");
            self.record.failures = 0;
        }
    }

    fn fail(&mut self, change: &Change, outcome: Outcome, cause: &str) {
        self.record.change = Some(Change { refusal: Some(clip(cause)), ..change.clone() });
        self.conclude(outcome, cause);
        if change.action != Action::Resize {
            // The first cause is the one to mend.
            if self.record.pause.as_ref().is_none_or(|pause| pause.reason != PauseReason::UndoFailed) {
                self.pause(PauseReason::UndoFailed, cause);
            }
            return;
        }
        if outcome == Outcome::Infeasible {
            self.record.infeasible.insert(0, change.to);
            self.record.infeasible.truncate(INFEASIBLE_SIZES_KEPT);
        }
        self.record.failures = self.record.failures.saturating_add(1);
        if u32::from(self.record.failures) > self.policy.max_retries {
            self.pause(PauseReason::RetriesSpent, cause);
        }
    }

    fn with_what_stays(&self, change: &Change, cause: &str) -> String {
        if self.is_unsupported(change.from) {
            format!("{NO_LOWER_MEMORY_LIMIT}. So the added memory stays, though {cause}")
        } else {
            cause.to_owned()
        }
    }

    fn undo(&mut self, action: Action, change: &Change, cause: &str) {
        let to = self.way_back(change);
        if to != self.record.size {
            self.begin(self.draft(action, to, cause));
        }
    }

    /// What has gone wrong since the change, the gravest first.
    fn harm(&mut self, change: &Change) -> Option<(PauseReason, String)> {
        if self.was_oom_killed(change) {
            return Some((PauseReason::OomKilled, "a process was OOM-killed after the change".into()));
        }
        if self.pod.restarts() > change.restarts_allowed {
            return Some((PauseReason::Restarted, "a container restarted after the change".into()));
        }
        let oom_kills = self.oom_kills();
        let has_taken_effect =
            change.outcome == Outcome::Applied || self.part.of(&self.pod.facts.admitted) != change.from;
        let on_record = self.record.change.as_mut()?;
        on_record.oom_kills = on_record.oom_kills.or(oom_kills);
        for guard in &self.policy.guards {
            let Ok(value) = self.input.readings.get(&guard.query, &self.record.name) else { continue };
            match breach(guard, value) {
                None => on_record.excused_guards.retain(|name| *name != guard.name),
                Some(_) if on_record.excused_guards.contains(&guard.name) => {}
                Some(cause) if has_taken_effect => return Some((PauseReason::GuardBreached, cause)),
                // A pod that suffers while it waits for room is not suffering from the change.
                Some(_) => on_record.excused_guards.push(guard.name.clone()),
            }
        }
        None
    }

    /// The pod's status shows a kill that ended a container; the agent's counter also shows that of a child process.
    fn was_oom_killed(&self, change: &Change) -> bool {
        let mut ended = self.pod.facts.containers.iter().filter_map(|container| container.oom_killed_at);
        ended.any(|at| at >= change.decided_at)
            || change.oom_kills.zip(self.oom_kills()).is_some_and(|(before, now)| now > before)
    }

    pub(super) fn oom_kills(&self) -> Option<f64> {
        self.input.readings.get(self.policy.oom_kills_query.as_ref()?, &self.record.name).ok()
    }

    /// The size before the change, but for added memory that the pod may already have and is not known to do without.
    fn way_back(&self, change: &Change) -> Size {
        let memory = Resource::Memory;
        let in_force = self.part.of(&self.pod.facts.applied);
        // The status lags, most of all while a killed container restarts. Only a refusal shows that nothing was added.
        // That is the answer to the latest spec, which the resize's state hides while an earlier one is in flight.
        let pending = self.pod.facts.pending_resize().map(|pending| pending.reason);
        let is_granted = !matches!(pending, Some(PendingReason::Deferred | PendingReason::Infeasible))
            && self.record.size.exceeds(&change.from, memory);
        let was_killed = self.was_oom_killed(change);
        let before = change.from.request(memory).unwrap_or(0) as f64;
        let needed = was_killed || self.memory_floor().is_none_or(|floor| before < floor);
        if (was_killed && is_granted)
            || (needed && in_force.exceeds(&change.from, memory))
            || self.is_unsupported(change.from)
        {
            change.from.taking(memory, &change.to)
        } else {
            change.from
        }
    }
}
