//! A machine in hwloc's XML: what detection and synthetic strings produce, and what travels between machines.
//!
//! Every machine is read from this one form, so an exported node gives the very model that its agent has.

use std::path::Path;

use hwlocality::Topology;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder};
use hwlocality::topology::export::xml::XMLExportFlags;

use crate::{CpuSet, Error, Machine, read_isolated, synthetic, xml};

/// A machine and the hwloc XML that describes it.
#[derive(Clone, Debug)]
pub struct Description {
    pub machine: Machine,
    pub xml: String,
}

impl Description {
    /// The machine that this process runs on.
    pub fn detect() -> Result<Self, Error> {
        // The process's own cpuset must not hide CPUs, and hwloc must not hop onto exclusive ones to probe them.
        let flags = BuildFlags::INCLUDE_DISALLOWED | BuildFlags::DONT_CHANGE_BINDING;
        let xml = export(Topology::builder().with_flags(flags).map_err(hwloc_error)?)?;
        Self::from_xml(record_isolated(xml, &read_isolated(Path::new("/sys"))?))
    }

    /// A made-up machine, in hwloc's synthetic syntax: `pack:2 [numa(memory=16GiB)] core:4 pu:2`.
    pub fn synthetic(description: &str) -> Result<Self, Error> {
        let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
        synthetic::check(&description).map_err(Error::Synthetic)?;
        let description = synthetic::with_sizes_in_bytes(&description).map_err(Error::Synthetic)?;
        let builder = Topology::builder()
            .from_synthetic(&description)
            .map_err(|_| Error::Synthetic("hwloc does not know its types, their order or their attributes".into()))?;
        Self::from_xml(export(builder)?)
    }

    pub fn from_xml(xml: String) -> Result<Self, Error> {
        Ok(Self { machine: Machine::from_xml(&xml)?, xml })
    }
}

impl Machine {
    /// See [`Description::detect`].
    pub fn detect() -> Result<Self, Error> {
        Ok(Description::detect()?.machine)
    }

    /// Reads the XML of hwloc 2 or 3, as `lstopo` and [`Description`] write it.
    pub fn from_xml(xml: &str) -> Result<Self, Error> {
        Self::new(xml::read(xml)?.into_parts())
    }
}

fn export(builder: TopologyBuilder) -> Result<String, Error> {
    let topology = builder.build().map_err(hwloc_error)?;
    let xml = topology.export_xml(XMLExportFlags::empty()).map_err(hwloc_error)?;
    Ok(xml.as_raw().to_string_lossy().into_owned())
}

fn hwloc_error(cause: impl ToString) -> Error {
    Error::Hwloc(cause.to_string())
}

/// hwloc does not know of isolated CPUs. They go among the root object's `info` elements, which its tools keep.
fn record_isolated(xml: String, isolated: &CpuSet) -> String {
    if isolated.is_empty() {
        return xml;
    }
    xml.replacen("<info ", &format!("<info name=\"{}\" value=\"{isolated}\"/>\n    <info ", xml::ISOLATED_INFO), 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn isolated_cpus_survive_an_export_and_a_pass_through_hwloc() {
        let isolated: CpuSet = "2-3,6".parse().unwrap();
        let xml = record_isolated(Description::synthetic("pack:2 core:4 pu:1").unwrap().xml, &isolated);
        assert_eq!(Machine::from_xml(&xml).unwrap().isolated(), &isolated);

        let rewritten = export(Topology::builder().from_xml(&xml).unwrap()).unwrap();
        assert_eq!(Machine::from_xml(&rewritten).unwrap().isolated(), &isolated);
    }
}
