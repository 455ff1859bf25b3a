//! Keeps interrupts and workqueues off exclusive CPUs, on a thread of its own that follows the snapshots.
//!
//! Nothing waits for it but a release, so a slow irqbalance or a missing mount holds up no placement.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use numapod_config::Config;
use numapod_node::{Mode, Snapshot};
use numapod_noise::steering::{Goal, Roots, Steer, Steerer, boot_id};
use numapod_topology::CpuSet;
use tokio::sync::watch;

/// Under the 10 s from irqbalance's start to its first scan, so that it is told before it moves anything.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);
const RELEASE_LOOK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_LISTED_INTERRUPTS: usize = 32;

type Snapshots = watch::Receiver<Arc<Snapshot>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Steering {
    /// A mask may differ from its original value, or be about to.
    pub is_in_force: bool,
    /// Each is one line with its fix.
    pub problems: Vec<String>,
}

impl Steering {
    /// The owner knows only of cgroups and conditions.
    pub(crate) fn add_to(&self, mut snapshot: Arc<Snapshot>) -> Arc<Snapshot> {
        if !self.problems.is_empty() || (snapshot.released && self.is_in_force) {
            let snapshot = Arc::make_mut(&mut snapshot);
            snapshot.warnings.extend(self.problems.iter().cloned());
            snapshot.released &= !self.is_in_force;
        }
        snapshot
    }
}

/// Gives the state of steering, and the owner's snapshots with that added. With nothing to do, it starts nothing.
pub(crate) fn start(config: &Config, snapshots: Snapshots) -> io::Result<(watch::Receiver<Steering>, Snapshots)> {
    let paths = &config.paths;
    let roots = Roots {
        proc_irq: paths.proc_irq.clone(),
        sys: paths.sys.clone(),
        irqbalance: paths.irqbalance.clone(),
        record: paths.steering_record(),
    };
    let steerer = Steerer::new(roots, boot_id(Path::new("/proc")));
    if steerer.is_clear() && (config.steer.is_empty() || config.mode != Some(Mode::Enforce)) {
        return Ok((watch::channel(Steering::default()).1, snapshots));
    }
    let (states, state) = watch::channel(Steering { is_in_force: true, problems: Vec::new() });
    let (steer, followed, timers) = (config.steer.clone(), snapshots.clone(), tokio::runtime::Handle::current());
    if config.mode == Some(Mode::Audit) {
        let problem = "masks that mode enforce steered are still in force: undo them with mode release";
        publish(&states, Steering { is_in_force: true, problems: vec![problem.into()] });
    } else {
        let thread = std::thread::Builder::new().name("steering".into());
        thread.spawn(move || follow(steerer, &steer, followed, &states, &timers))?;
    }
    let (amended, receiver) = watch::channel(state.borrow().add_to(snapshots.borrow().clone()));
    tokio::spawn(relay(snapshots, state.clone(), amended));
    Ok((state, receiver))
}

async fn relay(mut snapshots: Snapshots, mut state: watch::Receiver<Steering>, amended: watch::Sender<Arc<Snapshot>>) {
    loop {
        tokio::select! {
            changed = snapshots.changed() => if changed.is_err() { return },
            Ok(()) = state.changed() => {}
        }
        let snapshot = snapshots.borrow().clone();
        amended.send_replace(state.borrow().add_to(snapshot));
    }
}

/// Runs as long as the owner does. `timers` only times its waits.
fn follow(
    mut steerer: Steerer,
    steer: &BTreeSet<Steer>,
    mut snapshots: Snapshots,
    states: &watch::Sender<Steering>,
    timers: &tokio::runtime::Handle,
) {
    let (mut last, mut next_look, mut reported) = (None, Instant::now(), BTreeSet::new());
    loop {
        let snapshot = snapshots.borrow_and_update().clone();
        let (wanted, is_release) = (goal(&snapshot, steer), snapshot.mode == Mode::Release);
        drop(snapshot);
        if wanted != last || Instant::now() >= next_look {
            if let Some(goal) = &wanted {
                steerer.look(goal);
                report_staying(steerer.staying(), &mut reported);
                let is_in_force = !(is_release && steerer.is_clear());
                publish(states, Steering { is_in_force, problems: steerer.problems() });
            }
            let interval = if is_release && !steerer.is_clear() { RELEASE_LOOK_INTERVAL } else { LOOK_INTERVAL };
            (last, next_look) = (wanted, Instant::now() + interval);
        }
        if let Ok(Err(_)) =
            timers.block_on(async { tokio::time::timeout_at(next_look.into(), snapshots.changed()).await })
        {
            return;
        }
    }
}

/// `None` while nothing may be written.
fn goal(snapshot: &Snapshot, steer: &BTreeSet<Steer>) -> Option<Goal> {
    let allocation = match snapshot.mode {
        Mode::Enforce => snapshot.allocation.as_ref()?,
        Mode::Release => return Some(Goal::default()),
        Mode::Audit => return None,
    };
    // Under `strictReservation` the reserved CPUs are in no pool, and are there for just this.
    let machine = &snapshot.machine;
    let pool = &(&allocation.node_pool | &(&allocation.reserved & machine.online()));
    Some(Goal {
        steer: steer.clone(),
        exclusive: allocation.numa.iter().flat_map(|node| [&node.exclusive, &node.pod_pool]).collect::<CpuSet>(),
        housekeeping: Some(pool - machine.isolated()).filter(|cpus| !cpus.is_empty()).unwrap_or_else(|| pool.clone()),
        numa_nodes: machine.nodes().iter().map(|node| (node.id, node.cpus.clone())).collect(),
    })
}

/// Logs only what is new, so that a lasting fault gives one line.
fn publish(states: &watch::Sender<Steering>, state: Steering) {
    states.send_if_modified(|before| {
        for problem in state.problems.iter().filter(|problem| !before.problems.contains(problem)) {
            tracing::warn!("{problem}");
        }
        std::mem::replace(before, state) != *before
    });
}

/// Most machines have some, so they are no warning.
fn report_staying(staying: &BTreeSet<u32>, reported: &mut BTreeSet<u32>) {
    let new = Vec::from_iter(staying.iter().filter(|number| reported.insert(**number)));
    if !new.is_empty() {
        let (count, first) = (new.len(), &new[..new.len().min(MAX_LISTED_INTERRUPTS)]);
        tracing::info!(
            count,
            ?first,
            "interrupts cannot leave exclusive CPUs; `numapod noise` shows whether they fire"
        );
    }
}
