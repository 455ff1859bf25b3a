//! Each kind of in-place resize that Kubernetes 1.34 allows. Deferred, infeasible and blocked ones are in `figures`.

use anyhow::{Result, ensure};
use numapod_tests::lab::{Cgroup, Container, Lab, Manifest, View, eventually, within};
use numapod_topology::CpuSet;
use serde_json::json;

use crate::cast::{Db, MIB, await_condition, await_event, await_no_findings, beside_db, single, with_hugepages};
use crate::witness::{NOTE_FIRST_CPUS, first_cpus, read_file};

fn resize_all(lab: &Lab, [app, proxy, logs]: [&str; 3]) -> Result<()> {
    lab.resize("db", &[("app", "cpu", app), ("proxy", "cpu", proxy), ("logs", "cpu", logs)])
}

#[test]
fn cpus_grow_to_a_superset_and_shrink_to_a_subset() -> Result<()> {
    beside_db(&[], |lab, db| db.resize(lab, 5)?.resize(lab, 2)?.resize(lab, 3).map(drop))
}

#[test]
fn cpus_stay_and_the_quota_is_lifted_again_when_only_memory_changes() -> Result<()> {
    beside_db(&[], |lab, db| {
        for mebibytes in [96, 64] {
            lab.resize("db", &[("app", "memory", &format!("{mebibytes}Mi"))])?;
            lab.until("db has its new limit and its old CPUs", |view| {
                ensure!(view.container("db", "app")?.file("memory.max")? == (mebibytes * MIB).to_string());
                lab.metrics()?.ensure("numapod_node_pending", &[], 0.0)?;
                db.ensure_unmoved(view)
            })?;
        }
        Ok(())
    })
}

#[test]
fn cpus_stay_in_the_pod_while_its_containers_change_roles() -> Result<()> {
    beside_db(&[], |lab, db| {
        let await_split = |what: &str, check: &dyn Fn(&View) -> Result<CpuSet>| {
            lab.until(what, |view| {
                ensure!(view.pod_set("db", 4)? == db.set(), "the pod's set changed from {db:?}");
                check(view)
            })
        };
        resize_all(lab, ["2", "1500m", "500m"])?;
        let kept = await_split("the pool has taken a CPU from app", &|view| {
            let app = view.exclusive("db", "app", 2)?;
            ensure!(app.is_subset(&db.app) && view.cpus("db", "logs")? == &db.set() - &app);
            Ok(app)
        })?;

        resize_all(lab, ["2", "1", "1"])?;
        let app = await_split("the pool is dissolved", &|view| {
            view.exclusive("db", "proxy", 1)?;
            view.exclusive("db", "logs", 1)?;
            view.exclusive("db", "app", 2)
        })?;
        ensure!(app == kept, "app moved from {kept} to {app}");
        await_event(lab, "db", "pool")?;

        resize_all(lab, ["2500m", "1", "500m"])?;
        await_split("app shares a new pool, with its quota", &|view| {
            let pool = &db.set() - &view.exclusive("db", "proxy", 1)?;
            ensure!(view.cpus("db", "app")? == pool && view.cpus("db", "logs")? == pool);
            ensure!(view.container("db", "app")?.file("cpu.max")? == "250000 100000");
            Ok(pool)
        })?;

        resize_all(lab, ["3", "500m", "500m"])?;
        ensure!(Db::wait(lab, 3)?.set() == db.set());
        await_no_findings(lab)
    })
}

#[test]
#[ignore = "slow"]
fn fractional_and_whole_sizes_move_a_pod_off_and_onto_the_node_pool() -> Result<()> {
    beside_db(&[], |lab, db| {
        lab.resize("guaranteed", &[("app", "cpu", "1")])?;
        lab.until("it is pinned", |view| view.exclusive("guaranteed", "app", 1))?;
        lab.resize("guaranteed", &[("app", "cpu", "500m")])?;
        lab.until("it is on the node pool, with its quota", |view| {
            ensure!(view.cpus("guaranteed", "app")? == &view.kernel.online - &db.set());
            ensure!(view.container("guaranteed", "app")?.file("cpu.max")? == "50000 100000");
            db.ensure_unmoved(view)
        })?;
        // It would be reported as having lost its CPUs for as long as it lives.
        lab.delete(&["guaranteed"])
    })
}

