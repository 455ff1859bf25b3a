//! Objects to steps: which pods arrive, change or leave, under which names, in order.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::rc::Rc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::PodSpec;
use numapod_podspec::{Error, Intent, PodFacts, Rules};

use crate::input::Input;
use crate::object::{Contents, Object};
use crate::place::Fault;
use crate::unplanned;

/// Over all steps, so that a small file cannot ask for unbounded work.
const MAX_CONTAINERS: usize = 100_000;
/// The API server's limit.
const MAX_NAME_BYTES: usize = 253;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

impl PodName {
    /// The name of a DaemonSet's one pod, for its pod on this node.
    pub fn for_node(&self, node: &str) -> Self {
        Self {
            namespace: self.namespace.clone(),
            name: format!("{}{node}", self.name.strip_suffix('0').unwrap_or(&self.name)),
        }
    }

    fn with_suffix(&self, suffix: impl fmt::Display) -> Self {
        Self { namespace: self.namespace.clone(), name: format!("{}-{suffix}", self.name) }
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What a pod asks for. Replicas share one.
pub struct Spec {
    pub facts: PodFacts,
    pub intent: Intent,
    pub pod: PodSpec,
    /// It stands for one pod on each node.
    pub is_daemon: bool,
}

pub enum Action {
    /// An arrival, or a resize if the pod is on the node.
    Apply(Rc<Spec>),
    Leave,
    /// A DaemonSet is deleted.
    LeaveEveryNode,
}

#[derive(Default)]
pub struct Script {
    pub steps: Vec<(PodName, Action)>,
    pub warnings: Vec<String>,
    /// For each workload name, the kind that had it first. Others add their kind to their pods' names.
    first_kinds: HashMap<PodName, String>,
    /// How many pods each workload has now.
    replicas: HashMap<PodName, u32>,
    generated_names: usize,
    containers: usize,
}

impl Script {
    /// Reads and checks every file. An error names the file, the line and the field. `namespace` is for objects that name none.
    pub fn read(inputs: &[Input], rules: &Rules, namespace: &str) -> Result<Self> {
        let Contents { mut objects, mut unplanned, empty_files, .. } = Contents::read(inputs)?;
        let is_empty = |file: &str| format!("{file}: is empty, or has only comments");
        ensure!(empty_files.len() < inputs.len(), is_empty(&empty_files.join(", ")));
        let namespaces = objects.iter_mut().map(|object| &mut object.pod.metadata.namespace);
        for own in namespaces.chain(unplanned.iter_mut().map(|object| &mut object.namespace)) {
            *own = own.take().filter(|own| !own.is_empty()).or_else(|| Some(namespace.into()));
        }
        // A dump of a namespace holds a Deployment, its ReplicaSet and its Pods. Only the last are to run.
        let owners: HashSet<(&str, &str, &str)> = objects
            .iter()
            .flat_map(|object| {
                let references = object.pod.metadata.owner_references.iter().flatten();
                references.map(|owner| (owner.kind.as_str(), namespace_of(object), owner.name.as_str()))
            })
            .collect();
        let mut script = Self { warnings: empty_files.into_iter().map(is_empty).collect(), ..Self::default() };
        for object in &unplanned {
            if !owners.contains(&(&object.kind, object.namespace.as_deref().unwrap_or_default(), &object.name)) {
                script.warnings.push(object.warning.clone());
            }
        }
        for object in &objects {
            let (file, kind) = (&object.place.input.name, &object.kind);
            let name = object.pod.metadata.name.as_deref().unwrap_or_default();
            if object.replicas.is_some() && owners.contains(&(kind, namespace_of(object), name)) {
                continue;
            }
            match script.name_of(object).and_then(|pod| Ok((read_spec(object, &pod, rules)?, pod))) {
                Ok((spec, pod)) => {
                    script.warnings.extend(object.assumption.map(|what| format!("{file}: {kind} {name:?}: {what}")));
                    script.add(object, pod, spec)?;
                }
                // An operator may fill in what its template lacks.
                Err(fault) if object.is_custom => script.warnings.push(unplanned::warning(file, kind, name, fault)),
                Err(fault) => return Err(fault.into()),
            }
        }
        Ok(script)
    }

    fn add(&mut self, object: &Object<'_>, mut name: PodName, spec: Option<Rc<Spec>>) -> Result<()> {
        if let Some(spec) = &spec {
            self.warnings.extend(spec.intent.warnings.iter().map(|warning| format!("{name}: {warning}")));
            self.containers += spec.facts.containers.len() * object.replicas.unwrap_or(1) as usize;
            if self.containers > MAX_CONTAINERS {
                return Err(object
                    .place
                    .fault(format!("the plan is past the limit of {MAX_CONTAINERS} containers"))
                    .into());
            }
        }
        let action = || spec.clone().map_or(Action::Leave, Action::Apply);

        let Some(replicas) = object.replicas else {
            self.steps.push((name, action()));
            return Ok(());
        };
        if *self.first_kinds.entry(name.clone()).or_insert_with(|| object.kind.clone()) != object.kind {
            name = name.with_suffix(object.kind.to_lowercase());
        }
        let replicas = if spec.is_some() { replicas } else { 0 };
        let before = self.replicas.insert(name.clone(), replicas).unwrap_or(0);
        let leave = || if object.kind == "DaemonSet" { Action::LeaveEveryNode } else { Action::Leave };
        self.steps.extend((replicas..before).rev().map(|index| (name.with_suffix(index), leave())));
        self.steps.extend((0..replicas).map(|index| (name.with_suffix(index), action())));
        Ok(())
    }

    fn name_of<'a>(&mut self, object: &Object<'a>) -> Result<PodName, Fault<'a>> {
        let metadata = &object.pod.metadata;
        let name = match (metadata.name.as_deref().unwrap_or_default(), &metadata.generate_name) {
            ("", Some(prefix)) => {
                self.generated_names += 1;
                format!("{prefix}{:05}", self.generated_names)
            }
            ("", None) => return Err(object.place.join("metadata.name").fault("is missing")),
            (name, _) => name.to_owned(),
        };
        let namespace = namespace_of(object).to_owned();
        for (field, text) in [("metadata.name", &name), ("metadata.namespace", &namespace)] {
            if text.len() > MAX_NAME_BYTES || text.contains('/') {
                let rule = format!("must have at most {MAX_NAME_BYTES} characters, and no slash");
                return Err(object.place.join(field).fault(rule));
            }
        }
        Ok(PodName { namespace, name })
    }
}

