//! `doctor`, on a node made of a folder and scripted sockets.

use std::fs;
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::scripted_agent::{ScriptedAgent, drift};
use crate::scripted_systemd;
use crate::support::{file, numapod, path};

const KUBEPODS: &str = "cgroup/kubepods.slice";
const POD: &str = "cgroup/kubepods.slice/kubepods-pod0a1b2c3d_0000_4000_8000_000000000001.slice";

struct Host {
    agent: ScriptedAgent,
    _nri: UnixListener,
    _systemd: Runtime,
}

impl Host {
    /// With every prerequisite.
    fn new() -> Self {
        let agent = ScriptedAgent::start();
        let nri = UnixListener::bind(agent.folder().join("nri.sock")).unwrap();
        let systemd = scripted_systemd::serve(&agent.folder().join("private"));
        let host = Self { agent, _nri: nri, _systemd: systemd };
        host.write("cgroup", "cgroup.controllers", "cpuset cpu memory\n");
        host.write(KUBEPODS, "cgroup.controllers", "cpuset cpu memory\n");
        host.write(KUBEPODS, "cgroup.procs", "");
        host.write(KUBEPODS, "memory.reclaim", "");
        host
    }

    fn write(&self, folder: &str, name: &str, text: &str) {
        fs::create_dir_all(self.agent.folder().join(folder)).unwrap();
        fs::write(self.agent.folder().join(folder).join(name), text).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.agent.folder().join(name)).unwrap();
    }

    /// The exit code, and a line for each check that is not ok.
    fn doctor(&self, mut config: Value) -> (i32, Vec<String>) {
        let at = |name| self.agent.folder().join(name);
        config["paths"] = json!({
            "cgroupMount": at("cgroup"), "sys": at("sys"), "nriSocket": at("nri.sock"), "systemBus": at("private"),
            "podResourcesSocket": self.agent.socket, "socket": self.agent.socket,
        });
        let run = numapod(&["doctor", "-o", "json", "--config", path(&file(config.to_string()))], "");
        let report: Value = serde_json::from_str(&run.stdout).unwrap();
        let line =
            |check: &Value| ["result", "name", "detail", "fix"].map(|key| check[key].as_str().unwrap()).join(" ");
        (
            run.code,
            report["checks"].as_array().unwrap().iter().filter(|check| check["result"] != "ok").map(line).collect(),
        )
    }

    #[track_caller]
    fn assert_only(&self, config: Value, code: i32, start: &str, part: &str) {
        let (found_code, lines) = self.doctor(config);
        assert!(matches!(&lines[..], [line] if line.starts_with(start) && line.contains(part)), "{lines:#?}");
        assert_eq!(found_code, code);
    }
}

#[test]
fn a_node_with_every_prerequisite_passes() {
    assert_eq!(Host::new().doctor(json!({})), (0, vec![]));
}

#[test]
fn cgroup_v1_and_a_missing_controller_fail() {
    let host = Host::new();
    host.write(KUBEPODS, "cgroup.controllers", "cpu memory\n");
    host.assert_only(json!({}), 1, "fail controllers", "lacks cpuset");
    host.remove("cgroup/cgroup.controllers");
    host.assert_only(json!({}), 1, "fail cgroups", "unified_cgroup_hierarchy");
}

#[test]
fn the_bus_is_needed_only_to_write() {
    let host = Host::new();
    host.remove("private");
    host.assert_only(json!({}), 1, "fail systemd", "paths.systemBus");
    assert_eq!(host.doctor(json!({"mode": "audit"})), (0, vec![]));
}

#[test]
fn a_socket_that_takes_a_connection_and_refuses_the_call_fails_with_the_fix() {
    let host = Host::new();
    host.remove("private");
    let listener = UnixListener::bind(host.agent.folder().join("private")).unwrap();
    let hangs_up = std::thread::spawn(move || drop(listener.accept()));
    host.assert_only(json!({}), 1, "fail systemd", "super_t");
    hangs_up.join().unwrap();
}

#[test]
fn a_kernel_that_cannot_reclaim_is_a_warning() {
    let host = Host::new();
    host.remove(&format!("{KUBEPODS}/memory.reclaim"));
    host.assert_only(json!({}), 0, "warn reclaim", "5.19");
    assert_eq!(host.doctor(json!({"reclaim": false})), (0, vec![]));
}

#[test]
fn without_nri_it_says_how_to_turn_it_on() {
    let host = Host::new();
    host.remove("nri.sock");
    host.assert_only(json!({}), 0, "warn nri", "disable = false");
}

#[test]
fn less_than_a_whole_core_reserved_is_a_warning_that_names_the_core() {
    let host = Host::new();
    host.assert_only(json!({"reservedCpus": "0,2"}), 0, "warn reserved-cpus", "reservedCpus: \"0-3\"");
    host.agent.edit(|node| node.placements.reserved_cpus = "0".into());
    host.assert_only(json!({}), 0, "warn reserved-cpus", "reservedCpus: \"0-1\"");
}

#[test]
fn partitions_need_the_kernels_support() {
    let host = Host::new();
    host.write(KUBEPODS, "cpuset.cpus.partition", "member\n");
    host.assert_only(json!({"isolation": "partition"}), 0, "warn partitions", "6.7");
    host.write(KUBEPODS, "cpuset.cpus.exclusive", "\n");
    assert_eq!(host.doctor(json!({"isolation": "partition"})), (0, vec![]));
}

#[test]
fn a_pinned_pod_is_another_placers_unless_numapod_confines_the_rest() {
    let host = Host::new();
    host.write(POD, "cpuset.cpus", "2-3\n");
    host.assert_only(json!({}), 0, "warn other-placers", "to 2-3");
    host.write(&format!("{KUBEPODS}/kubepods-besteffort.slice"), "cpuset.cpus", "0-1,4-15\n");
    assert_eq!(host.doctor(json!({})), (0, vec![]));
}

#[test]
fn a_fighting_writer_and_the_static_policy_are_other_placers() {
    let host = Host::new();
    host.agent.edit(|node| node.status.findings.push(numapod_api::v1::Finding { kind: "contested".into(), ..drift() }));
    host.assert_only(json!({}), 0, "warn other-placers", "undoing repairs");
    host.agent.edit(|node| node.allocatable_cpus = vec![2, 3]);
    host.assert_only(json!({}), 0, "warn other-placers", "cpuManagerPolicy: none");
}

#[test]
fn an_absent_kubelet_fails_and_an_absent_agent_only_warns() {
    let host = Host::new();
    host.remove("agent.sock");
    let (code, lines) = host.doctor(json!({}));
    assert_eq!(code, 1);
    for start in ["fail pod-resources", "warn agent"] {
        assert!(lines.iter().any(|line| line.starts_with(start)), "{lines:#?}");
    }
}
