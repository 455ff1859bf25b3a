//! Real programs through a resize: Debian's Redis, and the example that follows `assigned.cpuset`.

use std::fs;

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Container, Lab, Manifest, eventually};
use numapod_topology::CpuSet;
use serde_json::json;

use crate::cast::beside_db;

/// A pod of 2 CPUs whose `app` runs a program of the node's, since the lab's one image has only busybox.
fn running(name: &str, command: &[&str]) -> Manifest {
    let folders = [("usr", "/usr"), ("lib", "/lib"), ("lib64", "/lib64")];
    let mounts = folders.map(|(name, path)| json!({"name": name, "mountPath": path, "readOnly": true}));
    let volumes = folders.map(|(name, path)| json!({"name": name, "hostPath": {"path": path}}));
    let app = Container::guaranteed("app", "2").with("command", json!(command)).with("volumeMounts", json!(mounts));
    Manifest::new(name, [app]).with("volumes", json!(volumes))
}

#[test]
#[ignore = "slow"]
fn redis_answers_every_request_through_a_growth_and_a_shrink() -> Result<()> {
    beside_db(&[], |lab, _| {
        lab.start(&[running("redis", &["/usr/bin/redis-server", "--bind", "127.0.0.1", "--save", ""])])?;
        let count = |name: &str| -> Result<u64> {
            let info = lab.ssh("redis-cli info stats")?;
            Ok(info
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
                .context(info.clone())?
                .trim()
                .parse()?)
        };
        eventually("Redis listens", || count("total_commands_processed"))?;
        // It exits at the first error or lost connection. It has the least share, or it would take all the real CPUs.
        lab.ssh(
            "systemd-run -q --collect --unit lab-load -p CPUQuota=10% redis-benchmark -q -l -c 4 -n 1000000 -t set,get",
        )?;
        for cpus in [2, 4, 2] {
            lab.resize("redis", &[("app", "cpu", &cpus.to_string())])?;
            lab.until("Redis has its CPUs", |view| view.exclusive("redis", "app", cpus))?;
            let before = count("total_commands_processed")?;
            eventually("it serves the load", || {
                ensure!(count("total_commands_processed")? > before + 200);
                Ok(())
            })?;
        }
        lab.ssh("systemctl is-active lab-load && systemctl stop lab-load").context("redis-benchmark has ended")?;
        let failures = [count("total_error_replies")?, count("rejected_connections")?, lab.pod("redis")?.restarts()];
        ensure!(failures == [0; 3], "errors, refused connections and restarts: {failures:?}");
        lab.delete(&["redis"])
    })
}

/// Prints a line whenever something changes, until the container has 2 CPUs: the time, the container's CPUs, those in the
/// file, and each worker's. The agent is killed once the file shows a shrink, if `$2` names its process.
const FOLLOW: &str = r#"
pid=$1 agent=${2:-} last=
read -r group </proc/$pid/cgroup
while :; do
  read -r cpus <"/sys/fs/cgroup${group#0::}/cpuset.cpus.effective"
  told=$(</proc/$pid/root/run/numapod/assigned.cpuset)
  line="$cpus $told"
  for task in /proc/$pid/task/*; do
    [[ $task != */$pid && $(<$task/status) =~ Cpus_allowed_list:.([-,0-9]+) ]] 2>/dev/null && line+=" ${BASH_REMATCH[1]}"
  done
  [[ $line == "$last" ]] || echo "$EPOCHREALTIME $line"
  [[ -z $agent || $told == "$cpus" ]] || { kill -9 "$agent"; agent=; }
  [[ -n $last && $cpus != "${last%% *}" ]] && break
  last=$line
  read -rt 0.1 <> <(:)
done
stat -c "done %.6Y" /proc/$pid/root/run/numapod/assigned.cpuset
"#;

const GRACE_SECONDS: f64 = 5.0;

