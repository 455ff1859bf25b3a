//! Reads the runtime's requests into plain data, with no I/O and in bounded memory.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use prost::Message;

use crate::wire::{self, positive};
use crate::{CPUS_VARIABLE, Container, Event, EventKind, Pod, Resources, resources};

/// For one pod, as encoded. The API server allows 256 KiB of keys and values.
const MAX_ANNOTATION_BYTES: usize = 1 << 20;
/// What is kept of a synchronization. A pod or container takes at most some 500 bytes, so this is room for 60,000.
const MAX_STATE_BYTES: usize = 32 << 20;

/// A request that cannot be served. The connection can go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Malformed(#[from] prost::DecodeError),
    #[error("the event names no {0}")]
    Missing(&'static str),
    #[error("{what} over the limit of {limit} bytes")]
    TooLarge { what: &'static str, limit: usize },
}

/// A request to the plugin.
#[derive(Debug)]
pub struct Call {
    pub method: Method,
    /// How long the runtime will still wait, if it says.
    pub time_left: Option<Duration>,
}

#[derive(Debug)]
pub enum Method {
    Configure {
        runtime_name: String,
        runtime_version: String,
        request_timeout: Option<Duration>,
    },
    /// One part of the runtime's state, for [`State::add`].
    Synchronize {
        part: Bytes,
        more: bool,
    },
    Event(Box<Event>),
    /// A StateChange for an event that was not asked for.
    OtherEvent,
    Shutdown,
    Unimplemented,
}

impl Call {
    /// Reads the data of a request frame.
    pub fn decode(data: Bytes) -> Result<Self, CallError> {
        let wire::Request { service, method, payload, time_left_ns } = wire::Request::decode(data)?;
        let method =
            if service == wire::PLUGIN_SERVICE { Method::decode(&method, payload)? } else { Method::Unimplemented };
        Ok(Self { method, time_left: positive(time_left_ns).map(Duration::from_nanos) })
    }
}

impl Method {
    fn decode(name: &str, payload: Bytes) -> Result<Self, CallError> {
        Ok(match name {
            "Configure" => {
                let request = wire::ConfigureRequest::decode(payload)?;
                Self::Configure {
                    runtime_name: request.runtime_name,
                    runtime_version: request.runtime_version,
                    request_timeout: positive(request.request_timeout_ms).map(Duration::from_millis),
                }
            }
            "Synchronize" => {
                Self::Synchronize { more: wire::SynchronizeRequest::decode(payload.clone())?.more, part: payload }
            }
            "Shutdown" => Self::Shutdown,
            // Through NRI 0.11 most events come this way. Later they have a method each.
            "StateChange" => {
                let wire::StateChange { event, pod, container } = wire::StateChange::decode(payload)?;
                match EventKind::ALL.into_iter().find(|kind| *kind as i32 == event) {
                    Some(kind) => Self::event(kind, wire::EventRequest { pod, container, new_resources: None })?,
                    None => Self::OtherEvent,
                }
            }
            _ => match EventKind::ALL.into_iter().find(|kind| kind.as_str() == name) {
                Some(kind) => Self::event(kind, wire::EventRequest::decode(payload)?)?,
                None => Self::Unimplemented,
            },
        })
    }

    fn event(kind: EventKind, request: wire::EventRequest) -> Result<Self, CallError> {
        let sandbox = request.pod.ok_or(CallError::Missing("pod"))?;
        let pod = Pod { annotations: annotations(&sandbox)?, ..pod(wire::Sandbox::decode(sandbox)?).1 };
        let container = if kind == EventKind::RunPodSandbox {
            None
        } else {
            let (_, mut container) = container(request.container.ok_or(CallError::Missing("container"))?)?;
            container.pod_uid = pod.uid.as_str().into();
            if kind == EventKind::UpdateContainer {
                container.cpu_shares = cpu_shares(request.new_resources);
            }
            Some(container)
        };
        Ok(Self::Event(Box::new(Event { kind, pod, container })))
    }
}

/// The runtime's pods and containers, gathered from the parts of a synchronization.
#[derive(Debug, Default)]
pub struct State {
    /// Each with its sandbox's id.
    pods: Vec<(String, Pod)>,
    containers: Vec<(String, Container)>,
    bytes: usize,
}

impl State {
    pub fn add(&mut self, part: &Bytes) -> Result<(), CallError> {
        for sandbox in wire::occurrences(part.clone(), wire::SynchronizeRequest::PODS) {
            let (sandbox_id, pod) = pod(wire::Sandbox::decode(sandbox?)?);
            self.count::<Pod>(&[&sandbox_id, &pod.uid, &pod.name, &pod.namespace])?;
            self.pods.push((sandbox_id, pod));
        }
        for encoded in wire::occurrences(part.clone(), wire::SynchronizeRequest::CONTAINERS) {
            let (sandbox_id, container) = container(encoded?)?;
            let Resources { cpus, mems, hugepage_limits, .. } = &container.resources;
            self.bytes += size_of_val(hugepage_limits.as_slice());
            self.count::<Container>(&[&sandbox_id, &container.id, &container.name, cpus, mems])?;
            self.containers.push((sandbox_id, container));
        }
        Ok(())
    }

    fn count<T>(&mut self, texts: &[&str]) -> Result<(), CallError> {
        self.bytes += size_of::<(String, T)>() + texts.iter().map(|text| text.len()).sum::<usize>();
        if self.bytes > MAX_STATE_BYTES {
            return Err(CallError::TooLarge { what: "the runtime's state is", limit: MAX_STATE_BYTES });
        }
        Ok(())
    }

    /// Each pod once and by UID, though it may have stopped sandboxes too. Containers of no known pod are left out.
    pub fn finish(self) -> (Vec<Pod>, Vec<Container>) {
        let mut uids = HashMap::<String, Arc<str>>::new();
        let mut pods = Vec::with_capacity(self.pods.len());
        for (sandbox_id, pod) in self.pods {
            uids.insert(sandbox_id, pod.uid.as_str().into());
            pods.push(pod);
        }
        pods.sort_by(|a, b| a.uid.cmp(&b.uid));
        pods.dedup_by(|a, b| a.uid == b.uid);
        let with_uid =
            |(sandbox_id, container)| Some(Container { pod_uid: uids.get(&sandbox_id)?.clone(), ..container });
        (pods, self.containers.into_iter().filter_map(with_uid).collect())
    }
}

/// The sandbox's id, and the pod without its annotations.
fn pod(sandbox: wire::Sandbox) -> (String, Pod) {
    let wire::Sandbox { id, name, uid, namespace } = sandbox;
    (id, Pod { uid, name, namespace, annotations: BTreeMap::new() })
}

fn annotations(sandbox: &Bytes) -> Result<BTreeMap<String, String>, CallError> {
    let entries = wire::occurrences(sandbox.clone(), wire::SandboxAnnotations::FIELD);
    if entries.map(|entry| entry.map(|entry| entry.len())).sum::<Result<usize, _>>()? > MAX_ANNOTATION_BYTES {
        return Err(CallError::TooLarge { what: "the pod's annotations are", limit: MAX_ANNOTATION_BYTES });
    }
    Ok(wire::SandboxAnnotations::decode(sandbox.clone())?.annotations)
}

/// The sandbox's id, and the container without its pod's UID.
fn container(encoded: Bytes) -> Result<(String, Container), CallError> {
    let message = wire::Container::decode(encoded.clone())?;
    let linux = message.linux.unwrap_or_default();
    let resources = resources::read(&linux.resources)?;
    let container = Container {
        id: message.id,
        pod_uid: Arc::default(),
        name: message.name,
        running: matches!(message.state, wire::Container::RUNNING | wire::Container::PAUSED),
        // A hook can grant devices that the spec does not list, as NVIDIA's does for those that a variable names.
        has_devices: linux.devices.is_some()
            || message.cdi_devices.is_some()
            || !message.hooks.is_empty()
            || has_variable(encoded.clone(), |name| name.ends_with(b"_VISIBLE_DEVICES"))?,
        is_adjusted: has_variable(encoded, |name| name == CPUS_VARIABLE.as_bytes())?,
        cpu_shares: resources.cpu_shares,
        resources,
    };
    Ok((message.sandbox_id, container))
}

fn has_variable(container: Bytes, is_it: fn(&[u8]) -> bool) -> Result<bool, CallError> {
    for variable in wire::occurrences(container, wire::Container::ENV) {
        if variable?.split(|&byte| byte == b'=').next().is_some_and(is_it) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn cpu_shares(resources: Option<wire::Resources>) -> Option<u64> {
    positive(resources?.cpu?.shares?.value)
}
