//! The release binary's extender and `numapod nodes`, on a scripted cluster of large nodes at 85% load.

#[path = "capacity/objects.rs"]
mod objects;

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use numapod_benches::binary::release_binary;
use numapod_benches::machines::EPYC_NPS4;
use numapod_benches::samples::Samples;
use numapod_tests::api_server::ApiServer;
use numapod_tests::extender::Extender;
use numapod_tests::stand_ins::{StandIn, facts};
use serde_json::{Value, json};

const SIZES: [u32; 10] = [1, 2, 2, 4, 4, 6, 8, 12, 16, 24];
/// So many unlike nodes are made, and then repeated.
const LAYOUTS: usize = 100;
const CALLS: usize = 1000;
/// Of the packed report, in base64. That of 250 pods is about this large.
const REPORT_CHARACTERS: usize = 12_000;

fn pod(template: &Value, rng: &mut Rng) -> Value {
    let (mut pod, cpus) = (template.clone(), SIZES[rng.usize(..SIZES.len())]);
    let amounts = json!({"cpu": cpus.to_string(), "memory": format!("{}Gi", 2 * cpus)});
    pod["spec"]["containers"] = json!([pod["spec"]["containers"][0]]);
    pod["spec"]["containers"][0]["resources"] = json!({"requests": amounts, "limits": amounts});
    pod["metadata"]["uid"] = format!("{:036x}", rng.u128(..)).into();
    pod["metadata"]["annotations"] = json!({
        "numapod.io/placement": "required",
        "numapod.io/alignment": if rng.bool() { "single-node" } else { "best-effort" },
        "numapod.io/whole-cores": (cpus % 2 == 0 && rng.bool()).to_string(),
    });
    pod["status"] = json!({});
    pod
}

/// Filled, and then churned so that its free CPUs are scattered.
fn busy(mut node: StandIn, template: &Value, rng: &mut Rng) -> StandIn {
    let (mut uids, least_free) = (Vec::<String>::new(), node.allocator.free().count() * 15 / 100);
    for _ in 0..150 {
        while node.allocator.free().count() < least_free {
            node.release(&uids.swap_remove(rng.usize(..uids.len())));
        }
        let pod = facts(&pod(template, rng));
        if node.admit(&pod) { uids.push(pod.uid) } else { node.release(&pod.uid) }
    }
    node
}

/// The median and p99 in ms, peak memory in MiB, and the seconds of `numapod nodes`.
fn measure(count: usize, layouts: &[StandIn], template: &Value) -> Result<[f64; 4]> {
    let (api, binary) = (ApiServer::start(), release_binary()?);
    let names =
        Vec::from_iter((0..count).map(|at| format!("ip-10-0-{}-{}.eu-west-1.compute.internal", at / 250, at % 250)));
    for (name, layout) in names.iter().zip(layouts.iter().cycle()) {
        let node = StandIn { name: name.clone(), ..layout.clone() };
        let mut placement = node.placement();
        placement["status"]["report"] = "A".repeat(REPORT_CHARACTERS).into();
        api.put(node.node());
        api.put(placement);
    }

    let mut extender = Extender::start(&binary, &api.kubeconfig())?;
    let (mut times, rng, mut passed) = (Vec::new(), &mut Rng::with_seed(2), 0);
    for _ in 0..CALLS {
        let pod = pod(template, rng);
        let mut call = |verb, nodes: Value| {
            let (body, started) = (json!({"Pod": pod, "NodeNames": nodes}).to_string(), Instant::now());
            let reply = extender.call(verb, body.as_bytes())?;
            anyhow::Ok((started.elapsed(), serde_json::from_slice::<Value>(&reply)?))
        };
        let (filter, mut reply) = call("filter", json!(names))?;
        let (score, scores) = call("prioritize", reply["NodeNames"].take())?;
        passed += scores.as_array().context("no scores")?.len();
        times.push(filter + score);
    }
    ensure!((count / 2..count).contains(&(passed / CALLS)), "{} nodes pass on average", passed / CALLS);
    let peak = procfs::process::Process::new(extender.pid().try_into()?)?.status()?.vmhwm.context("it has ended")?;
    drop(extender);

    let mut listings = Samples::default();
    for _ in 0..3 {
        let output =
            listings.time(|| Command::new(&binary).args(["nodes", "--kubeconfig"]).arg(api.kubeconfig()).output())?;
        ensure!(output.status.success() && output.stdout.split(|&byte| byte == b'\n').count() > count, "nodes failed");
    }
    let mut times = Samples::from_iter(times);
    Ok([
        times.percentile_us(50) / 1e3,
        times.percentile_us(99) / 1e3,
        peak as f64 / 1024.0,
        listings.percentile_us(50) / 1e6,
    ])
}

fn main() -> Result<()> {
    let template = objects::cluster(1).find(|object| object["kind"] == "Pod").context("no pod")?;
    let (empty, rng) = (StandIn::new("", EPYC_NPS4.1), &mut Rng::with_seed(1));
    let layouts = Vec::from_iter((0..LAYOUTS).map(|_| busy(empty.clone(), &template, rng)));
    let pods = layouts.iter().map(|node| node.allocator.claims().count()).sum::<usize>() / LAYOUTS;
    let (small, large) = (measure(500, &layouts, &template)?, measure(5000, &layouts, &template)?);
    println!("| Nodes of {}, with {pods} placed pods | 500 | 5,000 | Ratio | Target at 5,000 |", EPYC_NPS4.0);
    println!("|---|--:|--:|--:|---|");
    let rows = [
        ("Filter and score, median, ms", "a ratio of 12"),
        ("The same, p99", "10"),
        ("The extender's peak resident, MiB", "300"),
        ("`numapod nodes`, s", "3"),
    ];
    for ((name, target), (small, large)) in rows.into_iter().zip(small.into_iter().zip(large)) {
        println!("| {name} | {small:.2} | {large:.2} | {:.1} | {target} |", large / small);
    }
    Ok(())
}