/// Grows the example to 4 CPUs, shrinks it to 2, and judges each state that its threads went through.
fn shrink_with_notice(lab: &Lab, pid: u32, agent: Option<u32>) -> Result<()> {
    lab.resize("example", &[("app", "cpu", "4")])?;
    lab.until("it has a worker on each of 4 CPUs", |view| {
        let app = view.container("example", "app")?;
        let pinned: CpuSet = app.threads.values().filter(|cpus| cpus.len() == 1).collect();
        ensure!(pinned.len() == 4 && pinned == app.effective_cpus()?, "its threads are {:?}", app.threads);
        view.ensure_only("example", &pinned)
    })?;
    lab.write_file("/root/follow", FOLLOW.as_bytes())?;
    let agent = agent.map(|pid| pid.to_string()).unwrap_or_default();
    lab.ssh(&format!(
        "rm -f /run/follow.log
         systemd-run -q --collect --unit lab-follow -p StandardOutput=file:/run/follow.log bash /root/follow {pid} {agent}"
    ))?;
    eventually("the threads are watched", || lab.ssh("test -s /run/follow.log"))?;
    lab.request_resize("example", &[("app", "cpu", "2")])?;
    let log = eventually("the CPUs have left", || lab.ssh("grep -q ^done /run/follow.log && cat /run/follow.log"))?;

    let (states, told_at) = log.trim().rsplit_once("done ").context("no end")?;
    let mut last = (0.0, Vec::new());
    for (time, sets) in states.lines().filter_map(|line| line.split_once(' ')) {
        last = (time.parse()?, sets.split(' ').map(str::parse).collect::<Result<Vec<CpuSet>, _>>()?);
        let workers = last.1.get(2..).unwrap_or_default();
        let is_apart =
            workers.iter().all(|cpus| cpus.len() == 1) && workers.iter().collect::<CpuSet>().len() == workers.len();
        ensure!(is_apart && workers.len() >= 2, "two workers could share a CPU:\n{log}");
    }
    let (left_at, sets) = last;
    ensure!(sets[0].len() == 2 && sets[0] == sets[1] && sets.len() == 4, "it did not end as it was told:\n{log}");
    // A file's time is that of the kernel's last tick, and so is never late.
    ensure!(left_at - told_at.parse::<f64>()? >= GRACE_SECONDS, "the CPUs left early:\n{log}");
    lab.await_resized("example")
}

#[test]
fn the_example_never_has_two_threads_on_one_cpu_in_a_shrink_also_when_the_agent_is_killed() -> Result<()> {
    beside_db(&[], |lab, _| {
        lab.write_file("/usr/local/bin/thread-per-core", &fs::read(env!("CARGO_BIN_EXE_thread-per-core"))?)?;
        lab.ssh("chmod +x /usr/local/bin/thread-per-core")?;
        let example = running("example", &["/usr/local/bin/thread-per-core"]);
        lab.start(&[example.asking("scale-down-grace-seconds", &GRACE_SECONDS.to_string())])?;
        let view = lab.view()?;
        let app = view.container("example", "app")?;
        let (pid, cpus) = (app.first_pid()?, app.effective_cpus()?);
        let seen = lab.ssh(&format!(
            "grep -z ^NUMAPOD_CPUS= /proc/{pid}/environ | tr '\\0' ' '
             cd /proc/{pid}/root/run/numapod; echo * $(cat assigned.cpuset) $(cat assigned.memset); ! touch new 2>/dev/null"
        ))?;
        let expected =
            format!("NUMAPOD_CPUS={cpus} assigned.cpuset assigned.memset {cpus} {}", view.kernel.node_of(&cpus)?);
        ensure!(seen.trim() == expected, "it has {seen:?}, not {expected:?}");

        shrink_with_notice(lab, pid, None)?;
        let agent = lab.agent_pod()?;
        let name = agent.running_containers().next().context("no agent")?;
        shrink_with_notice(lab, pid, Some(lab.kernel()?.container(agent.container_id(name)?)?.first_pid()?))?;
        lab.await_agent()?;
        ensure!(lab.agent_pod()?.restarts() > agent.restarts(), "the agent was not killed");
        let events = lab.agent_events(&lab.pod("example")?)?;
        ensure!(events.iter().all(|event| !event.starts_with("InvalidAnnotation")), "it has {events:?}");
        let uid = lab.pod("example")?.uid().to_owned();
        lab.delete(&["example"])?;
        eventually("its folder is gone", || lab.ssh(&format!("test ! -e /run/numapod/pods/{uid}"))).map(drop)
    })
}
