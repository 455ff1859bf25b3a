//! The commands that read a fleet, on a scripted cluster of stand-in nodes.

mod nodes;
mod plan;
mod scheduler;
mod selection;

use numapod_tests::api_server::ApiServer;
use numapod_tests::stand_ins::{StandIn, facts};
use serde_json::{Value, json};

use crate::support::{DUAL, Run, annotated, column, documents, numapod, single_node};

struct Cluster {
    api: ApiServer,
}

/// A `single-node` pod of `shop`, as the API server has it.
fn pod(name: &str, cpus: u32) -> Value {
    let mut pod = single_node(name, &cpus.to_string());
    (pod["metadata"]["namespace"], pod["metadata"]["uid"]) = ("shop".into(), name.into());
    let resources = &mut pod["spec"]["containers"][0]["resources"];
    resources["requests"] = resources["limits"].clone();
    pod
}

fn required(name: &str, cpus: u32) -> Value {
    annotated(pod(name, cpus), "placement", "required")
}

impl Cluster {
    /// Each node has 7 and 8 CPUs for pods, and runs pods of these sizes, named `NODE-0` and so on.
    fn of(nodes: &[(&str, &[u32])]) -> Self {
        let api = ApiServer::start();
        for &(name, sizes) in nodes {
            let mut node = StandIn::new(name, DUAL);
            for (number, &cpus) in sizes.iter().enumerate() {
                let mut pod = pod(&format!("{name}-{number}"), cpus);
                pod["spec"]["nodeName"] = name.into();
                node.admit(&facts(&pod));
                api.put(pod);
            }
            api.put(node.node());
            api.put(node.placement());
        }
        Self { api }
    }

    /// With the empty nodes `stale` and `broken` too.
    fn with_trouble(nodes: &[(&str, &[u32])]) -> Self {
        let cluster = Self::of(&[nodes, &[("stale", &[]), ("broken", &[])]].concat());
        let long_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(10);
        cluster.api.edit("nodeplacements", "", "stale", |it| it["status"]["heartbeat"] = json!(long_ago));
        cluster.api.edit("nodeplacements", "", "broken", |it| it["status"]["claims"]["reservedCpus"] = json!(1.5));
        cluster
    }

    fn run(&self, args: &[&str], input: &[Value]) -> Run {
        numapod(&[args, &["--kubeconfig", self.api.kubeconfig().to_str().unwrap()]].concat(), documents(input))
    }

    fn json(&self, args: &[&str], input: &[Value]) -> Value {
        let run = self.run(&[args, &["-o", "json"]].concat(), input);
        serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"))
    }
}
