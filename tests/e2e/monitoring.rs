//! What other programs and people see of the agent, each compared with the kernel.

use std::fs;

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Lab, NODE, Prometheus, eventually, repository};
use numapod_topology::{CpuId, CpuSet};
use serde_json::Value;

use crate::cast::beside_db;

const SOCKET: &str = "/run/numapod/numapod.sock";

fn named<'a>(list: &'a Value, name: &str) -> Result<&'a Value> {
    let found = list.as_array().into_iter().flatten().find(|item| item["name"] == name);
    found.with_context(|| format!("no {name} in {list}"))
}

/// The services are found by reflection.
fn grpcurl(lab: &Lab, method: &str) -> Result<Value> {
    Ok(serde_json::from_str(&lab.ssh(&format!("grpcurl -plaintext unix://{SOCKET} {method}"))?)?)
}

/// JSON gives 64-bit numbers as strings.
fn cpu_ids(holder: &Value) -> Result<CpuSet> {
    let ids = holder["cpuIds"].as_array().into_iter().flatten();
    ids.map(|id| Ok(CpuId(id.as_str().unwrap_or_default().parse()?))).collect()
}

fn queries(dashboard: &Value) -> Vec<&str> {
    match dashboard {
        Value::Object(fields) => {
            fields.get("expr").and_then(Value::as_str).into_iter().chain(fields.values().flat_map(queries)).collect()
        }
        Value::Array(items) => items.iter().flat_map(queries).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn commands_on_the_node_show_the_kernels_cpus() -> Result<()> {
    beside_db(&[], |lab, db| {
        let succeeding = |args| {
            eventually(&format!("numapod {args} exits 0"), || {
                let (status, printed) = lab.numapod(args)?;
                ensure!(status == 0 && !printed.contains('\x1b'), "exit {status}, into a pipe:\n{printed}");
                Ok(printed)
            })
        };
        let status: Value = serde_json::from_str(&succeeding("status -o json")?)?;
        let pod = named(&status["pods"], "db")?;
        ensure!(pod["cpus"] == db.set().to_string() && pod["poolCpus"] == db.pool.to_string(), "{pod} for {db:?}");
        ensure!(status["sharedCpus"] == lab.view()?.cpus("besteffort", "app")?.to_string(), "{status}");
        for args in ["status", "explain default/db"] {
            let printed = succeeding(args)?;
            ensure!(printed.contains("db") && printed.contains(&db.pool.to_string()), "{printed}");
        }
        succeeding("topology")?;
        // The lab reserves half a core, which is worth a warning.
        let (status, report) = lab.numapod("doctor")?;
        ensure!(
            status != 2 && report.contains("ok    nri") && report.contains("less than a whole core"),
            "exit {status}:\n{report}"
        );
        Ok(())
    })
}

#[test]
fn grpcurl_calls_both_services() -> Result<()> {
    beside_db(&[], |lab, db| {
        let placements = grpcurl(lab, "numapod.v1.Agent/ListPlacements")?;
        let app = named(&named(&placements["pods"], "db")?["containers"], "app")?;
        ensure!(app["cpus"] == db.app.to_string(), "{app} for {db:?}");

        let resources = grpcurl(lab, "v1.PodResourcesLister/List")?;
        let pod = named(&resources["podResources"], "db")?;
        ensure!(cpu_ids(pod)? == db.set() && cpu_ids(named(&pod["containers"], "app")?)? == db.app, "{pod} for {db:?}");
        ensure!(lab.ssh(&format!("stat -c '%U %a' {SOCKET}"))?.trim() == "root 600", "the socket is open to others");
        Ok(())
    })
}

#[test]
fn prometheus_scrapes_the_agent_and_every_dashboard_query_has_an_answer() -> Result<()> {
    beside_db(&[], |lab, _| {
        let prometheus = Prometheus::start(lab, &[])?;
        // Some series exist only while a resize waits, or after a repair.
        lab.request_resize("guaranteed", &[("app", "cpu", "20")])?;
        lab.ssh(&format!("echo 7 >{}/cpu.weight", lab.view()?.pod_cgroup("db")?.path))?;

        let dashboard = fs::read_to_string(repository().join("daemonset/chart/files/dashboard.json"))?;
        let dashboard = serde_json::from_str(&dashboard)?;
        ensure!(!queries(&dashboard).is_empty(), "the dashboard has no query");
        for query in queries(&dashboard) {
            let query = query.replace("$node", NODE);
            eventually(&format!("{query} has an answer"), || {
                ensure!(!prometheus.query(&query)?.is_empty(), "it gives no series");
                Ok(())
            })?;
        }
        lab.command_with_input(&["promtool", "check", "metrics"], lab.metrics()?.0.as_bytes())?;
        lab.resize("guaranteed", &[("app", "cpu", "500m")])
    })
}
