//! Steering, `numapod noise` and the metrics of noise. The node's `/proc`, `/sys` and irqbalance are in its folder.

use std::fs;

use numapod_noise::RECORD_FILE_NAME;
use numapod_noise::scripted::{Host, Irqbalance};
use numapod_noise::steering::Target::{DefaultAffinity, Interrupt, Workqueues};
use numapod_tests::scripted::Run;

use super::removal::{finish, installed_on, release, spawn, start_hook};
use super::static_policy::{assign, static_node};
use super::*;

fn host_of(node: &Node) -> Host {
    let host = Host::new(&node.path(""), 16);
    host.add_interrupt(24, "eth0\x1b[2J", -1, "0-15");
    host.add_interrupt(25, "nvme0q1", -1, "0-15");
    host.manage(25);
    host
}

fn with_db(node: &mut Node, steer: &[&str]) -> CpuSet {
    node.config["steer"] = json!(steer);
    node.start_agent();
    node.run(&guaranteed("db", "2"));
    placed(node, "db", 2)
}

fn masks(host: &Host) -> [String; 3] {
    [DefaultAffinity, Interrupt(24), Workqueues].map(|target| host.get(target))
}

/// `banned` is the administrator's ban, which keeps interrupts off those CPUs too.
#[track_caller]
fn until_steered(node: &mut Node, host: &Host, cpus: &CpuSet, banned: &str) {
    let pool = &set("0-15") - cpus;
    let wanted = [&pool, &(&pool - &set(banned)), &pool].map(CpuSet::to_string);
    node.until("the masks have only the node pool", |_| holds(masks(host) == wanted));
}

#[track_caller]
fn assert_put_back(node: &Node, host: &Host) {
    assert_eq!(masks(host), ["0-15"; 3]);
    assert!(!node.path(RECORD_FILE_NAME).exists());
}

#[test]
fn steering_follows_a_resize_and_irqbalance_and_an_uninstall_waits_for_its_end() {
    let mut node = installed_on(&["node1"]);
    let host = host_of(&node);
    let irqbalance = Irqbalance::start(&host.roots().irqbalance, "0", &[]);
    let cpus = with_db(&mut node, &["interrupts", "workqueues"]);
    until_steered(&mut node, &host, &cpus, "0");
    assert_eq!(set(&irqbalance.scan()), &cpus | &set("0"));

    node.resize(&guaranteed("db", "4"));
    let cpus = placed(&mut node, "db", 4);
    until_steered(&mut node, &host, &cpus, "0");
    node.until("the interrupt that stays is logged", |node| holds(node.agent().log().contains("cannot leave")));
    assert_eq!(node.agent().log().matches("cannot leave exclusive CPUs").count(), 1);
    drop(irqbalance);
    let irqbalance = Irqbalance::start(&host.roots().irqbalance, "0", &[]);
    node.until("irqbalance is told again", |_| holds(set(&irqbalance.scan()) == &cpus | &set("0")));

    // The record cannot be saved while a folder has its draft's name, so nothing can be put back.
    let obstacle = node.path(RECORD_FILE_NAME).with_extension("new");
    node.until("the agent is between two saves", |_| Ok(fs::create_dir(&obstacle)?));
    let hook = start_hook(&node, "60");
    node.until("all else is released", |node| holds(node.pod("db").condition(PLACED).is_none()));
    let status = node.until("the obstacle is reported", |node| {
        let status = node.json(&["status"])?;
        holds(status["warnings"].to_string().contains(RECORD_FILE_NAME)).map(|()| status)
    });
    assert_eq!(status["released"], false);
    assert!(node.api.list("events").iter().all(|event| event["reason"] != "NodeReleased"));
    fs::remove_dir(obstacle).unwrap();
    node.until("the ban is the administrator's", |_| holds(irqbalance.scan() == "0"));
    assert_eq!(finish(&mut node, hook).0, Some(0));
    assert_put_back(&node, &host);
}

#[test]
fn only_enforce_steers_and_the_command_puts_back_what_its_mounts_reach() {
    let mut node = bare_node();
    let host = host_of(&node);
    let cpus = with_db(&mut node, &["interrupts", "workqueues"]);
    until_steered(&mut node, &host, &cpus, "");

    node.config["mode"] = "audit".into();
    node.start_agent();
    host.set(Workqueues, "0-15");
    assert!(node.json(&["audit"]).unwrap()["warnings"].to_string().contains("still in force"));
    node.stop_agent();
    assert_eq!(host.get(Workqueues), "0-15");
    assert_eq!(set(&host.get(Interrupt(24))), &set("0-15") - &cpus);

    fs::rename(node.path("proc"), node.path("unmounted")).unwrap();
    let (code, printed) = release(&mut node, |command| command.args(["--timeout", "3"]));
    assert!(code == Some(1) && printed.contains("default_smp_affinity"), "{printed}");
    fs::write(node.path("cgroup/kubepods/cgroup.controllers"), "cpuset cpu memory").unwrap();
    let doctor = Run::of(node.command().args(["doctor", "--config"]).arg(node.path("config.yaml")));
    assert!(doctor.stdout.contains("it has steered the masks"), "{doctor:?}");
    fs::rename(node.path("unmounted"), node.path("proc")).unwrap();
    assert_eq!(release(&mut node, |command| command).0, Some(0));
    assert_put_back(&node, &host);
}

