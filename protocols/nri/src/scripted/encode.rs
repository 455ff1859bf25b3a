//! Writes plain data as the runtime would send it.

use prost::{Message, encoding};

use super::EventForm;
use crate::{Container, Event, EventKind, Pod, wire};

const CREATED: i32 = 1;

/// The method and its payload.
pub(super) fn event(event: &Event, form: EventForm) -> (&'static str, Vec<u8>) {
    use EventKind::{CreateContainer, UpdateContainer};

    let pod = Some(sandbox(&event.pod).into());
    let mut container = event.container.as_ref().map(|it| container(it, &event.pod.uid));
    if form == EventForm::StateChange && !matches!(event.kind, CreateContainer | UpdateContainer) {
        return ("StateChange", wire::StateChange { event: event.kind as i32, pod, container }.encode_to_vec());
    }
    let linux = container.as_mut().and_then(|container| container.linux.as_mut());
    let new_resources = linux.filter(|_| event.kind == UpdateContainer).and_then(|linux| linux.resources.take());
    (event.kind.as_str(), wire::EventRequest { pod, container, new_resources }.encode_to_vec())
}

pub(super) fn synchronize(pods: &[Pod], containers: &[Container], more: bool) -> Vec<u8> {
    let mut payload = wire::SynchronizeRequest { more }.encode_to_vec();
    for pod in pods {
        encoding::bytes::encode(wire::SynchronizeRequest::PODS, &sandbox(pod), &mut payload);
    }
    for it in containers {
        encoding::message::encode(wire::SynchronizeRequest::CONTAINERS, &container(it, &it.pod_uid), &mut payload);
    }
    payload
}

fn sandbox(pod: &Pod) -> Vec<u8> {
    let Pod { uid, name, namespace, annotations } = pod.clone();
    let sandbox = wire::Sandbox { id: sandbox_id(&uid), name, uid, namespace };
    [sandbox.encode_to_vec(), wire::SandboxAnnotations { annotations }.encode_to_vec()].concat()
}

fn container(container: &Container, pod_uid: &str) -> wire::Container {
    let shares = container.cpu_shares.map(|shares| wire::Number { value: shares.cast_signed() });
    let resources = wire::Resources { cpu: Some(wire::Cpu { shares }) };
    let devices = container.has_devices.then_some(wire::AtLeastOne {});
    wire::Container {
        id: container.id.clone(),
        sandbox_id: sandbox_id(pod_uid),
        name: container.name.clone(),
        state: if container.running { wire::Container::RUNNING } else { CREATED },
        linux: Some(wire::LinuxContainer { devices, resources: Some(resources) }),
        cdi_devices: None,
    }
}

fn sandbox_id(pod_uid: &str) -> String {
    format!("sandbox-{pod_uid}")
}
