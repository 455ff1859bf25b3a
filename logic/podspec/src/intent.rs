//! What a pod asks of the planner, or why it asks nothing.

use numapod_planner::Demand;

use crate::annotations::{MAX_WARNINGS, MEMORY, PLACEMENT, PRIMARY, Primary};
use crate::quantity::format_millis;
use crate::rules::{Alignment, MemoryPolicy, PlacementPolicy, Preferences};
use crate::size::whole_cpus;
use crate::text::quoted;
use crate::{ContainerFacts, PodFacts, PodSize, Qos, Resource, Rules, Size, near_miss};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Intent {
    /// `None` for a pod of the node pool.
    pub demand: Option<Demand>,
    /// For a pod without a demand that was probably meant to have one: the cause and the fix.
    pub near_miss: Option<String>,
    /// Why the pod has no demand. Empty if it has one.
    pub reason: String,
    /// Its containers must not start unless it is placed.
    pub required: bool,
    /// It asks for bound memory where that is not allowed, so its demand is for local memory.
    pub bind_refused: bool,
    /// The kernel is not to balance load over its CPUs.
    pub is_load_balancing_off: bool,
    /// Its containers are to have the folder `/run/numapod`.
    pub is_exposed: bool,
    /// How long a container keeps the CPUs that a shrink takes, once it has been told.
    pub scale_down_grace_seconds: u8,
    /// A few lines, each short, whatever the annotations hold.
    pub warnings: Vec<String>,
}

/// The exclusive containers, and why others that were meant to be are not.
#[derive(Default)]
struct Selection {
    exclusive: Vec<(String, u32)>,
    problems: Vec<String>,
}

impl PodFacts {
    pub fn intent(&self, size: &PodSize, rules: &Rules) -> Intent {
        let mut preferences = self.annotations.over(rules.defaults);
        let mut intent = Intent {
            required: self.annotations.placement == Some(PlacementPolicy::Required) && !self.is_static,
            warnings: self.annotations.warnings.clone(),
            ..Intent::default()
        };
        let expected = self.annotations.expect_placement();
        if let Some(reason) = self.exemption(rules, preferences) {
            intent.near_miss = (expected && !self.is_opted_out()).then(|| reason.clone());
            intent.reason = reason;
            return intent;
        }
        intent.is_load_balancing_off = self.annotations.load_balancing == Some(false);
        intent.is_exposed = self.annotations.is_exposed;
        intent.scale_down_grace_seconds = self.annotations.scale_down_grace_seconds;
        if preferences.memory == MemoryPolicy::Bind && !rules.allows_binding(&self.namespace) {
            preferences.memory = MemoryPolicy::Local;
            intent.bind_refused = true;
            let warning = format!(
                "{MEMORY}: bind is not allowed in namespace {}, so local applies; add the namespace to \
                 namespaces.bindMemory in numapod's configuration",
                quoted(&self.namespace)
            );
            intent.warnings.truncate(MAX_WARNINGS - 1);
            intent.warnings.push(warning);
        }

        let Selection { exclusive, problems } = match &self.annotations.primary {
            Some(primary) => self.select_primaries(size, primary),
            None => self.select_guaranteed(size),
        };
        let budget = self.whole_budget(size).filter(|_| size.pod.is_some() || !exclusive.is_empty());
        if budget.is_some() || !exclusive.is_empty() {
            intent.demand = Some(self.demand(size, budget, exclusive, preferences));
            intent.warnings.extend(problems);
            intent.warnings.truncate(MAX_WARNINGS);
        } else {
            let cause = problems.into_iter().next().or_else(|| near_miss::find(self, size));
            intent.near_miss = cause.or_else(|| expected.then(|| near_miss::general_advice(self.qos)));
            intent.reason = intent.near_miss.clone().unwrap_or_else(|| near_miss::ordinary_reason(self.qos));
        }
        intent
    }

