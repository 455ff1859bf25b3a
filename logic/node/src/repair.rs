//! Takes in the result of a write, and reports it when it was a repair.

use numapod_cgroupv2::CgroupId;

use crate::cgroup::Cgroup;
use crate::event::{Effect, Severity, Write, WriteOutcome};
use crate::findings::shown;
use crate::node::Node;

impl Node {
    pub(crate) fn observe_write(&mut self, write: &Write, outcome: WriteOutcome) {
        let (now, file) = (self.clock.now, write.setting.file());
        self.counters.writes += 1;
        self.counters.failed_writes += u64::from(matches!(outcome, WriteOutcome::Failed(_)));
        let Some(cgroup) = self.cgroup_mut(&write.cgroup) else { return };
        match outcome {
            WriteOutcome::ReadBack(state) => {
                let found = cgroup.state.get(file);
                cgroup.observe(*state, Some(file), now);
                if cgroup.deviations.wrote(&write.setting, now) {
                    let hold = cgroup.deviations.hold(file);
                    let change = format!("was {}, and is {} again", shown(&found), shown(&write.setting));
                    self.report_repair(write, &change, hold);
                }
            }
            WriteOutcome::Failed(error) => cgroup.deviations.write_failed(file, error, now),
            WriteOutcome::Gone => self.forget(&write.cgroup),
        }
    }

    fn report_repair(&mut self, write: &Write, change: &str, hold: Option<jiff::SignedDuration>) {
        let file = write.setting.file();
        *self.counters.repairs.entry(file).or_default() += 1;
        let Some(pod) = write.cgroup.pod_uid().and_then(|uid| self.pods.get(uid)) else { return };
        let Some(facts) = pod.facts() else { return };
        let place = match &write.cgroup {
            CgroupId::Pod(_) => "the pod".to_owned(),
            id => format!("container {}", pod.container_name(id).unwrap_or("(unnamed)")),
        };
        let repair = format!("{file} of {place} {change}");
        self.outbox.push(match hold {
            None => Effect::announce(facts, Severity::Warning, "DriftRepaired", repair),
            Some(hold) => {
                let wait = hold.as_secs();
                let message = format!("{repair}. Another writer keeps changing it, so the next repair waits {wait} s");
                Effect::announce(facts, Severity::Warning, "RepairBackingOff", message)
            }
        });
    }

    fn cgroup_mut(&mut self, id: &CgroupId) -> Option<&mut Cgroup> {
        match id.pod_uid() {
            Some(uid) => {
                let pod = self.pods.get_mut(uid)?;
                pod.is_quiet = false;
                pod.cgroups_mut().find(|cgroup| &cgroup.id == id)
            }
            None => self.top.slot(id)?.as_mut(),
        }
    }

    fn forget(&mut self, id: &CgroupId) {
        match (id, id.pod_uid().and_then(|uid| self.pods.get_mut(uid))) {
            (CgroupId::Pod(_), Some(pod)) => pod.set_cgroups(Vec::new(), self.clock.now),
            (_, Some(pod)) => pod.containers.retain(|container| &container.cgroup.id != id),
            (_, None) => drop(self.top.slot(id).map(Option::take)),
        }
    }
}
