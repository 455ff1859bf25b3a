//! What each kind of pod gets, and that it keeps it until it is deleted.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Container, Lab, Manifest, OTHER_NAMESPACE, View, eventually, scenario, throughout};
use serde_json::json;

use crate::cast::{
    Db, PLACED, await_condition, await_no_findings, beside_db, enforce, ensure_group_kill, hold_memory, istio_proxy,
    meshed, neighbours, with_sidecars,
};
use crate::reload::{RELOAD, sparing_unplaced_pods};
use crate::witness::first_cpus;

/// One pod of each further kind. With `db` they hold 9 exclusive CPUs.
fn kinds() -> Vec<Manifest> {
    let budget = json!({"cpu": "4", "memory": "256Mi"});
    vec![
        Manifest::new("budget", [Container::guaranteed("app", "2"), Container::new("first"), Container::new("second")])
            .with("resources", json!({"requests": budget, "limits": budget})),
        meshed("meshed"),
        Manifest::new("near-miss", [Container::guaranteed("app", "1"), istio_proxy()]),
        Manifest::new("bound", [Container::guaranteed("app", "2").script(&hold_memory(16))])
            .init([Container::guaranteed("prepare", "2").script("exit")])
            .asking("memory", "bind"),
    ]
}

/// The NUMA node of `app`'s CPUs, once most of the 16 MiB that it holds are there, and little is elsewhere.
fn await_local_pages(lab: &Lab, pod: &str) -> Result<u32> {
    lab.until("the pages are on the pod's node", |view| {
        let node = view.kernel.node_of(&view.cpus(pod, "app")?)?;
        let stat = lab.ssh(&format!("grep '^anon ' {}/memory.numa_stat", view.container(pod, "app")?.path))?;
        let mut bytes = BTreeMap::<u32, u64>::new();
        for (node, amount) in stat.split_whitespace().filter_map(|field| field.strip_prefix('N')?.split_once('=')) {
            bytes.insert(node.parse()?, amount.parse()?);
        }
        let local = bytes.remove(&node).context("the node has no figure")?;
        ensure!(local >= 15 << 20 && bytes.values().sum::<u64>() < local / 10, "CPUs on node {node}, and {stat}");
        Ok(node)
    })
}

/// The CPUs of every running container, once all of [`kinds`] are pinned.
fn all_cpusets(view: &View) -> Result<BTreeMap<String, String>> {
    for pod in ["budget", "meshed", "bound"] {
        view.exclusive(pod, "app", 2)?;
    }
    let mut cpusets = BTreeMap::new();
    for pod in &view.pods {
        for container in pod.running_containers() {
            let mems = view.container(pod.name(), container)?.file("cpuset.mems.effective")?;
            cpusets
                .insert(format!("{}/{container}", pod.name()), format!("{} {mems}", view.cpus(pod.name(), container)?));
        }
    }
    Ok(cpusets)
}

#[test]
fn a_primary_is_pinned_from_its_first_instruction_and_its_sidecars_share_a_cpu() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&enforce(), &neighbours(""))?;
        lab.start(&[with_sidecars("db")])?;
        lab.kubectl(&["wait", "pod/db", "--for", &format!("condition={PLACED}"), "--timeout=150s"])?;

        let db = Db::wait(lab, 3)?;
        let first = first_cpus(lab, "db")?;
        ensure!(first == db.app, "app began on CPUs {first}, and has {db:?}");
        let view = lab.view()?;
        ensure!(view.kernel.node_of(&db.set())? == await_local_pages(lab, "db")?);
        ensure!(view.container("db", "app")?.file("cpuset.mems.effective")? == "0-1", "its memory is bound");
        ensure!(view.container("db", "proxy")?.has_quota()?, "the sidecar lost its quota");
        ensure!(view.pod("guaranteed")?.condition(PLACED).is_none(), "an ordinary pod has the condition");
        Ok(())
    })
}

