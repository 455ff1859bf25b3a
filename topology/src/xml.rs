//! Reads the elements of hwloc's XML that placement needs, in one pass.
//!
//! hwloc's own importer is not used: it aborts or crashes on damaged files, prints to standard error, names
//! no line, and accepts different XML depending on which of its plugins are installed.

use std::str::FromStr;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::inventory::{Inventory, Latencies, ListedNode};
use crate::kinds::CpuKind;
use crate::{CpuId, CpuSet, Error, ID_LIMIT, NodeId};

/// The name of the `info` element that lists isolated CPUs.
pub(crate) const ISOLATED_INFO: &str = "NumapodIsolatedCPUs";

const NOT_HWLOC: &str = "this is not hwloc XML; unpack it if it is compressed, or make one on the machine with \
    `numapod topology --export node.xml` or `lstopo --disallowed node.xml`";
const HWLOC_1: &str =
    "this is the format of hwloc 1; convert it with hwloc 2: `lstopo --disallowed -i old.xml new.xml`";

/// The bit of a distance matrix's `kind` that marks latencies.
const MEANS_LATENCY: u64 = 1 << 2;

/// An open element, as far as it gives meaning to what is inside it.
#[derive(Clone, Copy)]
enum Scope {
    Node,
    Kind,
    Latencies,
    LatencyNodes,
    LatencyValues,
    Other,
}

pub(crate) fn read(xml: &str) -> Result<Inventory, Error> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut inventory = Inventory::default();
    let mut open = Vec::new();
    loop {
        let offset = reader.buffer_position();
        let step = match reader.read_event() {
            Ok(Event::Start(element)) => {
                enter(&mut inventory, &Element(element), open.last().copied()).map(|scope| open.push(scope))
            }
            Ok(Event::Text(text)) => read_text(&mut inventory, &text, open.last().copied()),
            Ok(Event::End(_)) => match open.pop() {
                _ if open.is_empty() => return Ok(inventory),
                Some(Scope::Latencies) if !inventory.latencies.is_square() => {
                    Err("the distances do not match their list of nodes".into())
                }
                _ => Ok(()),
            },
            Ok(Event::Eof) | Err(_) if open.is_empty() => return Err(Error::Xml { line: 1, cause: NOT_HWLOC.into() }),
            Ok(Event::Eof) => Err("the file ends before </topology>".into()),
            Ok(_) => Ok(()),
            Err(cause) => Err(cause.to_string()),
        };
        step.map_err(|cause| Error::Xml { line: line_at(xml, offset), cause })?;
    }
}

fn line_at(text: &str, offset: u64) -> usize {
    1 + text.bytes().zip(0..offset).filter(|(byte, _)| *byte == b'\n').count()
}

fn enter(inventory: &mut Inventory, element: &Element, parent: Option<Scope>) -> Result<Scope, String> {
    let name = element.0.name();
    let Some(parent) = parent else {
        if name.as_ref() != "topology" {
            return Err(NOT_HWLOC.into());
        }
        return match element.optional::<String>("version")? {
            None => Err(HWLOC_1.into()),
            Some(version) if version.starts_with("2.") || version.starts_with("3.") => Ok(Scope::Other),
            Some(version) => Err(format!(
                "the format {} is not that of hwloc 2 or 3; use `numapod topology --export node.xml` on the machine",
                excerpt(&version)
            )),
        };
    };
    match (name.as_ref(), parent) {
        ("object", _) => return enter_object(inventory, element),
        ("page_type", Scope::Node) => {
            let pages = (element.required("size")?, element.required("count")?);
            if let Some(node) = inventory.nodes.last_mut() {
                node.pages.push(pages);
            }
        }
        ("cpukind", _) => {
            let efficiency = element.optional("forced_efficiency")?;
            inventory.kinds.push(CpuKind::new(element.cpus()?, efficiency));
            return Ok(Scope::Kind);
        }
        ("info", Scope::Kind) => {
            if let Some(kind) = inventory.kinds.last_mut() {
                kind.note(&element.required::<String>("name")?, &element.required::<String>("value")?);
            }
        }
        ("info", _) if element.is("name", ISOLATED_INFO)? => inventory.isolated |= &element.required("value")?,
        ("distances2", _) if inventory.latencies.nodes.is_empty() && element.holds_node_latencies()? => {
            return Ok(Scope::Latencies);
        }
        ("indexes", Scope::Latencies) => return Ok(Scope::LatencyNodes),
        ("u64values", Scope::Latencies) => return Ok(Scope::LatencyValues),
        _ => {}
    }
    Ok(Scope::Other)
}

