//! From a `NodePlacement`, which is outside input, to a [`Node`].

use std::sync::Arc;

use numapod_planner::{Allocator, Outlook};
use numapod_podspec::Rules;
use numapod_topology::CpuSet;

use crate::layout::Layout;
use crate::node::{Node, Pulse};
use crate::resource::NodePlacement;
use crate::status::Status;

/// Far above the machine types and the configurations of a cluster.
const MAX_KEPT: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its NodePlacement is malformed: {0}")]
pub struct Malformed(pub String);

/// Nodes of one type share their machine's index, which is most of their memory, and nodes of one group their rules.
#[derive(Default)]
pub struct Reader {
    machines: Vec<(Layout, Allocator)>,
    rules: Vec<Arc<Rules>>,
}

impl NodePlacement {
    pub fn read(&self) -> Result<Status, Malformed> {
        // Following the path is slow, so only a failure pays for it.
        serde::Deserialize::deserialize(&self.status).or_else(|_| {
            serde_path_to_error::deserialize(&self.status).map_err(|error| Malformed(format!("status: {error}")))
        })
    }
}

impl Reader {
    /// Only the pods for which `is_wanted` holds can be resized on the node, or shown. The others just take their room.
    pub fn node(&mut self, status: Status, is_wanted: impl Fn(&str) -> bool) -> Result<Node, Malformed> {
        let Status { heartbeat, stopped, places, machine, rules, claims, .. } = status;
        let mut allocator =
            self.allocator(machine, claims.reserved_cpus)?.with_strict_reservation(claims.strict_reservation);
        allocator.set_devices(claims.devices);
        allocator.set_free_memory(claims.free_memory);
        let mut left_alone = Vec::new();
        for (uid, claim) in claims.pods {
            if claim.is_left_alone() {
                left_alone.push(uid);
            } else {
                let claim = claim.into_claim(is_wanted(&uid));
                allocator.restore(&uid, claim).map_err(|error| Malformed(format!("the claim of {uid} {error}")))?;
            }
        }
        let (pulse, ending) = (Some(Pulse { heartbeat, stopped }), claims.ending);
        Ok(Node { pulse, places, rules: self.shared(rules), outlook: Outlook::new(allocator), left_alone, ending })
    }

    fn allocator(&mut self, layout: Layout, reserved: CpuSet) -> Result<Allocator, Malformed> {
        if let Some((_, known)) = self.machines.iter().find(|(known, _)| known.is_same_type(&layout)) {
            return Ok(known.alike(&layout.nodes, reserved));
        }
        let machine = Arc::new(layout.machine().map_err(Malformed)?);
        let allocator = Allocator::new(machine.clone(), reserved);
        // In the machine's own order, which `alike` relies on.
        keep(&mut self.machines, (Layout::of(&machine), allocator.clone()));
        Ok(allocator)
    }

    fn shared(&mut self, rules: Rules) -> Arc<Rules> {
        self.rules.iter().find(|known| ***known == rules).cloned().unwrap_or_else(|| {
            let rules = Arc::new(rules);
            keep(&mut self.rules, rules.clone());
            rules
        })
    }
}

fn keep<T>(kept: &mut Vec<T>, new: T) {
    kept.truncate(MAX_KEPT - 1);
    kept.insert(0, new);
}
