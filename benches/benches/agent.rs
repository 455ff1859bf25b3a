//! What the release binary's `numapod agent` costs on a scripted node, and how fast it answers NRI.
//!
//! The cgroup tree is ordinary files on tmpfs, with the cgroupfs driver's names. So the figures are the agent's own
//! work and its system calls, without the kernel's rendering of cgroup files and without systemd.
//! Name `footprint`, `replies` or `writes` to run only that part.

#[path = "agent/bare_loop.rs"]
mod bare_loop;
#[path = "agent/footprint.rs"]
mod footprint;
#[path = "capacity/objects.rs"]
mod objects;
#[path = "agent/replies.rs"]
mod replies;
#[path = "agent/workload.rs"]
mod workload;

use anyhow::Result;

use self::workload::{Kind, node_with, rest, run};

fn main() -> Result<()> {
    let named: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let parts = [("footprint", footprint::bench as fn() -> _), ("replies", replies::bench), ("writes", writes)];
    let mut chosen = parts.into_iter().filter(|(name, _)| named.is_empty() || named.iter().any(|it| it == name));
    chosen.try_for_each(|(_, bench)| bench())
}

fn writes() -> Result<()> {
    println!("\ntarget: with no Burstable pod placed, the writes do not grow with the other pods\n");
    println!(
        "| Burstable and BestEffort pods | Writes to place a Guaranteed pod | The same, beside a placed Burstable pod |"
    );
    println!("|---|---|---|");
    for others in [10, 50, 250] {
        let mut node = node_with((0..others).map(|index| [Kind::Burstable, Kind::BestEffort][index % 2]))?;
        let mut place = |name, kind| -> Result<f64> {
            let before = rest(&mut node)?;
            run(&mut node, name, kind)?;
            Ok(rest(&mut node)? - before)
        };
        let alone = place("first", Kind::Pinned)?;
        place("meshed", Kind::PinnedBurstable)?;
        println!("| {others} | {alone} | {} |", place("second", Kind::Pinned)?);
    }
    Ok(())
}