fn enter_object(inventory: &mut Inventory, element: &Element) -> Result<Scope, String> {
    match element.required::<String>("type")?.as_str() {
        "PU" => {
            let cpu = CpuId(element.required("os_index")?);
            if !inventory.online.insert(cpu) {
                return Err(format!("CPU {cpu} is listed twice, or is past the largest id, {}", ID_LIMIT - 1));
            }
        }
        "Core" => inventory.cores.push(element.cpus()?),
        "L3Cache" => inventory.l3_groups.push(element.cpus()?),
        "Package" => inventory.packages.push(element.cpus()?),
        "NUMANode" => {
            inventory.nodes.push(ListedNode {
                id: NodeId(element.required("os_index")?),
                near_cpus: element.cpus()?,
                subtype: element.optional("subtype")?,
                total_bytes: element.optional("local_memory")?.unwrap_or(0),
                pages: Vec::new(),
            });
            return Ok(Scope::Node);
        }
        _ => {}
    }
    Ok(Scope::Other)
}

fn read_text(inventory: &mut Inventory, text: &str, scope: Option<Scope>) -> Result<(), String> {
    let Latencies { nodes, values } = &mut inventory.latencies;
    let numbers = match scope {
        Some(Scope::LatencyNodes) => nodes,
        Some(Scope::LatencyValues) => values,
        _ => return Ok(()),
    };
    for word in text.split_whitespace() {
        numbers.push(word.parse().map_err(|_| format!("{} in the distances is not a number", excerpt(word)))?);
    }
    Ok(())
}

struct Element<'a>(BytesStart<'a>);

impl Element<'_> {
    fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>, String> {
        let Some(attribute) = self.0.try_get_attribute(name).map_err(|cause| cause.to_string())? else {
            return Ok(None);
        };
        let text = attribute.value;
        text.parse().map(Some).map_err(|_| format!("{} is not a valid {name}", excerpt(&text)))
    }

    fn required<T: FromStr>(&self, name: &str) -> Result<T, String> {
        self.optional(name)?.ok_or_else(|| format!("the attribute {name} is missing"))
    }

    fn is(&self, name: &str, value: &str) -> Result<bool, String> {
        Ok(self.optional::<String>(name)?.is_some_and(|found| found == value))
    }

    fn holds_node_latencies(&self) -> Result<bool, String> {
        let is_of_nodes = self.is("type", "NUMANode")? && self.is("indexing", "os")?;
        Ok(is_of_nodes && self.required::<u64>("kind")? & MEANS_LATENCY != 0)
    }

    fn cpus(&self) -> Result<CpuSet, String> {
        self.required("cpuset").map(|Mask(cpus)| cpus)
    }
}

/// hwloc's bitmap: 32-bit words in hexadecimal, highest first, with zero words left blank (`0x3,,0x0`).
struct Mask(CpuSet);

impl FromStr for Mask {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let mut cpus = CpuSet::new();
        for (word, base) in text.rsplit(',').zip((0..ID_LIMIT).step_by(32)).filter(|(word, _)| !word.is_empty()) {
            let bits = u32::from_str_radix(word.trim_start_matches("0x"), 16).map_err(drop)?;
            cpus.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| CpuId(base + bit)));
        }
        Ok(Self(cpus))
    }
}

fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(32).collect::<String>())
}
