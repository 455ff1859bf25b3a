//! `numapod plan`: what the agent would do with some manifests on a machine, on several, or in the cluster.
//!
//! Files become the steps of a [`Script`]. `simulation` runs those through the scheduler's choice of a node (`choose`)
//! and the agent's own allocator. All input is read and checked before the first step runs.

mod choose;
mod devices;
mod live;
mod node_count;
mod result;
mod simulation;
mod site;

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use numapod_config::Config;
use numapod_fleet::unjudged_constraints;
use numapod_manifest::{Action, Script};
use numapod_planner::{Allocator, Devices};
use numapod_topology::{CpuSet, Machine};

use self::devices::DeviceArg;
use self::node_count::NodeCount;
use self::result::Plan;
use self::simulation::Simulation;
use self::site::Site;
use crate::cluster::{ClusterArgs, block_on};
use crate::input::{self, load_config};
use crate::object_name;
use crate::output::{self, Output};
use crate::topology::MachineArgs;
use crate::verdict::Verdict;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    machine: MachineArgs,
    /// Plan on this many machines of that type, or with auto on the fewest that hold the pods
    #[arg(long, value_name = "N|auto")]
    nodes: Option<NodeCount>,
    /// The kubelet's maxPods on each of those
    #[arg(long, value_name = "N", default_value = "110", requires = "nodes")]
    max_pods: NonZeroU32,
    /// Plan on the cluster as it is now. A pod that exists there is resized
    #[arg(long, conflicts_with_all = ["topology", "synthetic", "nodes", "reserved_cpus", "config", "device"])]
    cluster: bool,
    #[command(flatten)]
    connection: ClusterArgs,
    /// The namespace of the objects that name none [default: the context's with --cluster, or else default]
    #[arg(short, long, value_name = "NAME", value_parser = object_name::name)]
    namespace: Option<String>,
    /// CPUs that are never exclusive, such as 0-1,16 [default: the configuration's, or else one CPU]
    #[arg(long, value_name = "LIST")]
    reserved_cpus: Option<String>,
    /// Devices of the machine by NUMA node, such as nvidia.com/gpu=0:4,1:4. Repeat it for each resource
    #[arg(long, value_name = "RESOURCE=NODE:COUNT,…")]
    device: Vec<DeviceArg>,
    /// The agent's configuration, for its reserved CPUs, namespaces and defaults
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    /// YAML or JSON files, or folders of them; - is standard input. A pod named again is resized, and one with a deletionTimestamp leaves
    #[arg(value_name = "MANIFEST", required = true)]
    manifests: Vec<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let names_cluster = args.connection.kubeconfig.is_some() || args.connection.context.is_some();
    ensure!(args.cluster || !names_cluster, "--kubeconfig and --context need --cluster");
    let plan = if args.cluster { block_on(in_cluster(&args))? } else { offline(&args)? };
    args.output.print(&plan, || &plan)?;
    if !plan.unplanned_devices.is_empty() {
        let cause = if args.cluster {
            "only the extended resources that some node offers are"
        } else {
            "give the machine extended resources with --device RESOURCE=NODE:COUNT,…"
        };
        output::note(format_args!("devices were not planned ({}); {cause}", plan.unplanned_devices.join(", ")));
    }
    Ok(Verdict::finding_if(plan.has_finding()))
}

fn offline(args: &Args) -> Result<Plan> {
    let machine = Arc::new(args.machine.load()?.machine);
    let config = args.config.as_deref().map(load_config).transpose()?.unwrap_or_default();
    let reserved = reserved_cpus(args, &config, &machine)?;
    let devices = Devices { allocatable: devices::of_machine(&args.device, &machine)?, ..Devices::default() };
    let script = read_script(args, &config, "default")?;
    let mut allocator = Allocator::new(machine, reserved).with_strict_reservation(config.strict_reservation);
    allocator.set_devices(devices);
    let site = Site::of_machine(allocator, config.rules(), args.max_pods.get());
    let unplanned_devices = devices::unplanned(&script.steps, |name| site.counts(name));
    let plan = match args.nodes {
        Some(count) => node_count::plan(&site, count, script.steps),
        None => Simulation::on_machine(site).run(&script.steps),
    };
    Ok(Plan { unplanned_devices, ..plan })
}

async fn in_cluster(args: &Args) -> Result<Plan> {
    let cluster = args.connection.connect().await?;
    // Whether a pod may bind its memory is up to each node, so the manifests are not warned about for that.
    let mut config = Config::default();
    config.defaults.memory = numapod_podspec::MemoryPolicy::Bind;
    let script = read_script(args, &config, cluster.client.default_namespace())?;
    let simulation = live::read(&cluster, &script.steps).await?;
    let is_planned = |name: &str| simulation.sites.iter().any(|site| site.counts(name));
    let unplanned_devices = devices::unplanned(&script.steps, is_planned);
    Ok(Plan { unplanned_devices, ..simulation.run(&script.steps) })
}

fn reserved_cpus(args: &Args, config: &Config, machine: &Machine) -> Result<CpuSet> {
    let (source, cpus) = match (&args.reserved_cpus, args.config.as_ref().zip(config.reserved())) {
        (Some(list), _) => ("--reserved-cpus".to_owned(), list.parse().context("--reserved-cpus")?),
        (None, Some((path, cpus))) => (format!("{}: reservedCpus", path.display()), cpus),
        (None, None) => return Ok(numapod_planner::reserved_cpus(machine, None, 1, None)),
    };
    let online = machine.online();
    ensure!(cpus.is_subset(online), "{source}: the machine has CPUs {online}, and not {}", &cpus - online);
    ensure!(
        !cpus.is_subset(machine.isolated()),
        "{source}: reserve at least one CPU that is not isolated, so that the node pool is never empty"
    );
    ensure!(
        !config.strict_reservation || !(online - machine.isolated()).is_subset(&cpus),
        "{source}: under strictReservation, leave the node pool at least one CPU that is neither reserved nor isolated"
    );
    Ok(cpus)
}

fn read_script(args: &Args, config: &Config, namespace: &str) -> Result<Script> {
    let inputs = input::read_manifests(&args.manifests)?;
    let script = Script::read(&inputs, &config.rules(), args.namespace.as_deref().unwrap_or(namespace))?;
    script.warnings.iter().for_each(output::note);
    if script.steps.is_empty() {
        output::note("the manifests make no pods");
    }
    let specs =
        script.steps.iter().filter_map(|(_, action)| if let Action::Apply(spec) = action { Some(spec) } else { None });
    let unjudged = Vec::from_iter(BTreeSet::from_iter(specs.flat_map(|spec| unjudged_constraints(&spec.pod))));
    if (args.cluster || args.nodes.is_some()) && !unjudged.is_empty() {
        output::note(format_args!("the scheduler would also go by {}, which a plan does not", unjudged.join(" and ")));
    }
    Ok(script)
}