#[test]
fn a_word_that_is_taken_out_of_steer_is_put_back() {
    let mut node = bare_node();
    let host = host_of(&node);
    let cpus = with_db(&mut node, &["interrupts", "workqueues"]);
    until_steered(&mut node, &host, &cpus, "");
    node.config["steer"] = json!([]);
    node.start_agent();
    node.until("the record is gone", |node| holds(!node.path(RECORD_FILE_NAME).exists()));
    assert_put_back(&node, &host);
    node.pod_set("db", 2).unwrap();
}

#[test]
fn the_kubelets_exclusive_cpus_are_steered_for_and_measured_too() {
    let mut node = static_node();
    let host = host_of(&node);
    node.config["steer"] = json!(["interrupts", "workqueues"]);
    node.start_agent();
    assign(&node, "db", "", &[("app", "9-10")]);
    node.run(&guaranteed("db", "2"));
    node.container("db", "app").set("cpuset.cpus", "9-10");
    until_steered(&mut node, &host, &set("9-10"), "");
    until_metric(&mut node, "numapod_container_interrupts_total", &[("pod", "db")], 0.0);
}

#[test]
fn missing_mounts_are_reported_once_and_stop_no_placement() {
    let mut node = bare_node();
    with_db(&mut node, &["interrupts", "workqueues"]);
    node.resize(&guaranteed("db", "4"));
    placed(&mut node, "db", 4);
    let log = node.stop_agent();
    for file in ["default_smp_affinity", "workqueue/cpumask"] {
        assert_eq!(log.matches(file).count(), 1, "{log}");
    }
}

#[test]
fn an_exclusive_container_has_its_pressure_and_its_interrupts_through_a_resize() {
    const INTERRUPTS: &str = "numapod_container_interrupts_total";
    let mut node = bare_node();
    let host = host_of(&node);
    let on_each_cpu = |count| host.set_counts(24, &Vec::from_iter((0..16).map(|cpu| (cpu, count))));
    on_each_cpu(1000);
    with_db(&mut node, &[]);
    run_neighbours(&mut node);
    until_metric(&mut node, INTERRUPTS, &[], 0.0);
    on_each_cpu(1010);
    node.resize(&guaranteed("db", "4"));
    placed(&mut node, "db", 4);
    node.until("the agent shows the size", |node| holds(set(shown(node, "db")?["cpus"].as_str().unwrap()).len() == 4));
    until_metric(&mut node, INTERRUPTS, &[("pod", "db")], 20.0);
    on_each_cpu(1011);
    until_metric(&mut node, INTERRUPTS, &[("pod", "db")], 24.0);

    for pod in ["db", "fraction"] {
        node.container(pod, "app").set("cpu.pressure", "some avg10=0.00 avg60=0.00 avg300=0.00 total=1500000");
    }
    assert_eq!(
        node.agent().metrics().unwrap().values("numapod_container_cpu_pressure_seconds_total", &[]).unwrap(),
        [1.5]
    );
    assert_put_back(&node, &host);
}

#[test]
fn noise_exits_by_what_it_found_and_by_what_it_could_see() {
    let mut node = bare_node();
    let host = host_of(&node);
    host.set_activity("TIMER", |_| 0, 0, |_| 0);
    let cpus = with_db(&mut node, &[]);
    node.run(&best_effort("web"));
    let command = |node: &Node, args: &[&str]| {
        let mut command = node.command();
        command.args(["noise", "--seconds", "1"]).args(args);
        for (flag, name) in [("--proc", "proc"), ("--sys", "sys"), ("--socket", "numapod.sock")] {
            command.arg(flag).arg(node.path(name));
        }
        command
    };
    let noise = |node: &Node, args: &[&str]| Run::of(&mut command(node, args));

    let in_a_pod = node.until("db is watched", |node| {
        let run = noise(node, &[]);
        holds(run.stdout.contains("on CPUs")).map(|()| run)
    });
    assert!(in_a_pod.code == Some(1) && in_a_pod.stdout.contains("cannot judge host processes"), "{in_a_pod:?}");
    host.set_process(2, "kthreadd", None, "0-15", 0, 1);
    node.until("all is quiet", |node| holds(noise(node, &["default/db"]).code == Some(0)));
    for pod in ["default/web", "default/absent", "db"] {
        assert_eq!(noise(&node, &[pod]).code, Some(2), "{pod}");
    }

    let mut fired = 0;
    let mut with_interrupts = |args: &[&str]| {
        let mut child = spawn(&mut command(&node, args));
        node.until("the command ends", |_| {
            fired += 1000;
            host.set_counts(24, &[(cpus.first().unwrap().0, fired)]);
            holds(child.try_wait()?.is_some())
        });
        let (code, printed) = finish(&mut node, child);
        assert_eq!(code, Some(1), "{printed}");
        printed
    };
    assert!(with_interrupts(&[]).contains(r"!  interrupt  eth0\u{1b}[2J (irq 24)"));
    let report: Value = serde_json::from_str(&with_interrupts(&["-o", "json"])).unwrap();
    let (container, source) = (&report["containers"][0], &report["containers"][0]["sources"][0]);
    let names = ["namespace", "pod", "container", "cpus"].map(|field| container[field].as_str().unwrap());
    assert_eq!(names, ["default", "db", "app", &cpus.to_string()]);
    assert!(source["kind"] == "interrupt" && source["count"].as_u64() >= Some(1000), "{source}");
    assert!(source["fix"].as_str().unwrap().contains("steer"), "{source}");
}
