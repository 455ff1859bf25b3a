//! What steering could not do, in words with a fix.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use numapod_topology::CpuSet;

use super::goal::{Goal, Steer};

const IRQBALANCE: &str = "irqbalance";

/// Those of one pass. There is one for each subject, so that a fault of every interrupt is one line.
#[derive(Default)]
pub(super) struct Problems(BTreeMap<&'static str, String>);

impl Problems {
    pub(super) fn lines(&self) -> impl Iterator<Item = &String> {
        self.0.values()
    }

    pub(super) fn mask(&mut self, action: &str, kind: Steer, path: &Path, error: &io::Error, goal: &Goal) {
        let fix = || match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::PermissionDenied => {
                mount_advice(kind, goal)
            }
            _ => "it is tried again".into(),
        };
        self.0
            .entry(kind.as_str())
            .or_insert_with(|| format!("cannot {action} {}: {error}; {}", path.display(), fix()));
    }

    pub(super) fn record_not_saved(&mut self, path: &Path, error: &io::Error) {
        self.0
            .insert("record", format!("cannot write {}: {error}; no mask is changed until it can be", path.display()));
    }

    pub(super) fn folder_removed(&mut self, folder: &Path) {
        let problem = format!(
            "irqbalance cannot be told, as the host has removed the folder mounted at {}: give its unit \
             RuntimeDirectoryPreserve=yes or set host.irqbalanceMount to /run, and replace the agent's pod",
            folder.display()
        );
        self.0.insert(IRQBALANCE, problem);
    }

    pub(super) fn irqbalance_unreachable(&mut self, folder: &Path, cause: &str, goal: &Goal) {
        let fix = mount_advice(Steer::Interrupts, goal);
        self.0.insert(IRQBALANCE, format!("cannot reach irqbalance in {}: {cause}; {fix}", folder.display()));
    }

    pub(super) fn ban_impossible(&mut self, own_ban: &CpuSet) {
        let problem = format!(
            "irqbalance is not told, as its own ban of CPUs {own_ban} covers the node pool: lift it for the reserved CPUs"
        );
        self.0.insert(IRQBALANCE, problem);
    }

    pub(super) fn ban_not_sent(&mut self, error: &io::Error) {
        self.0.insert(IRQBALANCE, format!("cannot tell irqbalance its ban: {error}; restart it"));
    }
}

fn mount_advice(kind: Steer, goal: &Goal) -> String {
    let word = kind.as_str();
    if goal.steer.contains(&kind) {
        format!("steering {word} needs the host's mount of it, which the chart adds")
    } else {
        format!("{word} are not put back until the chart's host.keepMounts lists them, or `numapod release` is run")
    }
}
