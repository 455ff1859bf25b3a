//! Feeds the ledger with every `NodePlacement`, and with this scheduler's pods.

use std::collections::HashSet;
use std::pin::pin;

use futures::StreamExt;
use jiff::Timestamp;
use kube::Api;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Error, Event, watcher};
use numapod_fleet::{HOW_TO_TURN_ON, NodePlacement, Reader};

use crate::context::Context;
use crate::seen_pod::SeenPod;

/// A page is parsed on the thread that also answers the scheduler.
const PAGE_SIZE: u32 = 100;

pub(crate) async fn follow_nodes(context: &Context) {
    let api = Api::<NodePlacement>::all(context.client.clone());
    let mut events = pin!(watcher(api, Config::default().page_size(PAGE_SIZE)).default_backoff());
    let (mut reader, mut listed, mut last_error) = (Reader::default(), HashSet::new(), String::new());
    let mut apply = |object: &NodePlacement| {
        let node = object.read().and_then(|status| reader.node(status, |_| false));
        if let Err(malformed) = &node {
            tracing::warn!(node = object.node_name(), "{malformed}");
        }
        context.ledger().set_node(object.node_name(), Some(node), Timestamp::now());
    };
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => {
                apply(&object);
                listed.insert(object.node_name().to_owned());
            }
            Ok(Event::InitDone) => context.ledger().nodes_listed(&std::mem::take(&mut listed), Timestamp::now()),
            Ok(Event::Apply(object)) => apply(&object),
            Ok(Event::Delete(object)) => context.ledger().set_node(object.node_name(), None, Timestamp::now()),
            // Pods that are not required can be scheduled without.
            Err(Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                context.ledger().nodes_listed(&HashSet::new(), Timestamp::now());
                warn_once(&mut last_error, format!("the cluster has no NodePlacements: {HOW_TO_TURN_ON}"));
            }
            Err(error) => warn_once(&mut last_error, format!("cannot watch NodePlacements: {error}")),
        }
    }
}

pub(crate) async fn follow_pods(context: &Context, scheduler_name: &str) {
    let selector = format!("spec.schedulerName={scheduler_name},status.phase!=Succeeded,status.phase!=Failed");
    let config = Config::default().fields(&selector).page_size(PAGE_SIZE);
    let mut events = pin!(watcher(Api::<SeenPod>::all(context.client.clone()), config).default_backoff());
    let (mut listed, mut last_error) = (HashSet::new(), String::new());
    while let Some(event) = events.next().await {
        let (mut ledger, now) = (context.ledger(), Timestamp::now());
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(pod)) => {
                listed.insert(pod.facts.uid.clone());
                ledger.set_pod(pod, now);
            }
            Ok(Event::InitDone) => ledger.pods_listed(&std::mem::take(&mut listed), now),
            Ok(Event::Apply(pod)) => ledger.set_pod(pod, now),
            Ok(Event::Delete(pod)) => ledger.remove_pod(&pod.facts.uid, now),
            Err(error) => warn_once(&mut last_error, format!("cannot watch pods: {error}")),
        }
    }
}

/// So that an outage gives one line.
fn warn_once(last: &mut String, problem: String) {
    if *last != problem {
        tracing::warn!("{problem}");
        *last = problem;
    }
}
