//! The side-by-side of numapod and the kubelet's own policies. `docs/testing.md` gives the method.

mod starts;
mod table;
mod workload;

use anyhow::Result;
use clap::Parser;
use numapod_tests::lab::{BUSYBOX, Cluster, CpuPolicy, Lab, NODE};
use serde_json::json;

use crate::workload::{Outcome, Workload};

/// Runs a busy primary with two sidecars beside noisy pods and host processes, and prints a Markdown table.
///
/// On the running lab it goes through four set-ups. With --kubeconfig it measures one node as it is set up.
#[derive(Parser)]
struct Args {
    /// Runs of the workload for each set-up. The set-ups take turns
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Length of each run's load
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=300))]
    seconds: u32,
    /// Timed starts of a pod with numapod, and as many without, taking turns. On the lab only
    #[arg(long, default_value_t = 20, conflicts_with = "kubeconfig")]
    starts: u32,
    /// Time those starts and nothing else
    #[arg(long, conflicts_with = "kubeconfig")]
    only_starts: bool,
    /// Measure this cluster instead of the lab. The node is fully loaded during each run
    #[arg(long, requires_all = ["node", "node_shell"])]
    kubeconfig: Option<String>,
    /// The node to measure, by its label kubernetes.io/hostname
    #[arg(long, requires = "kubeconfig")]
    node: Option<String>,
    /// A command that runs its arguments as root on that node, such as "ssh root@HOST"
    #[arg(long, requires = "kubeconfig")]
    node_shell: Option<String>,
    /// A busybox image that the node can pull
    #[arg(long, requires = "kubeconfig", default_value = "docker.io/library/busybox:1.37")]
    image: String,
}

/// The set-ups take turns, so that a slow spell of the host falls on them all.
fn on_the_lab(args: &Args) -> Result<[(&'static str, Outcome); 4]> {
    let lab = Lab::connect()?;
    let workload = Workload { cluster: &lab, node: NODE, image: BUSYBOX, seconds: args.seconds };
    let quiet = json!({"isolation": "partition", "reservedCpus": "0-1", "steer": ["interrupts", "workqueues"]});
    let set_ups = [
        ("Stock kubelet", CpuPolicy::None, None),
        ("Static policy", CpuPolicy::Static, None),
        ("numapod", CpuPolicy::None, Some(json!({}))),
        ("numapod with partitions and steering", CpuPolicy::None, Some(quiet)),
    ];
    lab.keep_only(&[])?;
    let mut outcomes = set_ups.each_ref().map(|(name, ..)| (*name, Outcome::default()));
    for run in 1..=args.runs {
        // This also puts back the masks that the last set-up steered.
        lab.uninstall()?;
        for ((name, policy, values), (_, outcome)) in set_ups.iter().zip(&mut outcomes) {
            eprintln!("compare: {name}, {run} of {}", args.runs);
            lab.set_cpu_policy(*policy)?;
            if let Some(values) = values {
                lab.install(values)?;
            }
            workload.measure(1, outcome)?;
        }
    }
    Ok(outcomes)
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let (Some(kubeconfig), Some(node), Some(shell)) = (&args.kubeconfig, &args.node, &args.node_shell) {
        let kubectl = vec!["kubectl".into(), "--kubeconfig".into(), kubeconfig.clone()];
        let cluster = Cluster::new(kubectl, shell.split_whitespace().map(String::from).collect());
        let workload = Workload { cluster: &cluster, node, image: &args.image, seconds: args.seconds };
        let mut outcome = Outcome::default();
        workload.measure(args.runs, &mut outcome)?;
        table::print(&[(node, outcome)]);
    } else {
        if !args.only_starts {
            let outcomes = on_the_lab(&args)?;
            table::print(&outcomes);
            let [_, (_, static_policy), (_, cpusets), (_, steered)] = &outcomes;
            table::print_targets(static_policy, cpusets, steered);
        }
        if args.starts > 0 {
            table::print_starts(&starts::measure(&Lab::connect()?, args.starts)?);
        }
    }
    Ok(())
}
