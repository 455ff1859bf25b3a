//! A watched copy of some objects, each cut down to what the controller needs of it.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::core::Status;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// Whole objects are held only a page at a time, and pages decide the controller's peak memory.
const PAGE_SIZE: u32 = 100;
const RETRY_WHEN_FORBIDDEN: Duration = Duration::from_secs(5);

/// By namespace and name.
type Objects<T> = BTreeMap<(String, String), Arc<T>>;

/// `None` until the first list is complete or has failed.
type Listed<T> = Option<Result<Objects<T>, String>>;

/// Watches until it is dropped.
pub(crate) struct Mirror<T> {
    objects: watch::Receiver<Listed<T>>,
    task: JoinHandle<()>,
}

impl<T: Send + Sync + 'static> Mirror<T> {
    /// Objects for which `keep` gives `None` are left out. A resource that the cluster lacks has no objects.
    pub(crate) fn watch<K>(api: Api<K>, config: watcher::Config, keep: fn(K) -> Option<T>) -> Self
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (sender, objects) = watch::channel(None);
        let task = tokio::spawn(async move {
            loop {
                follow(api.clone(), config.clone(), keep, &sender).await;
                tokio::time::sleep(RETRY_WHEN_FORBIDDEN).await;
            }
        });
        Self { objects, task }
    }

    /// Waits until the first list has either come or failed.
    pub(crate) async fn answered(&self) {
        // The sender lives as long as `self`.
        self.objects.clone().wait_for(Option::is_some).await.ok();
    }

    /// Fails with the cause, while the objects are unknown.
    pub(crate) fn check(&self) -> Result<(), String> {
        self.read(|_| ())
    }

    /// One object of a cluster-wide resource.
    pub(crate) fn get(&self, name: &str) -> Option<Arc<T>> {
        self.read(|objects| objects.get(&(String::new(), name.to_owned())).cloned()).ok()?
    }

    /// By name.
    pub(crate) fn in_namespace(&self, namespace: &str) -> Result<Vec<Arc<T>>, String> {
        self.read(|objects| {
            let from_first = objects.range((namespace.to_owned(), String::new())..);
            from_first.take_while(|((found, _), _)| found == namespace).map(|(_, object)| object.clone()).collect()
        })
    }

    fn read<R>(&self, read: impl FnOnce(&Objects<T>) -> R) -> Result<R, String> {
        match &*self.objects.borrow() {
            Some(listed) => listed.as_ref().map(read).map_err(String::clone),
            None => Err("the API server has not answered a list yet".into()),
        }
    }
}

/// Returns when it is forbidden. A watch resumes after any other failure, so the objects are then kept.
async fn follow<K, T>(api: Api<K>, config: watcher::Config, keep: fn(K) -> Option<T>, sender: &watch::Sender<Listed<T>>)
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let url = api.resource_url().to_owned();
    let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
    let set = |objects: &mut Objects<T>, key, kept: Option<T>| match kept {
        Some(kept) => drop(objects.insert(key, Arc::new(kept))),
        None => drop(objects.remove(&key)),
    };
    let update = |key, kept| {
        sender.send_modify(|listed| {
            if let Some(Ok(objects)) = listed {
                set(objects, key, kept);
            }
        });
    };
    let mut events = watcher::watcher(api, config.page_size(PAGE_SIZE)).default_backoff().boxed();
    let mut listed = Objects::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => set(&mut listed, key(&object), keep(object)),
            Ok(Event::InitDone) => drop(sender.send_replace(Some(Ok(std::mem::take(&mut listed))))),
            Ok(Event::Apply(object)) => update(key(&object), keep(object)),
            Ok(Event::Delete(object)) => update(key(&object), None),
            Err(error) => {
                let refusal = refusal(&error);
                let code = refusal.map(|status| status.code);
                if code == Some(404) {
                    sender.send_replace(Some(Ok(Objects::new())));
                    continue;
                }
                tracing::warn!(url, %error, "the watch failed, and will be tried again");
                if code == Some(403) || !matches!(*sender.borrow(), Some(Ok(_))) {
                    let cause = refusal.map_or_else(|| error.to_string(), |status| status.message.clone());
                    sender.send_replace(Some(Err(format!("cannot watch {url}: {cause}"))));
                }
                if code == Some(403) {
                    return;
                }
            }
        }
    }
}

fn refusal(error: &watcher::Error) -> Option<&Status> {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchError(status) => Some(status),
        _ => None,
    }
}

impl<T> Drop for Mirror<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
