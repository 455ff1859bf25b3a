//! Draws cores: one mark for each thread, grouped by core, in one strip for each L3 group.
//!
//! The marks alone carry the meaning; colour only helps the eye.

use std::collections::BTreeMap;

use anstyle::Style;
use numapod_topology::{Core, CpuId, CpuSet, Machine, NodeId};

const LINE_WIDTH: usize = 100;
const MAX_STRIP_WIDTH: usize = 48;
const INDENT: &str = "  ";
const GAP: &str = "    ";

/// How one thread is drawn.
#[derive(Clone, Copy)]
pub(crate) struct Mark(pub char, pub Style);

/// An idle CPU that is isolated on the kernel command line.
pub(crate) const ISOLATED: Mark = Mark::plain('~');

impl Mark {
    pub(crate) const fn plain(character: char) -> Self {
        Self(character, Style::new())
    }
}

/// Cores of one L3 group that are drawn together.
struct Strip<'a> {
    l3: String,
    cores: Vec<&'a Core>,
    cpus: String,
}

/// A machine's strips, with the column widths that line them up across all nodes.
pub(crate) struct CoreGrid<'a> {
    strips: BTreeMap<Option<NodeId>, Vec<Strip<'a>>>,
    core_gap: &'static str,
    l3_width: usize,
    marks_width: usize,
    cpus_width: usize,
}

impl<'a> CoreGrid<'a> {
    pub(crate) fn new(machine: &'a Machine) -> Self {
        let mut groups = BTreeMap::<_, Vec<&Core>>::new();
        for core in machine.cores() {
            groups.entry((core.node, core.l3)).or_default().push(core);
        }
        let threads = machine.cores().iter().map(|core| core.cpus.len()).max().unwrap_or(1);
        let core_gap = if threads > 1 { " " } else { "" };
        let cores_per_strip = (MAX_STRIP_WIDTH / (threads + 1)).max(1);

        let mut grid = Self { strips: BTreeMap::new(), core_gap, l3_width: 0, marks_width: 0, cpus_width: 0 };
        for ((node, l3), cores) in groups {
            let strips = cores.len().div_ceil(cores_per_strip);
            for cores in cores.chunks(cores.len().div_ceil(strips)) {
                let strip = Strip {
                    l3: l3.map(|l3| format!("L3#{l3} ")).unwrap_or_default(),
                    cores: cores.to_vec(),
                    cpus: cores.iter().map(|core| &core.cpus).collect::<CpuSet>().to_string(),
                };
                grid.l3_width = grid.l3_width.max(strip.l3.len());
                grid.marks_width = grid.marks_width.max(grid.width_of_marks(&strip));
                grid.cpus_width = grid.cpus_width.max(strip.cpus.len());
                grid.strips.entry(node).or_default().push(strip);
            }
        }
        grid
    }

    /// The lines for one node's cores, or for the cores in no node. Empty if there are none.
    pub(crate) fn draw(&self, node: Option<NodeId>, mark: impl Fn(CpuId) -> Mark) -> String {
        let strip_width = self.l3_width + self.marks_width + INDENT.len() + self.cpus_width + GAP.len();
        let strips = self.strips.get(&node).map_or(&[][..], Vec::as_slice);
        let mut lines = String::new();
        for row in strips.chunks((LINE_WIDTH / strip_width).max(1)) {
            let row: Vec<String> = row.iter().map(|strip| self.draw_strip(strip, &mark)).collect();
            lines.extend([INDENT, row.join(GAP).trim_end(), "\n"]);
        }
        lines
    }

    fn draw_strip(&self, strip: &Strip<'_>, mark: impl Fn(CpuId) -> Mark) -> String {
        let draw_core = |core: &&Core| -> String {
            core.cpus.iter().map(&mark).map(|Mark(character, style)| format!("{style}{character}{style:#}")).collect()
        };
        let marks = strip.cores.iter().map(draw_core).collect::<Vec<_>>().join(self.core_gap);
        let padding = " ".repeat(self.marks_width - self.width_of_marks(strip));
        let Self { l3_width, cpus_width, .. } = *self;
        format!("{:l3_width$}{marks}{padding}{INDENT}{:cpus_width$}", strip.l3, strip.cpus)
    }

    fn width_of_marks(&self, strip: &Strip<'_>) -> usize {
        strip.cores.iter().map(|core| core.cpus.len() + self.core_gap.len()).sum::<usize>() - self.core_gap.len()
    }
}
