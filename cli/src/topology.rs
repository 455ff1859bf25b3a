//! `numapod topology`: a machine as placement sees it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use numapod_manifest::Input;
use numapod_topology::{CpuId, CpuSet, Description, Machine, NodeSet, NumaNode};

use crate::core_grid::{CoreGrid, ISOLATED, Mark};
use crate::input;
use crate::output::{self, HEADING, Output, bytes, counted};
use crate::verdict::Verdict;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    machine: MachineArgs,
    /// Save the machine as hwloc XML for --topology, and print nothing; - is standard output
    #[arg(long, value_name = "FILE.xml", conflicts_with = "format")]
    export: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

/// Which machine a command works on.
#[derive(clap::Args)]
#[group(multiple = false)]
pub(crate) struct MachineArgs {
    /// In place of this machine, one saved by `numapod topology --export` or by lstopo
    #[arg(long, value_name = "FILE.xml")]
    topology: Option<PathBuf>,
    /// In place of this machine, a made-up one, such as "pack:2 [numa(memory=16GiB)] core:4 pu:2"
    #[arg(long, value_name = "STRING")]
    synthetic: Option<String>,
}

impl MachineArgs {
    pub(crate) fn load(&self) -> Result<Description> {
        if let Some(path) = &self.topology {
            let Input { name, text } = input::read(path)?;
            Description::from_xml(text).context(name)
        } else if let Some(description) = &self.synthetic {
            Description::synthetic(description).context("--synthetic")
        } else {
            Ok(Description::detect()?)
        }
    }
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let Description { machine, xml } = args.machine.load()?;
    match args.export {
        Some(path) if path == Path::new("-") => output::print(xml)?,
        Some(path) => fs::write(&path, xml).with_context(|| format!("cannot write {}", path.display()))?,
        None => args.output.print(&machine, || Picture(&machine))?,
    }
    Ok(Verdict::Fine)
}

struct Picture<'a>(&'a Machine);

impl Display for Picture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let machine = self.0;
        let counts = [
            counted(machine.online().len(), "CPU"),
            counted(machine.cores().len(), "core"),
            counted(machine.l3_groups().len(), "L3 group"),
            counted(machine.nodes().len(), "NUMA node"),
        ];
        writeln!(f, "{}\n", counts.join(", "))?;

        let is_hybrid = machine.cores().iter().any(|core| core.kind > 0);
        let mark = |cpu: CpuId| match machine.core_of(cpu) {
            _ if machine.isolated().contains(cpu) => ISOLATED,
            Some(core) if is_hybrid => Mark::plain(char::from_digit(core.kind, 10).unwrap_or('9')),
            _ => Mark::plain('o'),
        };
        let grid = CoreGrid::new(machine);
        for node in machine.nodes() {
            writeln!(f, "{HEADING}NUMA node {}{HEADING:#}: {}", node.id, contents(node))?;
            f.write_str(&grid.draw(Some(node.id), mark))?;
            self.write_distances(f, node)?;
        }
        let stray: CpuSet = machine.cores().iter().filter(|core| core.node.is_none()).map(|core| &core.cpus).collect();
        if !stray.is_empty() {
            write!(
                f,
                "{HEADING}In no NUMA node{HEADING:#}: {}\n{}",
                counted(stray.len(), "CPU"),
                grid.draw(None, mark)
            )?;
        }

        let legend = if is_hybrid { "0-9 a CPU, by its kind of core (0 is the fastest)" } else { "o a CPU" };
        write!(f, "\n{legend}")?;
        if !machine.isolated().is_empty() {
            write!(f, "   {} isolated ({})", ISOLATED.0, machine.isolated())?;
        }
        if machine.cores().len() < machine.online().len() {
            f.write_str("   threads of one core are side by side")?;
        }
        writeln!(f)
    }
}

impl Picture<'_> {
    /// Groups the other nodes by distance, which stays short where a matrix would have 64 columns.
    fn write_distances(&self, f: &mut fmt::Formatter<'_>, from: &NumaNode) -> fmt::Result {
        let mut by_distance = BTreeMap::<u32, NodeSet>::new();
        for to in self.0.nodes().iter().filter(|to| to.id != from.id) {
            by_distance.entry(self.0.distance(from.id, to.id)).or_default().insert(to.id);
        }
        let describe = |(distance, nodes): (u32, NodeSet)| {
            format!("{distance} to {} {nodes}", if nodes.len() == 1 { "node" } else { "nodes" })
        };
        let groups: Vec<String> = by_distance.into_iter().map(describe).collect();
        if groups.is_empty() { Ok(()) } else { writeln!(f, "  distance {}", groups.join("; ")) }
    }
}

fn contents(node: &NumaNode) -> String {
    let cpus = if node.cpus.is_empty() { "no CPUs".to_owned() } else { counted(node.cpus.len(), "CPU") };
    let memory = match node.memory_bytes {
        0 => "no memory".to_owned(),
        size => format!("{} {}", bytes(size), node.memory_kind),
    };
    let hugepages =
        node.hugepages.iter().map(|(page, total)| format!("{} in {} hugepages", bytes(*total), bytes(*page)));
    [cpus, memory].into_iter().chain(hugepages).collect::<Vec<_>>().join(", ")
}
