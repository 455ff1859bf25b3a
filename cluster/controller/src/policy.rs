//! A policy with its text read: numbers, durations and finished PromQL.

use jiff::SignedDuration;
use kube::ResourceExt;
use kube::core::Selector;
use numapod_podspec::Resource;

use crate::crd::{self, Builtin, Mode, PodResizePolicy};
use crate::prometheus::promql::Scope;
use crate::selected_pod::{Part, SelectedPod};

#[derive(Debug, thiserror::Error)]
#[error("spec.{field}: {cause}")]
pub(crate) struct Invalid {
    field: String,
    cause: String,
}

fn invalid(field: &str, cause: impl ToString) -> Invalid {
    Invalid { field: field.to_owned(), cause: cause.to_string() }
}

/// In millicores or bytes; `0 < min <= max` and `0 < step`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub(crate) min: u64,
    pub(crate) max: u64,
    pub(crate) step: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Signal {
    pub(crate) name: String,
    pub(crate) resource: Resource,
    pub(crate) query: String,
    /// The query gives millicores or bytes, and the thresholds are shares of the request.
    pub(crate) per_request: bool,
    pub(crate) grow_above: Option<f64>,
    pub(crate) shrink_below: Option<f64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) selector: Selector,
    pub(crate) mode: Mode,
    pub(crate) container: Option<String>,
    cpu: Option<Bounds>,
    memory: Option<Bounds>,
    pub(crate) window: SignedDuration,
    /// No less than the window: a change is judged for as long as its cause was.
    pub(crate) cooldown: SignedDuration,
    pub(crate) signals: Vec<Signal>,
    pub(crate) guards: Vec<crd::Guard>,
    /// Asked only by a policy that decides memory.
    pub(crate) working_set_query: Option<String>,
    /// Asked only by a policy that makes changes.
    pub(crate) oom_kills_query: Option<String>,
    pub(crate) allow_restarts: bool,
    pub(crate) max_concurrent: usize,
    pub(crate) deadline: SignedDuration,
    pub(crate) max_retries: u32,
    pub(crate) memory_margin: f64,
    pub(crate) max_sample_age: SignedDuration,
    pub(crate) invalid_data_timeout: SignedDuration,
}

impl Policy {
    pub(crate) fn read(object: &PodResizePolicy) -> Result<Self, Invalid> {
        let spec = &object.spec;
        let window = duration("window", &spec.window)?;
        let scope = Scope {
            namespace: &object.namespace().unwrap_or_default(),
            policy: &object.name_any(),
            container: spec.container.as_deref(),
            window,
            max_sample_age: duration("maxSampleAge", &spec.max_sample_age)?,
        };
        let guard = |guard: &crd::Guard| {
            let query =
                scope.query(&guard.query).map_err(|cause| invalid(&format!("guards[{}]", guard.name), cause))?;
            Ok(crd::Guard { query, ..guard.clone() })
        };
        let decides_memory = spec.signals.iter().any(|signal| signal.resource == Resource::Memory);
        Ok(Self {
            selector: spec.selector.clone().try_into().map_err(|cause| invalid("selector", cause))?,
            mode: spec.mode,
            container: spec.container.clone(),
            cpu: spec.cpu.as_ref().map(|cpu| bounds(Resource::Cpu, cpu)).transpose()?,
            memory: spec.memory.as_ref().map(|memory| bounds(Resource::Memory, memory)).transpose()?,
            window,
            cooldown: duration("cooldown", &spec.cooldown)?.max(window),
            signals: spec.signals.iter().map(|spec| signal(spec, &scope)).collect::<Result<_, _>>()?,
            guards: spec.guards.iter().map(guard).collect::<Result<_, _>>()?,
            working_set_query: decides_memory.then(|| scope.builtin(Builtin::WorkingSet)),
            oom_kills_query: (spec.mode == Mode::Apply).then(|| scope.oom_kills_total()),
            allow_restarts: spec.allow_restarts,
            max_concurrent: spec.max_concurrent as usize,
            deadline: duration("deadline", &spec.deadline)?,
            max_retries: spec.max_retries,
            memory_margin: f64::from(spec.memory_margin_percent) / 100.0,
            max_sample_age: scope.max_sample_age,
            invalid_data_timeout: duration("invalidDataTimeout", &spec.invalid_data_timeout)?,
        })
    }

    pub(crate) fn bounds(&self, resource: Resource) -> Option<Bounds> {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }

    /// Meaningless for a pod that is not resizable.
    pub(crate) fn part_of(&self, pod: &SelectedPod) -> Part {
        Part::find(&pod.facts, self.container.as_deref()).unwrap_or(Part::Budget)
    }

    pub(crate) fn decides(&self, resource: Resource) -> bool {
        self.signals.iter().any(|signal| signal.resource == resource)
    }

    /// Every query of one evaluation, with repeats.
    pub(crate) fn queries(&self) -> impl Iterator<Item = &str> {
        let signals = self.signals.iter().map(|signal| &signal.query);
        let guards = self.guards.iter().map(|guard| &guard.query);
        signals.chain(guards).chain(&self.working_set_query).chain(&self.oom_kills_query).map(String::as_str)
    }
}

fn duration(field: &str, text: &crd::Duration) -> Result<SignedDuration, Invalid> {
    text.0.parse().map_err(|cause| invalid(field, cause))
}

fn bounds(resource: Resource, spec: &crd::Bounds) -> Result<Bounds, Invalid> {
    let read = |name: &str, text: &crd::Quantity| {
        let field = format!("{}.{name}", resource.as_str());
        match resource.parse(&text.to_string()) {
            Ok(0) => Err(invalid(&field, "must be above zero")),
            other => other.map_err(|cause| invalid(&field, cause)),
        }
    };
    let bounds = Bounds { min: read("min", &spec.min)?, max: read("max", &spec.max)?, step: read("step", &spec.step)? };
    if bounds.min > bounds.max { Err(invalid(resource.as_str(), "min must not be above max")) } else { Ok(bounds) }
}

fn signal(spec: &crd::Signal, scope: &Scope<'_>) -> Result<Signal, Invalid> {
    let field = format!("signals[{}]", spec.name);
    let query = match (&spec.query, spec.builtin) {
        (Some(query), None) => scope.query(query).map_err(|cause| invalid(&field, cause))?,
        (None, Some(builtin)) => scope.builtin(builtin),
        _ => return Err(invalid(&field, "set either query or builtin")),
    };
    Ok(Signal {
        name: spec.name.clone(),
        resource: spec.resource,
        query,
        per_request: matches!(spec.builtin, Some(Builtin::CpuUsage | Builtin::WorkingSet)),
        grow_above: spec.grow_above,
        shrink_below: spec.shrink_below,
    })
}
