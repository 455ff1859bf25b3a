//! Instant queries to Prometheus. Each is bounded in time and in size.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use futures::{StreamExt, stream};
use http::{Request, Uri, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::readings::{Answer, Readings, Unusable};
use crate::metrics::Metrics;
use crate::policy::Policy;
use crate::text::clip;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Room for 4 KiB of labels on each of a policy's pods.
const MAX_RESPONSE_MIB: usize = 4;
const PARALLEL_QUERIES: usize = 2;
/// Proxies commonly take a request line of 8 KiB.
const MAX_GET_BYTES: usize = 6 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    // The URL is not repeated, since it may hold a password.
    #[error("the Prometheus URL must be http://HOST[:PORT][/PATH] or the same with https")]
    PrometheusUrl,
    #[error("cannot read the Prometheus token in {}", path.display())]
    PrometheusToken { path: PathBuf, source: std::io::Error },
    #[error("cannot load {roots} to verify Prometheus: {cause}")]
    PrometheusRoots { roots: String, cause: String },
}

#[derive(Clone, Debug, Default)]
pub struct PrometheusOptions {
    /// `http` or `https`, with any path prefix.
    pub url: String,
    /// Read for every query, so that the token may rotate.
    pub token_file: Option<PathBuf>,
    /// PEM roots to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The URL parameter in which prom-label-proxy expects the namespace.
    pub namespace_parameter: Option<String>,
}

pub(crate) struct Prometheus {
    /// kube's client is a plain HTTP client with a base URL and TLS. It has none of the cluster's credentials.
    client: kube::Client,
    options: PrometheusOptions,
}

impl Prometheus {
    pub(crate) fn new(options: PrometheusOptions) -> Result<Self, Error> {
        let usable = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.query().is_none()
                && url.authority().is_some_and(|authority| !authority.as_str().contains('@'))
        };
        let url: Uri = options.url.parse().ok().filter(usable).ok_or(Error::PrometheusUrl)?;
        // Plain HTTP must work in an image that has no system roots.
        let needs_system_roots = url.scheme_str() == Some("https") && options.ca_file.is_none();
        let mut config = kube::Config::new(url);
        config.root_cert = (!needs_system_roots).then(Vec::new);
        config.root_cert_file.clone_from(&options.ca_file);
        config.default_retry = false;
        let client = kube::Client::try_from(config).map_err(|error| Error::PrometheusRoots {
            roots: options.ca_file.as_ref().map_or("the system's roots".into(), |path| path.display().to_string()),
            cause: root_cause(&error),
        })?;
        let prometheus = Self { client, options };
        prometheus.authorization()?;
        Ok(prometheus)
    }

    /// Asks each of the policy's distinct queries once.
    pub(crate) async fn read(&self, namespace: &str, policy: &Policy, metrics: &Metrics) -> Readings {
        let mut queries: Vec<String> = policy.queries().map(str::to_owned).collect();
        queries.sort_unstable();
        queries.dedup();
        let answers = stream::iter(queries).map(|query| async move {
            let answer = tokio::time::timeout(TIMEOUT, self.ask(namespace, &query, policy.max_sample_age)).await;
            let answer = answer.unwrap_or_else(|_| Err(failed(format!("no answer in {TIMEOUT:?}"))));
            metrics.count_query(answer.is_ok());
            (query, answer)
        });
        Readings(answers.buffer_unordered(PARALLEL_QUERIES).collect().await)
    }

    fn authorization(&self) -> Result<Option<String>, Error> {
        let read = |path: &PathBuf| match std::fs::read_to_string(path) {
            Ok(token) => Ok(format!("Bearer {}", token.trim_start_matches('\u{feff}').trim())),
            Err(source) => Err(Error::PrometheusToken { path: path.clone(), source }),
        };
        self.options.token_file.as_ref().map(read).transpose()
    }

    async fn ask(&self, namespace: &str, query: &str, max_age: SignedDuration) -> Answer {
        let [lookback, timeout] = [max_age.unsigned_abs(), TIMEOUT].map(|it| format!("{}s", it.as_secs()));
        let fields = form([("query", query), ("lookback_delta", &lookback), ("timeout", &timeout)]);
        // Thanos and VictoriaMetrics would otherwise answer from the stores that are up.
        let whole = [("partial_response", "false"), ("deny_partial_response", "1")];
        let scope = self.options.namespace_parameter.iter().map(|name| (name.as_str(), namespace));
        let url = format!("/api/v1/query?{}", form(scope.chain(whole)));
        // OpenShift takes a POST for a write, which a read-only role forbids.
        let (mut request, body) = if fields.len() <= MAX_GET_BYTES {
            (Request::get(format!("{url}&{fields}")), String::new())
        } else {
            (Request::post(url).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded"), fields)
        };
        if let Some(authorization) = self.authorization().map_err(failed)? {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request = request.body(body.into_bytes().into()).map_err(failed)?;

        let response = self.client.send(request).await.map_err(|error| failed(root_cause(&error)))?;
        let status = response.status();
        let body = match Limited::new(response.into_body(), MAX_RESPONSE_MIB << 20).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                return Err(failed(format!("the answer is over {MAX_RESPONSE_MIB} MiB; aggregate by (pod)")));
            }
            Err(error) => return Err(failed(error)),
        };
        match serde_json::from_slice::<Reply>(&body) {
            Ok(Reply { error: Some(error), .. }) => Err(failed(error)),
            _ if !status.is_success() => Err(failed(format!("HTTP {status}"))),
            Ok(reply) if reply.is_partial() => {
                Err(failed(format!("the answer is partial. {}", reply.warnings.unwrap_or_default().join(" "))))
            }
            Ok(Reply { data: Some(data), .. }) => Ok(data.by_pod(namespace, Timestamp::now(), max_age)),
            _ => Err(failed("the answer is not an instant vector")),
        }
    }
}

fn form<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

fn failed(cause: impl ToString) -> Unusable {
    Unusable::Failed(clip(&cause.to_string()))
}

/// kube's errors repeat their causes at each level.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[derive(Deserialize)]
struct Reply {
    data: Option<Vector>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
    #[serde(rename = "isPartial")]
    is_partial: Option<bool>,
}

impl Reply {
    /// A warning means that series were left out. Prometheus 2 also puts its hints on style there.
    fn is_partial(&self) -> bool {
        self.is_partial == Some(true) || self.warnings.iter().flatten().any(|it| !it.starts_with("PromQL info"))
    }
}

#[derive(Deserialize)]
struct Vector {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: Labels,
    /// Unix seconds, and the value as text.
    value: (f64, String),
}

#[derive(Deserialize)]
struct Labels {
    namespace: Option<String>,
    pod: Option<String>,
}

impl Vector {
    fn by_pod(
        self,
        namespace: &str,
        now: Timestamp,
        max_age: SignedDuration,
    ) -> HashMap<String, Result<f64, Unusable>> {
        let oldest = (now.as_duration() - max_age).as_secs_f64();
        let mut readings = HashMap::new();
        for Series { metric, value: (time, value) } in self.result {
            // A pod of the same name elsewhere is another pod.
            let Some(pod) = metric.pod.filter(|_| metric.namespace.is_none_or(|it| it == namespace)) else { continue };
            let reading = match value.parse::<f64>() {
                _ if readings.contains_key(&pod) => Err(Unusable::Ambiguous),
                _ if time < oldest => Err(Unusable::Stale),
                Ok(value) if value.is_finite() => Ok(value),
                _ => Err(Unusable::NotFinite),
            };
            readings.insert(pod, reading);
        }
        readings
    }
}
