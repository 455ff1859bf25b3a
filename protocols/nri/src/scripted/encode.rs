//! Writes plain data as the runtime would send it.

use prost::{Message, encoding};

use crate::{CPUS_VARIABLE, Container, Event, EventKind, Pod, Resources, wire};

const CREATED: i32 = 1;

/// How the events that have two forms are sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EventForm {
    /// Through NRI 0.11.
    #[default]
    StateChange,
    /// From NRI 0.12.
    OwnMethod,
}

/// The method and its payload.
pub(super) fn event(event: &Event, form: EventForm) -> (&'static str, Vec<u8>) {
    use EventKind::{CreateContainer, UpdateContainer};

    let pod = Some(sandbox(&event.pod).into());
    let container = event.container.as_ref().map(|it| container(it, &event.pod.uid).into());
    if form == EventForm::StateChange && !matches!(event.kind, CreateContainer | UpdateContainer) {
        return ("StateChange", wire::StateChange { event: event.kind as i32, pod, container }.encode_to_vec());
    }
    let new_resources = event.container.as_ref().filter(|_| event.kind == UpdateContainer).map(|container| {
        let cpu = wire::Cpu { shares: number(container.cpu_shares), ..wire::Cpu::default() };
        wire::Resources { memory: None, cpu: Some(cpu) }
    });
    (event.kind.as_str(), wire::EventRequest { pod, container, new_resources }.encode_to_vec())
}

pub(super) fn synchronize(pods: &[Pod], containers: &[Container], more: bool) -> Vec<u8> {
    let mut payload = wire::SynchronizeRequest { more }.encode_to_vec();
    for pod in pods {
        encoding::bytes::encode(wire::SynchronizeRequest::PODS, &sandbox(pod), &mut payload);
    }
    for it in containers {
        encoding::bytes::encode(wire::SynchronizeRequest::CONTAINERS, &container(it, &it.pod_uid), &mut payload);
    }
    payload
}

fn sandbox(pod: &Pod) -> Vec<u8> {
    let Pod { uid, name, namespace, annotations } = pod.clone();
    let sandbox = wire::Sandbox { id: sandbox_id(&uid), name, uid, namespace };
    [sandbox.encode_to_vec(), wire::SandboxAnnotations { annotations }.encode_to_vec()].concat()
}

fn container(container: &Container, pod_uid: &str) -> Vec<u8> {
    let devices = container.has_devices.then_some(wire::AtLeastOne {});
    let mut encoded = wire::Container {
        id: container.id.clone(),
        sandbox_id: sandbox_id(pod_uid),
        name: container.name.clone(),
        state: if container.running { wire::Container::RUNNING } else { CREATED },
        hooks: Default::default(),
        linux: Some(wire::LinuxContainer { devices, resources: resources(&container.resources).into() }),
        cdi_devices: None,
    }
    .encode_to_vec();
    if container.is_adjusted {
        encoding::string::encode(wire::Container::ENV, &format!("{CPUS_VARIABLE}="), &mut encoded);
    }
    encoded
}

fn resources(resources: &Resources) -> Vec<u8> {
    let cpu = wire::Cpu {
        shares: number(resources.cpu_shares),
        quota: number(resources.cpu_quota_us),
        period: number(resources.cpu_period_us),
        cpus: resources.cpus.clone(),
        mems: resources.mems.clone(),
    };
    let memory = wire::Memory { limit: number(resources.memory_limit_bytes), swap: None };
    let mut encoded = wire::Resources { memory: Some(memory), cpu: Some(cpu) }.encode_to_vec();
    for &(page_bytes, bytes) in &resources.hugepage_limits {
        let limit = wire::HugepageLimit { page_size: format!("{}KB", page_bytes >> 10), bytes };
        encoding::message::encode(wire::Resources::HUGEPAGE_LIMITS, &limit, &mut encoded);
    }
    let oom_group = resources.oom_group.map(|is_on| u8::from(is_on).to_string());
    let swap = resources.swap_max_bytes.map(|limit| limit.map_or_else(|| "max".into(), |bytes| bytes.to_string()));
    for (file, text) in [("memory.oom.group", oom_group), ("memory.swap.max", swap)] {
        let Some(text) = text else { continue };
        let entry = wire::UnifiedEntry { file: file.into(), text };
        encoding::message::encode(wire::Resources::UNIFIED, &entry, &mut encoded);
    }
    encoded
}

fn number(value: Option<u64>) -> Option<wire::Number> {
    value.map(|value| wire::Number { value: value.cast_signed() })
}

fn sandbox_id(pod_uid: &str) -> String {
    format!("sandbox-{pod_uid}")
}