#[test]
#[ignore = "slow"]
fn half_done_resizes_can_be_replaced_or_undone() -> Result<()> {
    beside_db(&[], |lab, db| {
        let by_way_of_six = |cpus: usize| {
            lab.request_resize("db", &[("app", "cpu", "6")])?;
            lab.resize("db", &[("app", "cpu", &cpus.to_string())])?;
            Db::wait(lab, cpus)
        };
        let (replaced, undone) = (by_way_of_six(4)?, by_way_of_six(4)?);
        let restored = undone.resize(lab, 3)?;
        for (before, after) in [(db, &replaced), (&replaced, &undone), (&undone, &restored)] {
            ensure!((&before.app | &after.app).len() <= 6, "{before:?} and {after:?} are no subsets of one set of 6");
        }
        await_no_findings(lab)
    })
}

#[test]
fn hugepages_are_exported_draw_a_pod_to_their_node_and_keep_their_limits_through_a_resize() -> Result<()> {
    beside_db(&[with_hugepages("huge")], |lab, _| {
        let cpus = lab.until("it is pinned", |view| view.exclusive("huge", "app", 1))?;
        ensure!(lab.kernel()?.node_of(&cpus)? == 1, "it has CPU {cpus}");
        lab.metrics()?.ensure("numapod_numa_hugepages_bytes", &[("numa_node", "1")], (64 * MIB) as f64)?;
        let limits = |cgroup: &Cgroup| -> Result<Vec<String>> {
            ["hugetlb.2MB.max", "hugetlb.2MB.rsvd.max"].iter().map(|file| Ok(cgroup.file(file)?.to_owned())).collect()
        };
        // By default containerd sets none on a container, and then numapod must not either.
        let of_container = limits(lab.view()?.container("huge", "app")?)?;
        let ensure_limits = || {
            let view = lab.view()?;
            let (pod, app) = (limits(view.pod_cgroup("huge")?)?, limits(view.container("huge", "app")?)?);
            ensure!(pod.iter().all(|found| *found == (32 * MIB).to_string()), "the pod has {pod:?}");
            ensure!(app == of_container, "the container had {of_container:?}, and has {app:?}");
            Ok(())
        };
        ensure_limits()?;
        await_no_findings(lab)?;

        lab.resize("huge", &[("app", "cpu", "2")])?;
        within("the limits that the kubelet zeroes are back", 30, ensure_limits)?;
        await_no_findings(lab)
    })
}

fn store() -> Manifest {
    let fill_cache = "dd if=/dev/zero of=/data bs=1M count=150 && sync && echo >/full";
    let app = Container::guaranteed("app", "1").exactly("memory", "256Mi").script(fill_cache);
    Manifest::new("store", [app]).asking("memory", "bind")
}

fn restarting() -> Manifest {
    let policy = json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]);
    let app = Container::guaranteed("app", "1").script(NOTE_FIRST_CPUS).with("resizePolicy", policy);
    let sidecar = Container::guaranteed("sidecar", "1").with("restartPolicy", json!("Always"));
    Manifest::new("restarting", [app]).init([sidecar])
}

#[test]
#[ignore = "slow"]
fn memory_shrinks_past_page_cache_and_bound_memory_grows_onto_a_second_node() -> Result<()> {
    beside_db(&[store()], |lab, _| {
        lab.until("the cache is full", |view| read_file(lab, view, "store", "app", "/full"))?;
        let view = lab.view()?;
        let cpus = view.exclusive("store", "app", 1)?;
        let used: u64 =
            lab.ssh(&format!("cat {}/memory.current", view.container("store", "app")?.path))?.trim().parse()?;
        ensure!(used > 64 * MIB, "only {used} bytes are in use, so nothing is in the way");

        // Each NUMA node has 4 GiB.
        for (size, mebibytes, mems) in
            [("64Mi", 64, view.kernel.node_of(&cpus)?.to_string()), ("5Gi", 5120, "0-1".into())]
        {
            lab.resize("store", &[("app", "memory", size)])?;
            lab.until("the kernel has the new size", |view| {
                let app = view.container("store", "app")?;
                ensure!(app.file("memory.max")? == (mebibytes * MIB).to_string(), "{app:?}");
                ensure!(app.file("cpuset.mems.effective")? == mems && view.cpus("store", "app")? == cpus, "{app:?}");
                Ok(())
            })?;
        }
        ensure!(lab.pod("store")?.restarts() == 0, "it was restarted");
        await_event(lab, "store", "reclaim")
    })
}

