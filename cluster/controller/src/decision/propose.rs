//! When a pod may change again, and the change that its triggers come to.

use jiff::SignedDuration;
use numapod_podspec::Resource;

use super::evaluation::PodEvaluation;
use super::phase::{NO_LOWER_MEMORY_LIMIT, Phase};
use super::room::Room;
use super::trend::{Direction, Trigger, breach};
use crate::crd::{Action, Change, Mode, Outcome, Size};

/// Backoff and damping stop doubling at 64 cooldowns.
const MAX_DOUBLINGS: u8 = 6;

impl PodEvaluation<'_> {
    fn cooldowns(&self, doublings: u8) -> SignedDuration {
        self.policy.cooldown.max(SignedDuration::from_secs(1)) * (1_i32 << doublings.min(MAX_DOUBLINGS))
    }

    /// `Some` until the last change is over, with its cooldown or backoff.
    pub(super) fn cooling_down(&self) -> Option<Phase> {
        let change = self.record.change.as_ref()?;
        let wait = match (change.action, change.outcome) {
            // It was verified for a whole cooldown.
            (_, Outcome::Recommended) | (Action::Resize, Outcome::Succeeded) => return None,
            (_, Outcome::Applied) => return Some(Phase::Verifying),
            _ => self.cooldowns(self.record.failures.saturating_sub(1)),
        };
        let until = change.outcome_at.saturating_add(wait).unwrap_or(change.outcome_at);
        let cause = change.refusal.as_ref().unwrap_or(&change.cause);
        (self.now < until).then(|| Phase::Backoff(format!("until {until:.0}: {cause}")))
    }

    pub(super) fn propose(&mut self, triggers: &[Trigger], room: &mut Room) -> Phase {
        let readings = self.input.readings;
        let recommended = self.record.change.take_if(|change| change.outcome == Outcome::Recommended);
        let breaches: Vec<(&String, String)> = (self.policy.guards.iter())
            .filter_map(|guard| {
                Some((&guard.name, breach(guard, readings.get(&guard.query, &self.record.name).ok()?)?))
            })
            .collect();
        let may_shrink = breaches.is_empty() && !self.is_damped();

        let from = self.record.size;
        let (mut to, mut causes, mut blocked) = (from, Vec::new(), None);
        // Memory first: if only one of the two fits, it is the one whose lack kills.
        for trigger in triggers.iter().rev().filter(|trigger| trigger.direction == Direction::Grow || may_shrink) {
            match self.target(to, trigger, room) {
                Ok(Some(size)) if self.is_unsupported(size) => {
                    blocked = Some(Phase::Unsupported(NO_LOWER_MEMORY_LIMIT))
                }
                Ok(Some(size)) => {
                    to = size;
                    causes.push(trigger.cause.as_str());
                }
                Ok(None) => {}
                Err(cause) => blocked = Some(Phase::Blocked(format!("{}: {cause}", trigger.resource.as_str()))),
            }
        }
        if to == from {
            return blocked.unwrap_or(Phase::Steady);
        }

        let change = self.draft(Action::Resize, to, &causes.join("; "));
        if self.policy.mode == Mode::Recommend {
            match recommended.filter(|old| (old.from, old.to) == (from, to)) {
                Some(same) => self.record.change = Some(same),
                None => self.begin(Change { outcome: Outcome::Recommended, ..change }),
            }
            Phase::Recommended
        } else if room.places == 0 {
            Phase::Queued(from.describe_change(to))
        } else {
            room.take(self.pod, &self.part.resized(&self.pod.facts, to));
            self.count_reversal(to);
            let planned_restarts = self.part.restarted_by(&self.pod.facts, from, to).count() as u64;
            self.begin(Change {
                restarts_allowed: self.pod.restarts() + planned_restarts,
                oom_kills: self.oom_kills(),
                excused_guards: breaches.into_iter().map(|(name, _)| name.clone()).collect(),
                ..change
            });
            Phase::Resizing(String::new())
        }
    }

    /// A signal such as queue length does not tell what a smaller size would do to it. So each shrink that had to be
    /// grown back soon doubles the time until the next try.
    fn is_damped(&self) -> bool {
        let wait = self.cooldowns(self.record.reversals) - self.cooldowns(0);
        self.record.change.as_ref().is_some_and(|last| self.now.duration_since(last.outcome_at) < wait)
    }

    fn count_reversal(&mut self, to: Size) {
        let Some(last) = self.record.change.as_ref().filter(|last| last.action == Action::Resize) else { return };
        let mut shrunk = Resource::ALL.into_iter().filter(|&it| last.from.exceeds(&last.to, it)).peekable();
        if last.outcome == Outcome::Succeeded && shrunk.peek().is_some() {
            let soon = self.now.duration_since(last.outcome_at) <= self.cooldowns(1);
            let reversed = soon && shrunk.any(|resource| to.exceeds(&last.to, resource));
            self.record.reversals = if reversed { self.record.reversals.saturating_add(1) } else { 0 };
        }
    }
}
