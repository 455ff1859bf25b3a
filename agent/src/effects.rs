//! Carries out the node's slow effects, away from its owner. Each queue is bounded, and drops what does not fit: the
//! node asks again for whatever matters.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use numapod_cgroupv2::{CgroupId, Tree};
use numapod_node::{Effect, Event};
use tokio::sync::{Notify, mpsc};

use crate::inbox::{Inbox, Message};
use crate::pod_api::PodApi;
use crate::sources::dra;

const QUEUE: usize = 1024;
const RECLAIM_QUEUE: usize = 8;
/// At most 20 requests a second from each of the two queues.
const SPACING: Duration = Duration::from_millis(50);
/// By then the node has asked again, with what is true now.
const LIFETIME: Duration = Duration::from_secs(10);

pub(crate) struct Effects {
    /// Calls to the API server that the node repeats until they show, and those that it asks for once.
    repeated: mpsc::Sender<(Effect, Instant)>,
    single: mpsc::Sender<(Effect, Instant)>,
    reclaims: SyncSender<(Tree, CgroupId, u64)>,
    refresh_pod_resources: Arc<Notify>,
}

impl Effects {
    /// Its workers end when it is dropped.
    pub(crate) fn spawn(api: PodApi, inbox: &Inbox, refresh_pod_resources: Arc<Notify>) -> std::io::Result<Self> {
        let worker = || {
            let (sender, receiver) = mpsc::channel(QUEUE);
            tokio::spawn(call_api(receiver, api.clone(), inbox.clone()));
            sender
        };
        let (reclaims, requests) = sync_channel(RECLAIM_QUEUE);
        std::thread::Builder::new().name("reclaim".into()).spawn(move || requests.into_iter().for_each(reclaim))?;
        Ok(Self { repeated: worker(), single: worker(), reclaims, refresh_pod_resources })
    }

    pub(crate) fn start(&self, effect: Effect, tree: Option<&Tree>) {
        if let Effect::Announce { pod, reason, message, .. } = &effect {
            tracing::info!(pod = format!("{}/{}", pod.namespace, pod.name), reason, detail = message);
        }
        let is_queued = match effect {
            Effect::RefreshPodResources => return self.refresh_pod_resources.notify_one(),
            // The owner makes these reads itself.
            Effect::Probe(_) => return,
            Effect::Reclaim { cgroup, bytes } => {
                tree.is_some_and(|tree| self.reclaims.try_send((tree.clone(), cgroup, bytes)).is_ok())
            }
            Effect::SetCondition { .. } | Effect::ConfirmSpec { .. } | Effect::ReadClaim { .. } => {
                self.repeated.try_send((effect, Instant::now())).is_ok()
            }
            Effect::Announce { .. } | Effect::FindPreemptor(_) => {
                self.single.try_send((effect, Instant::now())).is_ok()
            }
        };
        if !is_queued {
            tracing::debug!("a queue is full, so an effect was dropped");
        }
    }
}

async fn call_api(mut effects: mpsc::Receiver<(Effect, Instant)>, api: PodApi, inbox: Inbox) {
    while let Some((effect, queued)) = effects.recv().await {
        let result = match effect {
            Effect::SetCondition { pod, condition, transition } if queued.elapsed() < LIFETIME => {
                api.set_condition(&pod, condition, transition).await
            }
            Effect::Announce { pod, severity, reason, message } => api.announce(&pod, severity, reason, message).await,
            Effect::ConfirmSpec { pod, key, asked } if queued.elapsed() < LIFETIME => {
                let found = api.generation(&pod).await;
                if let Ok(Some(generation)) = found {
                    let _stopping = inbox.send(Message::Event(Event::Generation { pod: key, generation, asked })).await;
                }
                found.map(drop)
            }
            Effect::ReadClaim { pod, key, claim } if queued.elapsed() < LIFETIME => {
                if let Some(devices) = dra::read_claim(api.client.clone(), pod.namespace, claim.clone()).await {
                    let _stopping = inbox.send(Message::Event(Event::ResourceClaim { pod: key, claim, devices })).await;
                }
                Ok(())
            }
            Effect::FindPreemptor(pod) => {
                let found = api.find_preemptor(&pod, queued).await;
                let preemptor = found.as_ref().ok().cloned().flatten();
                let _stopping = inbox.send(Message::Event(Event::Preemptor(preemptor))).await;
                found.map(drop)
            }
            _ => continue,
        };
        if let Err(error) = result {
            tracing::warn!("{error}");
        }
        tokio::time::sleep(SPACING).await;
    }
}

fn reclaim((tree, cgroup, bytes): (Tree, CgroupId, u64)) {
    match tree.reclaim(&cgroup, bytes) {
        Ok(whole) => tracing::info!(%cgroup, bytes, whole, "reclaimed cache"),
        Err(error) => tracing::warn!(%cgroup, "cannot reclaim: {error}"),
    }
}
