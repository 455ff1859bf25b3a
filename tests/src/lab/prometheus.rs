//! Debian's Prometheus on the host's loopback, scraping the lab's agent each second. `lab down` ends it.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::agent::METRICS_PORT;
use super::cluster::http_get;
use super::{Lab, NODE, eventually};

const PORT: u16 = 19090;

pub struct Prometheus {
    /// For a client on the host.
    pub url: String,
    /// For a client in a pod or on the node.
    pub guest_url: String,
}

impl Prometheus {
    /// Starts one with no history, and waits until it has scraped every target: the agent, which must be running,
    /// and `/metrics` on each of `other_ports` of the host's loopback. A target's own labels are kept.
    pub fn start(lab: &Lab, other_ports: &[u16]) -> Result<Self> {
        let job = |name: &str, ports: &[u16], labels: Value| {
            let targets = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
            json!({"job_name": name, "honor_labels": true, "static_configs": [{"targets": targets, "labels": labels}]})
        };
        let jobs = [job("numapod", &[METRICS_PORT], json!({"node": NODE})), job("other", other_ports, json!({}))];
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs});
        lab.agent_pod().and_then(|agent| lab.forward_metrics(&agent))?;
        lab.command_with_input(&["prometheus", &PORT.to_string()], config.to_string().as_bytes())?;
        lab.command(&["reverse", &PORT.to_string()])?;
        let prometheus =
            Self { url: format!("http://127.0.0.1:{PORT}"), guest_url: format!("http://10.0.2.15:{PORT}") };
        eventually("Prometheus has scraped its targets", || {
            let up = prometheus.query("up == 1")?;
            ensure!(up.len() == 1 + other_ports.len(), "only these are up: {up:?}");
            Ok(())
        })?;
        Ok(prometheus)
    }

    /// The series of an instant query, each with its `metric` and `value`.
    pub fn query(&self, promql: &str) -> Result<Vec<Value>> {
        let reply = http_get(&format!("{}/api/v1/query", self.url), &[&format!("query={promql}")])?;
        Ok(serde_json::from_value(serde_json::from_str::<Value>(&reply)?["data"]["result"].take())?)
    }
}