#[test]
fn bound_memory_has_only_the_node_of_its_cpus() -> Result<()> {
    beside_db(&kinds(), |lab, _| {
        let node = await_local_pages(lab, "bound")?;
        let mems = lab.view()?.container("bound", "app")?.file("cpuset.mems.effective")?.to_owned();
        ensure!(mems == node.to_string(), "CPUs on node {node}, and memory on {mems}");
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn bound_memory_is_refused_outside_the_namespaces_that_may_bind() -> Result<()> {
    beside_db(&kinds(), |lab, _| {
        lab.open_other_namespace()?;
        let pod = Manifest::new("unbound", [Container::guaranteed("app", "1")]).asking("memory", "bind");
        lab.create(&[pod.in_namespace(OTHER_NAMESPACE)])?;
        eventually("it is pinned, with the memory of both nodes and a warning", || {
            let view = lab.view_of_all()?;
            view.exclusive("unbound", "app", 1)?;
            view.pod("unbound")?.message(PLACED, "Placed")?;
            let mems = view.container("unbound", "app")?.file("cpuset.mems.effective")?;
            ensure!(mems == "0-1", "its memory is bound to node {mems}");
            let events = lab.agent_events(view.pod("unbound")?)?;
            ensure!(events.iter().any(|event| event.contains("bindMemory")), "its events are {events:?}");
            Ok(())
        })?;
        lab.empty_other_namespace()
    })
}

#[test]
fn burstable_pods_need_the_primary_annotation() -> Result<()> {
    beside_db(&kinds(), |lab, _| {
        lab.until("the named primary is pinned", |view| view.exclusive("meshed", "app", 2))?;
        let message = await_condition(lab, "near-miss", "NotEligible")?;
        ensure!(message.contains("proxy") && message.contains("numapod.io/primary"), "{message}");
        lab.until("the near miss is on the node pool", |view| {
            ensure!(view.cpus("near-miss", "app")? == view.cpus("besteffort", "app")?);
            Ok(())
        })
    })
}

#[test]
fn containers_without_resources_share_the_rest_of_a_pod_level_budget() -> Result<()> {
    beside_db(&kinds(), |lab, _| {
        lab.until("the budget is split", |view| {
            let pool = &view.pod_set("budget", 4)? - &view.exclusive("budget", "app", 2)?;
            for member in ["first", "second"] {
                let cpus = view.cpus("budget", member)?;
                ensure!(cpus == pool, "{member} has CPUs {cpus}, and the pool is {pool}");
            }
            Ok(())
        })
    })
}

#[test]
#[ignore = "slow"]
fn cpus_are_kept_through_a_systemd_reload_and_a_new_agent_until_the_pod_is_deleted() -> Result<()> {
    beside_db(&kinds(), |lab, _| {
        let await_gauges = |pods: &[&str]| {
            lab.until("the gauges count each exclusive CPU once", |view| {
                let metrics = lab.metrics()?;
                for (node, cpus) in &view.kernel.numa_nodes {
                    let mut count = 0;
                    for pod in pods {
                        count += (&view.cpus(pod, "app")? & cpus).count();
                    }
                    let labels = [("numa_node", &*node.to_string()), ("use", "exclusive")];
                    metrics.ensure("numapod_numa_cpus", &labels, count.into())?;
                }
                Ok(())
            })
        };
        let before = lab.until("all are pinned", all_cpusets)?;
        let ensure_same = || {
            let now = all_cpusets(&lab.view()?)?;
            ensure!(now == before, "{before:#?} became {now:#?}");
            Ok(())
        };
        await_gauges(&["db", "budget", "meshed", "bound"])?;

        // A changed node selector releases nothing. With no agent to repair, the reload shows that systemd has the sets.
        lab.stop_agent()?;
        ensure_same()?;
        sparing_unplaced_pods(lab, || lab.ssh(RELOAD))?;
        throughout("nothing moves on a reload", 2, ensure_same)?;
        lab.start_agent()?;
        await_gauges(&["db", "budget", "meshed", "bound"])?;
        lab.until("the placed pods have their group kill back", |view| {
            ["db", "budget", "meshed", "bound"].iter().try_for_each(|pod| ensure_group_kill(view, pod))
        })?;
        await_no_findings(lab)?;
        ensure_same()?;

        lab.delete(&Vec::from_iter(kinds().iter().map(Manifest::name)))?;
        await_gauges(&["db"])?;
        Db::wait(lab, 3).map(drop)
    })
}
