//! The containers and the desired size.

use k8s_openapi::api::core::v1::{Container, EnvVar, PodSpec};

use super::lists;
use crate::{CONDITION, ContainerFacts, ContainerKind, Error, PodFacts, Resource, Size};

pub(super) fn read(facts: &mut PodFacts, spec: &PodSpec) -> Result<(), Error> {
    let init = spec.init_containers.as_deref().unwrap_or_default();
    let ephemeral = spec.ephemeral_containers.as_deref().unwrap_or_default();
    let count = init.len() + spec.containers.len() + ephemeral.len();
    facts.containers.reserve_exact(count);
    facts.desired.containers.reserve_exact(count);

    for (index, container) in init.iter().enumerate() {
        let restarts = container.restart_policy.as_deref() == Some("Always");
        add(facts, container, if restarts { ContainerKind::Sidecar } else { ContainerKind::Init }, index)?;
    }
    for (index, container) in spec.containers.iter().enumerate() {
        add(facts, container, ContainerKind::App, index)?;
    }
    for container in ephemeral {
        facts.containers.push(ContainerFacts {
            name: container.name.clone(),
            kind: ContainerKind::Ephemeral,
            has_device_sign: has_device_variable(container.env.as_deref()),
            ..ContainerFacts::default()
        });
        facts.desired.containers.push(Size::default());
    }

    let pod_level = lists::size(spec.resources.as_ref(), &"spec.resources")?;
    facts.desired.pod = (pod_level != Size::default()).then_some(pod_level);
    facts.overhead = lists::requests(spec.overhead.as_ref(), &"spec.overhead")?;
    facts.priority = spec.priority.unwrap_or(0);
    facts.runtime_class.clone_from(&spec.runtime_class_name);
    facts.gates_on_placed = spec.readiness_gates.iter().flatten().any(|gate| gate.condition_type == CONDITION);
    facts.wants_devices |= spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty());
    Ok(())
}

/// The list of the spec in which a container of this kind stands.
pub(super) fn list_of(kind: ContainerKind) -> &'static str {
    match kind {
        ContainerKind::App => "spec.containers",
        ContainerKind::Sidecar | ContainerKind::Init => "spec.initContainers",
        ContainerKind::Ephemeral => "spec.ephemeralContainers",
    }
}

fn add(facts: &mut PodFacts, container: &Container, kind: ContainerKind, index: usize) -> Result<(), Error> {
    let resources = container.resources.as_ref();
    facts.desired.containers.push(lists::size(resources, &format_args!("{}[{index}].resources", list_of(kind)))?);
    let extended_resources = resources.map(lists::extended_resources).unwrap_or_default();
    let has_extended_resource = !extended_resources.is_empty();
    let has_claim = resources.and_then(|resources| resources.claims.as_ref()).is_some_and(|claims| !claims.is_empty());
    facts.wants_devices |= has_extended_resource;
    let restarts_on = |resource: Resource| {
        let mut policies = container.resize_policy.iter().flatten();
        policies.any(|policy| policy.resource_name == resource.as_str() && policy.restart_policy == "RestartContainer")
    };
    facts.containers.push(ContainerFacts {
        name: container.name.clone(),
        kind,
        restarts_on_cpu_resize: restarts_on(Resource::Cpu),
        restarts_on_memory_resize: restarts_on(Resource::Memory),
        has_device_sign: has_extended_resource || has_claim || has_device_variable(container.env.as_deref()),
        extended_resources,
        ..ContainerFacts::default()
    });
    Ok(())
}

/// Such a variable alone is enough for NVIDIA's and AMD's runtimes to grant a GPU.
fn has_device_variable(env: Option<&[EnvVar]>) -> bool {
    env.unwrap_or_default().iter().any(|variable| variable.name.ends_with("_VISIBLE_DEVICES"))
}