fn namespace_of<'a>(object: &'a Object<'_>) -> &'a str {
    object.pod.metadata.namespace.as_deref().unwrap_or_default()
}

fn is_leaving(object: &Object<'_>) -> bool {
    let phase = object.pod.status.as_ref().and_then(|status| status.phase.as_deref());
    object.pod.metadata.deletion_timestamp.is_some() || matches!(phase, Some("Succeeded" | "Failed"))
}

/// `None` for an object that leaves.
fn read_spec<'a>(object: &Object<'a>, name: &PodName, rules: &Rules) -> Result<Option<Rc<Spec>>, Fault<'a>> {
    if is_leaving(object) {
        return Ok(None);
    }
    let mut pod = object.pod.clone();
    pod.metadata.namespace = Some(name.namespace.clone());
    pod.metadata.name = Some(name.name.clone());
    // A plan is for the size that the manifest asks for, whatever the cluster that it came from has done so far.
    pod.status = None;
    let facts = PodFacts::from_manifest(&pod).map_err(|error| match error {
        Error::Quantity { field, text, cause } => object.pod_place.join(&field).fault(format!("{text} {cause}")),
        Error::Invalid { field, problem } => object.pod_place.join(&field).fault(problem),
    })?;
    let (intent, is_daemon) = (facts.intent(&facts.desired, rules), object.kind == "DaemonSet");
    Ok(Some(Rc::new(Spec { facts, intent, pod: pod.spec.unwrap_or_default(), is_daemon })))
}
