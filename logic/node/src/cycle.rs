//! One cycle through the six stages.
//!
//! Events only record what is known, and each cycle works out from all of it what is to be done. So a lost event, a
//! failed write and a restart need no handling of their own.

use std::mem::take;
use std::sync::Arc;

use jiff::Timestamp;
use numapod_topology::Machine;

use crate::awaited::around;
use crate::claims::{Claims, allocate};
use crate::clock::Clock;
use crate::desired::desire;
use crate::diff::diff;
use crate::effect::{Admission, Assigned, Effect, Probe, Write};
use crate::event::Event;
use crate::history::History;
use crate::observed::{Observed, Tree, observe, probes};
use crate::order::{leave_exclusive_cpus, order, order_awaited};
use crate::preview::preview;
use crate::report::{self, Outcome, Progress};
use crate::settings::{Mode, Settings};
use crate::snapshot::Snapshot;

#[derive(Debug)]
pub struct Node {
    settings: Settings,
    observed: Observed,
    /// `None` until all is known that adoption needs.
    claims: Option<Claims>,
    history: History,
    outcome: Outcome,
    /// The reads that `diff` has asked for since [`Node::effects`] was last called.
    asked: Vec<Effect>,
    clock: Clock,
}

impl Node {
    pub fn new(settings: Settings, machine: Arc<Machine>) -> Self {
        let (history, outcome, asked) = Default::default();
        let clock = Clock::at(Timestamp::UNIX_EPOCH);
        Self { settings, observed: Observed::new(machine), claims: None, history, outcome, asked, clock }
    }

    pub fn apply(&mut self, event: Event, now: Timestamp) {
        if matches!(event, Event::Release) {
            self.settings.mode = Mode::Release;
        }
        observe(&mut self.observed, event, &self.settings, now);
    }

    /// The reads to make before [`Node::writes`]. One that fails is simply not answered.
    pub fn probes(&mut self, now: Timestamp) -> Vec<Probe> {
        probes(&mut self.observed, &Clock::at(now))
    }

    /// Decides, and gives the writes that are due in the order that keeps every pod safe.
    ///
    /// Report each with [`Event::Wrote`], and ask again until there are none. The rest of a list may be dropped at any
    /// point, and must be after a write that failed or whose cgroup is gone.
    pub fn writes(&mut self, now: Timestamp) -> Vec<Write> {
        self.clock = Clock::at(now);
        let activity = take(&mut self.observed.activity);
        if !self.observed.is_complete {
            return self.first_write().into_iter().collect();
        }
        let (tree, settings, clock) = (Tree::new(&self.observed), &self.settings, &self.clock);

        let claims = allocate(self.claims.take(), &tree, settings, clock);
        let desired = desire(&tree, &claims, settings);
        let (mut diff, history) =
            diff(&tree, &desired, claims.placer, &activity, take(&mut self.history), settings, clock);
        let writes = order(&tree, &desired, &diff);

        let asked: Vec<Effect> = take(&mut diff.effects).into_iter().filter(|it| !self.asked.contains(it)).collect();
        self.asked.extend(asked);
        self.outcome = report::outcome(&tree, &claims, &desired, &diff, &writes, clock);
        (self.claims, self.history) = (Some(claims), history);
        writes
    }

    /// The same for the pods that the runtime is holding, over only the part of the tree that matters to them. Once it
    /// gives none, [`Node::admission`] is up to date for these pods. Call [`Node::writes`] after it, for all the rest.
    pub fn awaited_writes(&mut self, now: Timestamp, awaited: &[Arc<str>]) -> Vec<Write> {
        if !self.observed.is_complete {
            return Vec::new();
        }
        let mut activity = take(&mut self.observed.activity);
        let (tree, settings, clock) = (Tree::new(&self.observed), &self.settings, &Clock::at(now));

        let claims = allocate(self.claims.take(), &tree, settings, clock);
        let tree = around(tree, &claims, awaited, settings);
        let desired = desire(&tree, &claims, settings);
        let ids = || tree.whole().map(|(_, entry)| &entry.cgroup.id);
        let seen = ids().filter_map(|id| activity.remove_entry(id)).collect();
        let (diff, history) = diff(&tree, &desired, claims.placer, &seen, self.history.take_of(ids()), settings, clock);
        let writes = order_awaited(&tree, &desired, &diff, awaited);

        self.outcome.progress.retain(|uid, _| !awaited.contains(uid));
        let progress = report::progress(&tree, &claims, &desired, &diff, Progress::UnderWay, clock);
        self.outcome.progress.extend(progress.into_iter().filter(|(uid, _)| awaited.contains(uid)));
        self.history.put_back(history);
        (self.claims, self.observed.activity) = (Some(claims), activity);
        writes
    }

    fn first_write(&mut self) -> Option<Write> {
        let is_due =
            self.settings.mode == Mode::Enforce && self.observed.scanned && !self.history.has_left_exclusive_cpus;
        let own_pod = self.settings.own_pod.as_ref().filter(|_| is_due)?;
        self.history.has_left_exclusive_cpus = true;
        leave_exclusive_cpus(&Tree::new(&self.observed), own_pod)
    }

    /// The slow work that is due. Call it when [`Node::writes`] has no more to give.
    pub fn effects(&mut self) -> Vec<Effect> {
        let Some(claims) = &self.claims else {
            // An answer that came before the cgroups were known could not be judged.
            let needs_answer = self.observed.scanned && !self.observed.kubelet.has_answered();
            return needs_answer.then_some(Effect::RefreshPodResources).into_iter().collect();
        };
        let (news, history) = (take(&mut self.observed.news), take(&mut self.history));
        let (effects, history) =
            report::effects(&self.observed, news, claims, &self.outcome, history, &self.settings, &self.clock);
        self.history = history;
        take(&mut self.asked).into_iter().chain(effects).collect()
    }

    /// When to go through the cycle again, if no event comes first.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.clock.wake()
    }

    /// Where a pod stands, as of the last [`Node::writes`].
    pub fn admission(&self, uid: &str) -> Admission {
        report::admission(uid, &self.observed, self.claims.as_ref(), &self.outcome, &self.settings)
    }

    /// What to tell a container, as of the last decision. Tell it before that decision's writes are made.
    pub fn assigned(&self, uid: &str, container: &str) -> Assigned {
        report::assigned(uid, container, &self.observed, self.claims.as_ref())
    }

    /// The node as of the last [`Node::writes`].
    pub fn snapshot(&self) -> Snapshot {
        let Self { observed, claims, outcome, history, settings, clock, .. } = self;
        let mut snapshot = report::snapshot(observed, claims.as_ref(), outcome, history, settings, clock.now);
        if settings.mode == Mode::Audit && claims.is_some() {
            snapshot.preview = preview(observed, settings, clock.now);
        }
        snapshot
    }
}
