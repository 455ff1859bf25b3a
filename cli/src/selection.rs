//! Chooses pods as kubectl does: by namespace, by labels, by name, or by the workload that they belong to.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::core::{PartialObjectMeta, Selector};
use kube::{Api, ResourceExt};

use crate::cluster::{Cluster, refusal_code};
use crate::object_name;

/// Each kind, with its API group and kubectl's short name.
const WORKLOADS: [(&str, &str, &str); 5] = [
    ("Deployment", "apps", "deploy"),
    ("StatefulSet", "apps", "sts"),
    ("DaemonSet", "apps", "ds"),
    ("ReplicaSet", "apps", "rs"),
    ("Job", "batch", "job"),
];

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Filters {
    /// A pod, as POD or NAMESPACE/POD, or a workload such as deploy/api
    #[arg(value_name = "POD", value_parser = Target::parse)]
    pub target: Option<Target>,
    /// Only this namespace
    #[arg(short, long, value_name = "NAME", value_parser = object_name::name)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long, conflicts_with_all = ["namespace", "target"])]
    all_namespaces: bool,
    /// Only the pods with these labels, such as app=db
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "target")]
    selector: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Target {
    /// A namespace or a kind.
    before_slash: Option<String>,
    name: String,
}

impl Target {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let alone = || Some(Self { before_slash: None, name: object_name::name(text).ok()? });
        let pair = object_name::split(text).map(|(first, name)| Self { before_slash: Some(first), name });
        pair.or_else(alone).ok_or("expected a pod or a workload, such as default/db or deploy/api")
    }
}

/// What the filters come to.
enum Scope {
    Pod(Box<Pod>),
    Listed { namespace: Option<String>, labels: Option<String> },
}

pub(crate) enum Chosen {
    All,
    Namespace(String),
    /// By namespace and name.
    Pods(HashSet<(String, String)>),
}

impl Chosen {
    pub(crate) fn has(&self, namespace: &str, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Namespace(chosen) => chosen == namespace,
            Self::Pods(pods) => pods.contains(&(namespace.into(), name.into())),
        }
    }
}

impl Filters {
    /// The namespace and name, if they are both given and no cluster is needed to tell.
    pub(crate) fn named_pod(&self) -> Option<(String, String)> {
        let Target { before_slash, name } = self.target.clone()?;
        Some((before_slash.clone().xor(self.namespace.clone())?, name))
    }

    pub(crate) fn names_any(&self) -> bool {
        self.target.is_some() || self.selector.is_some()
    }

    /// In the context's namespace unless another is given. The flag tells whether a single pod was named.
    pub(crate) async fn pods(&self, cluster: &Cluster) -> Result<(Vec<Pod>, bool)> {
        let (namespace, labels) = match self.scope(cluster).await? {
            Scope::Pod(pod) => return Ok((vec![*pod], true)),
            Scope::Listed { namespace, labels } => (namespace, labels),
        };
        let own = (!self.all_namespaces).then(|| cluster.client.default_namespace());
        let (namespace, mut pods) = (namespace.as_deref().or(own), Vec::new());
        let params = ListParams { label_selector: labels, ..ListParams::default() };
        cluster.for_each_in::<_, Pod>(namespace, params, |pod| pods.push(pod)).await?;
        ensure!(
            !pods.is_empty(),
            "no pod matches in {}",
            namespace.map_or("any namespace".into(), |it| format!("namespace {it}"))
        );
        Ok((pods, false))
    }

    /// For a report on the whole cluster, which so has every namespace unless one is given.
    pub(crate) async fn choose(&self, cluster: &Cluster) -> Result<Chosen> {
        let key = |namespace: Option<String>, name| (namespace.unwrap_or_default(), name);
        Ok(match self.scope(cluster).await? {
            Scope::Pod(pod) => Chosen::Pods([key(pod.namespace(), pod.name_any())].into()),
            Scope::Listed { namespace, labels: None } => namespace.map_or(Chosen::All, Chosen::Namespace),
            Scope::Listed { namespace, labels } => {
                let (params, mut pods) =
                    (ListParams { label_selector: labels, ..ListParams::default() }, HashSet::new());
                let add = |pod: PartialObjectMeta<Pod>| pods.extend([key(pod.namespace(), pod.name_any())]);
                cluster.for_each_in::<_, PartialObjectMeta<Pod>>(namespace.as_deref(), params, add).await?;
                Chosen::Pods(pods)
            }
        })
    }

    async fn scope(&self, cluster: &Cluster) -> Result<Scope> {
        let Some(Target { before_slash, name }) = &self.target else {
            return Ok(Scope::Listed { namespace: self.namespace.clone(), labels: self.selector.clone() });
        };
        let namespace = self.namespace.as_deref().unwrap_or(cluster.client.default_namespace());
        let Some(first) = before_slash.as_deref() else { return pod(cluster, namespace, name).await };
        let workload = WORKLOADS.into_iter().find(|&(kind, group, short)| is_word_for(first, kind, group, short));
        let is_kind = workload.is_some() || is_word_for(first, "Pod", "", "po");
        // A namespace may be named like a kind.
        if self.namespace.as_deref().is_none_or(|given| given == first) {
            match pod(cluster, first, name).await {
                Err(error) if is_kind && matches!(refusal_code(&error), Some(403 | 404)) => {}
                found => return found,
            }
        }
        match workload {
            Some((kind, group, _)) => pods_of(cluster, GroupVersionKind::gvk(group, "v1", kind), namespace, name).await,
            None if is_kind => pod(cluster, namespace, name).await,
            None => bail!("{first} is neither namespace {namespace} nor one of pod, deploy, sts, ds, rs and job"),
        }
    }
}

/// As in `deploy`, `deployment`, `deployments` and `deployment.apps`.
fn is_word_for(word: &str, kind: &str, group: &str, short: &str) -> bool {
    let word = word.strip_suffix(group).and_then(|word| word.strip_suffix('.')).unwrap_or(word);
    word == short || word.strip_suffix('s').unwrap_or(word).eq_ignore_ascii_case(kind)
}

async fn pod(cluster: &Cluster, namespace: &str, name: &str) -> Result<Scope> {
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
    Ok(Scope::Pod(Box::new(cluster.ask(&format!("get pod {namespace}/{name}"), pods.get(name)).await?)))
}

async fn pods_of(cluster: &Cluster, kind: GroupVersionKind, namespace: &str, name: &str) -> Result<Scope> {
    let api = Api::<DynamicObject>::namespaced_with(cluster.client.clone(), namespace, &ApiResource::from_gvk(&kind));
    let title = format!("{} {namespace}/{name}", kind.kind);
    let mut workload = cluster.ask(&format!("get {title}"), api.get(name)).await?;
    let selector = workload.data.pointer_mut("/spec/selector").map(serde_json::Value::take);
    let selector: LabelSelector =
        serde_json::from_value(selector.with_context(|| format!("{title} has no selector"))?)?;
    Ok(Scope::Listed { namespace: Some(namespace.into()), labels: Some(Selector::try_from(selector)?.to_string()) })
}