    /// Why the pod is never placed, whatever its size.
    fn exemption(&self, rules: &Rules, preferences: Preferences) -> Option<String> {
        if !rules.namespaces.allows(&self.namespace) {
            let namespace = quoted(&self.namespace);
            Some(format!("namespace {namespace} is outside the `namespaces` of numapod's configuration; add it there"))
        } else if let Some(class) = self.runtime_class.as_ref().filter(|class| rules.is_sandboxed(class)) {
            let sandbox = if rules.is_vm(class) { "a VM" } else { "gVisor's sandbox" };
            Some(format!("runtime class {} runs the pod in {sandbox}, where numapod cannot pin it", quoted(class)))
        } else if self.is_opted_out() {
            Some(format!("{PLACEMENT} is off"))
        } else if preferences.placement == PlacementPolicy::Off {
            Some(format!("placement is off by default on this node; annotate the pod with {PLACEMENT}: preferred"))
        } else {
            None
        }
    }

    fn select_primaries(&self, size: &PodSize, primary: &Primary) -> Selection {
        let mut selection = Selection::default();
        if let Some(name) = &primary.unknown {
            selection
                .problems
                .push(format!("{PRIMARY} names {name}, but the pod has no such container; correct the name"));
        }
        for (_, (container, size)) in self.sized(size).enumerate().filter(|(index, _)| primary.names(*index)) {
            match primary_cpus(container, size) {
                Ok(cpus) => selection.exclusive.push((container.name.clone(), cpus)),
                Err(problem) => {
                    selection.problems.push(format!("primary container {} {problem}", quoted(&container.name)))
                }
            }
        }
        selection
    }

    fn select_guaranteed(&self, size: &PodSize) -> Selection {
        let mut selection = Selection::default();
        if self.qos != Qos::Guaranteed {
            return selection;
        }
        for (container, size) in self.sized(size).filter(|(container, _)| container.kind.is_long_running()) {
            let Some(cpus) = size.guaranteed_whole_cpus() else { continue };
            if size.guarantees(Resource::Memory) {
                selection.exclusive.push((container.name.clone(), cpus));
            } else {
                selection.problems.push(format!(
                    "container {} is not exclusive, as it has no memory request equal to a memory limit; \
                     set them, or name it in {PRIMARY}",
                    quoted(&container.name)
                ));
            }
        }
        selection
    }

    /// The size of the pod set, for a pod that may have a pool of its own.
    fn whole_budget(&self, size: &PodSize) -> Option<u32> {
        let long_running = self.sized(size).filter(|(container, _)| container.kind.is_long_running());
        let sum = || long_running.filter_map(|(_, size)| size.cpu_request).fold(0, u64::saturating_add);
        let millis = size.pod.as_ref().and_then(|pod| pod.cpu_request).unwrap_or_else(sum);
        whole_cpus(millis).filter(|_| self.qos == Qos::Guaranteed)
    }

    fn demand(
        &self,
        size: &PodSize,
        budget: Option<u32>,
        exclusive: Vec<(String, u32)>,
        preferences: Preferences,
    ) -> Demand {
        let long_running = self.containers.iter().filter(|container| container.kind.is_long_running()).count();
        Demand {
            budget,
            needs_pool: budget.is_some() && exclusive.len() < long_running,
            exclusive,
            memory_bytes: self.requests(size).memory_bytes,
            hugepages: self.hugepages(size),
            single_node: preferences.alignment == Alignment::SingleNode,
            whole_cores: preferences.whole_cores,
            spread: preferences.spread,
            core_kind: preferences.core_kind,
            isolated_cpus: preferences.isolated_cpus,
            bind_memory: preferences.memory == MemoryPolicy::Bind,
            ..Demand::default()
        }
    }
}

/// The CPUs of a container named as primary, or the rest of a sentence on why it gets none.
fn primary_cpus(container: &ContainerFacts, size: &Size) -> Result<u32, String> {
    if !container.kind.is_long_running() {
        return Err(
            "does not run for the pod's whole life, so it holds no CPUs; name an app container or a sidecar".into()
        );
    }
    let millis = size.cpu_request.filter(|&millis| millis > 0).ok_or("has no CPU request; request whole CPUs")?;
    let cpus = whole_cpus(millis).ok_or_else(|| near_miss::fraction(millis))?;
    match size.effective_limit(Resource::Cpu) {
        Some(limit) if limit != millis => Err(format!(
            "has a CPU request of {cpus} and a limit of {}; make them equal, or leave the limit out",
            format_millis(limit)
        )),
        _ => Ok(cpus),
    }
}
