//! No pod can use more CPU than its limit, and no container is squeezed below its own.

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Container, Lab, Manifest, View, eventually, scenario, throughout};

use crate::cast::{budgeted, enforce, meshed};
use crate::witness::read_file;

const PROXIED: [&str; 3] = ["proxied-1", "proxied-2", "proxied-3"];

fn sidecars_of_every_kind(lab: &Lab) -> Result<()> {
    let proxied =
        |name| Manifest::new(name, [Container::guaranteed("app", "2"), Container::guaranteed("proxy", "900m")]);
    let pods = [&PROXIED.map(proxied)[..], &[meshed("meshed"), budgeted("budgeted")]].concat();
    lab.arrange(&enforce(), &pods)?;
    lab.until("all are pinned", |view| pods.iter().try_for_each(|pod| view.exclusive(pod.name(), "app", 2).map(drop)))
}

#[test]
fn a_pod_can_reach_its_limit_and_not_pass_it() -> Result<()> {
    scenario(|lab| {
        sidecars_of_every_kind(lab)?;
        let view = lab.view()?;
        for (pod, limit) in [("budgeted", 2.5), ("meshed", 4.0), (PROXIED[0], 2.9)] {
            let ceiling = view.ceiling(pod)?;
            ensure!((ceiling - limit).abs() < 1e-6, "{pod} can use {ceiling} CPUs, and its limit is {limit}");
        }
        Ok(())
    })
}

#[test]
fn a_sidecar_on_the_node_pool_has_all_of_it() -> Result<()> {
    scenario(|lab| {
        sidecars_of_every_kind(lab)?;
        lab.until("the sidecars have the whole node pool", |view| {
            PROXIED.iter().chain(&["meshed"]).try_for_each(|pod| view.ensure_on_node_pool(pod, "proxy"))?;
            let pool = view.cpus("meshed", "proxy")?;
            ensure!(pool.len() == view.kernel.online.len() - 10, "five pods hold 2 CPUs each, and the pool is {pool}");
            Ok(())
        })
    })
}

#[test]
#[ignore = "slow"]
fn a_stuck_resize_to_a_fraction_leaves_a_container_within_its_limit() -> Result<()> {
    let fill = "dd if=/dev/zero of=/dev/shm/data bs=1M count=48 && echo >/full";
    let pod =
        Manifest::new("stuck", [Container::guaranteed("app", "2").script(fill), Container::guaranteed("side", "1")]);
    scenario(|lab| {
        lab.arrange(&enforce(), &[pod])?;
        lab.until("it is pinned, and its memory is in use", |view| {
            view.exclusive("stuck", "app", 2)?;
            read_file(lab, view, "stuck", "app", "/full")
        })?;
        lab.request_resize("stuck", &[("app", "cpu", "1500m"), ("app", "memory", "32Mi")])?;
        eventually("the kubelet has begun the resize", || {
            lab.pod("stuck")?.condition("PodResizeInProgress").map(drop).context("it has not")
        })?;
        let ensure_bounded = |view: &View| {
            let (app, pod) = (view.container("stuck", "app")?.ceiling()?, view.ceiling("stuck")?);
            ensure!(app <= 2.0 && pod <= 3.0, "app can use {app} CPUs, and its pod {pod}");
            ensure!(view.pod("stuck")?.condition("PodResizeInProgress").is_some(), "the resize is not stuck");
            Ok(())
        };
        throughout("app can use at most 2 CPUs", 5, || ensure_bounded(&lab.view()?))?;
        lab.delete(&["stuck"])
    })
}