#[test]
#[ignore = "slow"]
fn memory_shrinks_past_reclaimable_slab() -> Result<()> {
    // Each name that is looked up and not found leaves an entry in the kernel's cache of names.
    let fill_slab = format!(
        "n=0
         while read used </sys/fs/cgroup/memory.current && [ $used -lt {} ]; do
           while n=$((n + 1)); [ ! -e /missing$n -a $((n % 1000)) != 0 ]; do :; done
         done
         echo >/full",
        20 * MIB
    );
    beside_db(&[Manifest::new("slab", [Container::guaranteed("app", "1").script(&fill_slab)])], |lab, _| {
        lab.until("the cache of names is full", |view| read_file(lab, view, "slab", "app", "/full"))?;
        let stat = format!("{}/memory.stat", lab.view()?.container("slab", "app")?.path);
        let slab: u64 = lab.ssh(&format!("sed -n 's/^slab_reclaimable //p' {stat}"))?.trim().parse()?;
        ensure!(slab > 12 * MIB, "only {slab} bytes are slab, so that is not in the way");
        lab.resize("slab", &[("app", "memory", "12Mi")])?;
        ensure!(lab.pod("slab")?.restarts() == 0, "it was restarted");
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn restart_container_begins_on_the_new_size_and_a_native_sidecar_resizes_in_place() -> Result<()> {
    beside_db(&[restarting()], |lab, _| {
        let read = |view: &View, count| {
            Ok([view.exclusive("restarting", "app", count)?, view.exclusive("restarting", "sidecar", count)?])
        };
        let before = lab.until("both are pinned", |view| read(view, 1))?;
        let two = |name| json!([{"name": name, "resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "2"}}}]);
        lab.patch_size("restarting", &json!({"containers": two("app"), "initContainers": two("sidecar")}))?;
        eventually("only app has restarted", || {
            let pod = lab.pod("restarting")?;
            ensure!(pod.status("app")?["restartCount"] == 1 && pod.restarts() == 1, "{}", pod.0["status"]);
            pod.ensure_resized()
        })?;
        let after = lab.until("both have grown", |view| read(view, 2))?;
        ensure!(before[0].is_subset(&after[0]) && before[1].is_subset(&after[1]), "{before:?} became {after:?}");
        let first = first_cpus(lab, "restarting")?;
        ensure!(first == after[0], "app began on CPUs {first}, and has {}", after[0]);
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn short_pods_keep_their_cpus_and_grow_when_room_appears() -> Result<()> {
    let on_one_node = |name, cpu| single(name, cpu).asking("alignment", "single-node");
    // `large` cannot join `db` on a node, so `small` lands beside one of the two, with room for 4 CPUs at most.
    beside_db(&[on_one_node("large", "5"), on_one_node("small", "2")], |lab, _| {
        let read = |view: &View| Ok((view.exclusive("small", "app", 2)?, view.exclusive("large", "app", 5)?));
        let (held, large) = lab.until("both are pinned", read)?;
        let kernel = lab.kernel()?;
        let is_beside_large = kernel.node_of(&held)? == kernel.node_of(&large)?;

        lab.resize("small", &[("app", "cpu", "5")])?;
        await_condition(lab, "small", "Short")?;
        let short = lab.view()?.cpus("small", "app")?;
        ensure!(held.is_subset(&short) && short.len() < 5, "it went from CPUs {held} to {short}");
        kernel.node_of(&short)?;

        if is_beside_large {
            lab.delete(&["large"])?;
        } else {
            lab.resize("db", &[("app", "cpu", "1")])?;
        }
        let grown = lab.until("it has grown", |view| view.exclusive("small", "app", 5))?;
        ensure!(held.is_subset(&grown), "it went from CPUs {held} to {grown}");
        kernel.node_of(&grown)?;
        await_condition(lab, "small", "Placed")?;
        lab.delete(&["small"])?;
        lab.resize("db", &[("app", "cpu", "3")])
    })
}
