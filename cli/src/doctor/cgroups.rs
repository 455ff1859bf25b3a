//! Checks of the cgroup tree, and of the means to write it.

use std::fs;
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use numapod_cgroupv2::{CgroupId, CgroupState, Driver, Error, Partition, Tree};
use numapod_config::Config;
use numapod_node::{Isolation, Mode};
use numapod_systemd::Bus;

use super::check::Check;

pub(super) type States = Vec<(CgroupId, CgroupState)>;

/// Returns every cgroup, if the tree could be read.
pub(super) async fn check(config: &Config, checks: &mut Vec<Check>) -> Option<States> {
    let (states, tree) = Tree::open(&config.paths.cgroup_mount, &config.paths.sys)
        .and_then(|tree| Ok((tree.scan()?, tree)))
        .map_err(|error| checks.push(unreadable(&error)))
        .ok()?;
    checks.push(Check::ok("cgroups", format!("v2, {} driver, at {}", tree.driver().as_str(), tree.root().display())));
    checks.push(controllers(&tree));
    if config.mode != Some(Mode::Audit) {
        checks.push(write_access(&tree));
        if tree.driver() == Driver::Systemd {
            checks.push(systemd(config).await);
        }
        if config.reclaim {
            checks.push(reclaim(&tree));
        }
    }
    if config.isolation == Isolation::Partition {
        checks.push(partitions(&states));
    }
    Some(states)
}

fn unreadable(error: &Error) -> Check {
    let fix = match error {
        Error::NotV2(_) => "boot with systemd.unified_cgroup_hierarchy=1, or correct paths.cgroupMount",
        _ => "start the kubelet, or set paths.cgroupMount to the host's tree; in the agent's pod, pass --config",
    };
    Check::fail("cgroups", error.to_string(), fix)
}

fn controllers(tree: &Tree) -> Check {
    const NEEDED: [&str; 3] = ["cpuset", "cpu", "memory"];
    const FIX: &str = "take cgroup_disable off the kernel command line, and delegate them to the kubelet's cgroup root";
    let path = tree.root().join("cgroup.controllers");
    let enabled = match fs::read_to_string(&path) {
        Ok(enabled) => enabled,
        Err(error) => return Check::fail("controllers", format!("cannot read {}: {error}", path.display()), FIX),
    };
    let missing: Vec<_> = NEEDED.into_iter().filter(|name| !enabled.split_whitespace().any(|on| on == *name)).collect();
    if missing.is_empty() {
        Check::ok("controllers", NEEDED.join(", "))
    } else {
        Check::fail("controllers", format!("kubepods lacks {}", missing.join(", ")), FIX)
    }
}

fn write_access(tree: &Tree) -> Check {
    let path = tree.root().join("cgroup.procs");
    match access(&path, AccessFlags::W_OK) {
        Ok(()) => Check::ok("write-access", "the cgroups can be written"),
        Err(errno) => Check::fail(
            "write-access",
            format!("cannot write under {}: {}", tree.root().display(), errno.desc()),
            "run as root with the tree mounted read-write, or use mode: audit",
        ),
    }
}

/// Makes a call, since a security policy may let a client connect and then refuse all that it sends.
async fn systemd(config: &Config) -> Check {
    const NO_SOCKET: &str = "correct paths.systemBus; on a node with no D-Bus daemon, set it to /run/systemd/private";
    const NO_ANSWER: &str = "run as root, under a security policy that allows D-Bus; on Bottlerocket, set the chart's \
                             seLinuxOptions.type to super_t. With no D-Bus daemon, set paths.systemBus to /run/systemd/private";
    let socket = &config.paths.system_bus;
    match Bus::connect(socket, Duration::from_secs(10)).await {
        Ok(_) => Check::ok("systemd", format!("it answers through {}", socket.display())),
        Err(error) => Check::fail(
            "systemd",
            format!("no answer through {}: {error}; systemd undoes cpusets that it did not set", socket.display()),
            if socket.exists() { NO_ANSWER } else { NO_SOCKET },
        ),
    }
}

fn reclaim(tree: &Tree) -> Check {
    if tree.root().join("memory.reclaim").exists() {
        Check::ok("reclaim", "the kernel has memory.reclaim")
    } else {
        Check::warn(
            "reclaim",
            "the kernel has no memory.reclaim, so page cache can block a memory shrink for good",
            "use Linux 5.19 or later, or reclaim: false",
        )
    }
}

fn partitions(states: &States) -> Check {
    if states.iter().any(|(id, state)| *id == CgroupId::Root && state.partition != Partition::Unsupported) {
        Check::ok("partitions", "the kernel has remote cpuset partitions")
    } else {
        Check::warn(
            "partitions",
            "the kernel has no remote cpuset partitions, so host processes can run on exclusive CPUs",
            "use Linux 6.7 or later, or isolation: cpuset",
        )
    }
}
