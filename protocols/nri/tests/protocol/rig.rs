//! A plugin that records its calls, connected to a scripted runtime.

use std::{future::pending, time::Duration};

use numapod_nri::{
    Adjustment, Container, Error, Event, EventKind, Plugin, Pod, Resources,
    scripted::{Peer, Runtime, Script},
    serve,
};
use tokio::{sync::mpsc, task::JoinHandle, time::timeout};

#[derive(Debug, PartialEq)]
pub(crate) enum Seen {
    State(Vec<Pod>, Vec<Container>),
    Event(Box<Event>),
}

/// Never answers for a pod named `stall`. Refuses a pod named `refuse`, giving its namespace as the reason.
pub(crate) struct Recorder(pub(crate) mpsc::UnboundedSender<Seen>);

impl Plugin for Recorder {
    async fn synchronize(&self, pods: Vec<Pod>, containers: Vec<Container>) {
        if pods.iter().any(|pod| pod.name == "stall") {
            pending::<()>().await;
        }
        self.0.send(Seen::State(pods, containers)).unwrap();
    }

    async fn event(&self, event: Event, _: Duration) -> Result<Adjustment, String> {
        match event.pod.name.as_str() {
            "stall" => pending().await,
            "refuse" => Err(event.pod.namespace),
            _ => self
                .0
                .send(Seen::Event(Box::new(event)))
                .map(|()| Adjustment::default())
                .map_err(|error| error.to_string()),
        }
    }
}

pub(crate) struct Rig {
    pub(crate) peer: Peer,
    pub(crate) seen: mpsc::UnboundedReceiver<Seen>,
    pub(crate) served: JoinHandle<Error>,
}

impl Rig {
    pub(crate) async fn configured(script: Script) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("nri.sock");
        let runtime = Runtime::listen(&socket).unwrap();
        let (record, seen) = mpsc::unbounded_channel();
        let served = tokio::spawn(async move { serve(&socket, &Recorder(record)).await });
        Self { peer: runtime.accept_with(script).await.unwrap(), seen, served }
    }

    pub(crate) async fn synchronized(script: Script) -> Self {
        let mut rig = Self::configured(script).await;
        rig.peer.synchronize(&[], &[]).await.unwrap();
        assert_eq!(rig.seen.try_recv(), Ok(Seen::State(vec![], vec![])));
        rig
    }

    pub(crate) fn seen_event(&mut self) -> Event {
        match self.seen.try_recv() {
            Ok(Seen::Event(event)) => *event,
            other => panic!("expected an event, got {other:?}"),
        }
    }

    pub(crate) async fn assert_serves(&mut self) {
        let event = event(EventKind::StartContainer, "db");
        assert_eq!(self.peer.send(&event).await.unwrap(), Ok(()));
        assert_eq!(self.seen_event(), event);
    }
}

pub(crate) async fn ending(served: JoinHandle<Error>) -> Error {
    timeout(Duration::from_secs(120), served).await.unwrap().unwrap()
}

pub(crate) fn pod(name: &str) -> Pod {
    Pod { uid: format!("uid-{name}"), name: name.into(), namespace: "default".into(), ..Pod::default() }
}

pub(crate) fn container(pod: &Pod) -> Container {
    Container {
        id: format!("id-{}", pod.name),
        pod_uid: pod.uid.as_str().into(),
        name: "app".into(),
        running: true,
        has_devices: true,
        is_adjusted: false,
        cpu_shares: Some(2048),
        resources: Resources {
            cpu_shares: Some(2048),
            cpu_quota_us: Some(200_000),
            cpu_period_us: Some(100_000),
            memory_limit_bytes: Some(1 << 30),
            cpus: "2-3".into(),
            mems: "0".into(),
            hugepage_limits: vec![(2 << 20, 4 << 20), (1 << 30, 0)],
            oom_group: Some(true),
            swap_max_bytes: Some(Some(0)),
        },
    }
}

pub(crate) fn event(kind: EventKind, pod_name: &str) -> Event {
    let pod = Pod { annotations: [("numapod.io/primary".into(), "app".into())].into(), ..pod(pod_name) };
    Event { kind, container: (kind != EventKind::RunPodSandbox).then(|| container(&pod)), pod }
}

/// A length-delimited protobuf field. With [`number`], this spells messages by their field numbers, apart from the
/// crate's own definitions.
pub(crate) fn field(tag: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(tag << 3 | 2), &varint(content.as_ref().len() as u64), content.as_ref()].concat()
}

pub(crate) fn number(tag: u64, value: i64) -> Vec<u8> {
    [varint(tag << 3), varint(value.cast_unsigned())].concat()
}

fn varint(value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(value, &mut bytes);
    bytes
}

pub(crate) fn mux(id: u32, payload: &[u8]) -> Vec<u8> {
    [&id.to_be_bytes()[..], &u32::try_from(payload.len()).unwrap().to_be_bytes(), payload].concat()
}

pub(crate) fn ttrpc(call_id: u32, kind: u8, data: &[u8]) -> Vec<u8> {
    [&u32::try_from(data.len()).unwrap().to_be_bytes()[..], &call_id.to_be_bytes(), &[kind, 0], data].concat()
}
