//! Reaching a cluster as kubectl does, with a deadline on every request.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use numapod_service::{list, request};
use serde::de::DeserializeOwned;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server gives up on a request after as long. It also bounds the client's retries on 429 and 503.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// As kubectl's.
const PAGE_SIZE: u32 = 500;
/// The field selector of the pods that take room on a node.
pub(crate) const PODS_THAT_COUNT: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

/// The flags that choose a cluster; flatten them into a command's arguments.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct ClusterArgs {
    /// Kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Context of the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl ClusterArgs {
    /// Sends nothing yet. Needs a Tokio runtime, such as [`block_on`]'s.
    pub(crate) async fn connect(&self) -> Result<Cluster> {
        self.connect_retrying(true).await
    }

    /// For a caller that must know whether a request that failed may have taken effect.
    pub(crate) async fn connect_without_retries(&self) -> Result<Cluster> {
        self.connect_retrying(false).await
    }

    async fn connect_retrying(&self, retries: bool) -> Result<Cluster> {
        let source = self.kubeconfig.as_ref().map_or("kubeconfig".to_owned(), |path| path.display().to_string());
        let mut config = self.config().await.map_err(first_line).context(source.clone())?;
        (config.connect_timeout, config.default_retry) = (Some(CONNECT_TIMEOUT), retries);
        let url = config.cluster_url.to_string();
        let client = Client::try_from(config).map_err(first_line).context(source)?;
        Ok(Cluster { client, url })
    }

    async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}

/// kube's messages already hold their causes, and further lines would quote the file with its credentials.
fn first_line(error: impl ToString) -> anyhow::Error {
    anyhow!(error.to_string().lines().next().unwrap_or_default().to_owned())
}

/// Runs a command's requests on this thread.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

pub(crate) struct Cluster {
    /// For watches, which need no deadline. Put other requests through [`Cluster::ask`].
    pub client: Client,
    url: String,
}

/// The HTTP status, if the API server refused a request of [`Cluster`].
pub(crate) fn refusal_code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

#[derive(Debug)]
struct Refusal {
    code: u16,
    message: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (HTTP {})", self.message.trim(), self.code)
    }
}

impl Cluster {
    /// Awaits one request. `action` completes "cannot ...", as in `list pods`.
    pub(crate) async fn ask<T>(&self, action: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        request::within(REQUEST_TIMEOUT, request).await.map_err(|error| self.failure(action, error))
    }

    /// Hands over every `K` of all namespaces that matches a field selector, as [`list::for_each`] does.
    pub(crate) async fn for_each<K, Wire>(&self, fields: Option<&str>, visit: impl FnMut(K)) -> Result<()>
    where
        K: kube::Resource<DynamicType = ()> + From<Wire>,
        Wire: DeserializeOwned,
    {
        let params = ListParams { field_selector: fields.map(str::to_owned), ..ListParams::default() };
        self.for_each_in::<K, Wire>(None, params, visit).await
    }

    /// The same for one namespace, if it is given, and any selectors.
    pub(crate) async fn for_each_in<K, Wire>(
        &self,
        namespace: Option<&str>,
        params: ListParams,
        visit: impl FnMut(K),
    ) -> Result<()>
    where
        K: kube::Resource<DynamicType = ()> + From<Wire>,
        Wire: DeserializeOwned,
    {
        let params = ListParams { limit: params.limit.or(Some(PAGE_SIZE)), ..params };
        let listed = list::for_each(&self.client, namespace, params, REQUEST_TIMEOUT, visit).await;
        listed.map_err(|error| self.failure(&format!("list {}", K::plural(&())), error))
    }

    fn failure(&self, action: &str, error: request::Error) -> anyhow::Error {
        let cause = match error {
            request::Error::Client(kube::Error::Api(status)) => {
                anyhow!(Refusal { code: status.code, message: status.message })
            }
            request::Error::NoAnswer(limit) => anyhow!("no answer in {} s", limit.as_secs()),
            other => first_line(anyhow!(other).root_cause()),
        };
        cause.context(format!("cannot {action} at {}", self.url))
    }
}
