//! A watched copy of some objects, each cut down to what the controller needs of it.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// Whole objects are held only a page at a time, and pages decide the controller's peak memory.
const PAGE_SIZE: u32 = 100;

/// By namespace and name.
type Objects<T> = BTreeMap<(String, String), Arc<T>>;

/// Watches until it is dropped.
pub(crate) struct Mirror<T> {
    /// `None` until the first list is complete.
    objects: watch::Receiver<Option<Objects<T>>>,
    task: JoinHandle<()>,
}

impl<T: Send + Sync + 'static> Mirror<T> {
    /// Objects for which `keep` gives `None` are left out. A resource that the cluster lacks has no objects.
    pub(crate) fn watch<K>(api: Api<K>, config: watcher::Config, keep: fn(K) -> Option<T>) -> Self
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (sender, objects) = watch::channel(None::<Objects<T>>);
        let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        let task = tokio::spawn(async move {
            let url = api.resource_url().to_owned();
            let mut events = watcher::watcher(api, config.page_size(PAGE_SIZE)).default_backoff().boxed();
            let mut listed = Objects::new();
            let set = |objects: &mut Objects<T>, key, kept: Option<T>| match kept {
                Some(kept) => drop(objects.insert(key, Arc::new(kept))),
                None => drop(objects.remove(&key)),
            };
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => set(&mut listed, key(&object), keep(object)),
                    Ok(Event::InitDone) => drop(sender.send_replace(Some(std::mem::take(&mut listed)))),
                    Ok(Event::Apply(object)) => {
                        sender.send_modify(|all| set(all.get_or_insert_default(), key(&object), keep(object)));
                    }
                    Ok(Event::Delete(object)) => {
                        sender.send_modify(|all| set(all.get_or_insert_default(), key(&object), None));
                    }
                    Err(
                        watcher::Error::InitialListFailed(kube::Error::Api(status))
                        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                        | watcher::Error::WatchError(status),
                    ) if status.code == 404 => drop(sender.send_replace(Some(Objects::new()))),
                    Err(error) => tracing::warn!(url, %error, "the watch failed, and will be tried again"),
                }
            }
        });
        Self { objects, task }
    }

    /// Waits for the first list.
    pub(crate) async fn listed(&self) {
        // The sender lives as long as `self`.
        self.objects.clone().wait_for(Option::is_some).await.ok();
    }

    /// One object of a cluster-wide resource.
    pub(crate) fn get(&self, name: &str) -> Option<Arc<T>> {
        self.objects.borrow().as_ref()?.get(&(String::new(), name.to_owned())).cloned()
    }

    /// By name.
    pub(crate) fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        let objects = self.objects.borrow();
        let from_first = objects.iter().flat_map(|objects| objects.range((namespace.to_owned(), String::new())..));
        from_first.take_while(|((found, _), _)| found == namespace).map(|(_, object)| object.clone()).collect()
    }
}

impl<T> Drop for Mirror<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
