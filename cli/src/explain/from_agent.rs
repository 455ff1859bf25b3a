//! A pod as its agent knows it, through the agent's socket or its `NodePlacement`.

use std::fmt;

use anyhow::{Context, Result};
use numapod_api::v1;
use numapod_node::Mode;
use serde::Serialize;

use super::lines::{write_details, write_headline, write_resize};
use crate::answers::{self, Pod};
use crate::findings;
use crate::fleet::Published;
use crate::output::{Table, or_dash, printable};

#[derive(Serialize)]
pub(super) struct Explanation {
    pod: Located,
    details: Vec<String>,
    findings: Vec<v1::Finding>,
    mode: String,
    unjudged: Vec<String>,
    /// For a waiting or short pod, the fewest pods whose move would make room. Empty if no move would.
    #[serde(skip_serializing_if = "Option::is_none")]
    moves: Option<Vec<String>>,
    #[serde(skip)]
    typed: Pod,
}

#[derive(Serialize)]
struct Located {
    #[serde(flatten)]
    pod: v1::Pod,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
}

impl Explanation {
    pub(super) fn of_message(message: v1::Explanation) -> Result<Self> {
        let v1::Explanation { pod, details, findings, mode, unjudged } = message;
        let pod = pod.context("the agent's answer has no pod")?;
        Ok(Self {
            typed: (&pod).try_into()?,
            pod: Located { pod, node: None },
            details,
            findings,
            mode,
            unjudged,
            moves: None,
        })
    }

    /// `None` if the node does not list the pod.
    pub(super) fn of_published(
        Published { node, report, .. }: &Published,
        namespace: &str,
        name: &str,
    ) -> Option<Self> {
        let pods = || report.placements.pods.iter().zip(&report.pods);
        let (pod, own) = pods().find(|(pod, _)| pod.namespace == namespace && pod.name == name)?;
        let findings = report.status.findings.iter().filter(|it| it.namespace == namespace && it.pod == name);
        let mut explanation = Self::of_message(v1::Explanation {
            pod: Some(pod.clone()),
            details: own.details.clone(),
            findings: findings.cloned().collect(),
            mode: report.status.mode.clone(),
            unjudged: report.status.unjudged.clone(),
        })
        .ok()?;
        // One that was force-deleted has a claim and no name.
        let name_of = |uid: String| {
            let found = pods().find(|(other, _)| other.uid == uid);
            found.map_or(format!("the pod with UID {uid}"), |(pod, _)| format!("{}/{}", pod.namespace, pod.name))
        };
        let moves = || node.fewest_to_move(&pod.uid).unwrap_or_default().into_iter().map(name_of).collect();
        explanation.moves = explanation.typed.is_owed_cpus().then(moves);
        explanation.pod.node = Some(report.status.node.clone());
        Some(explanation)
    }

    pub(super) fn is_finding(&self) -> bool {
        !self.findings.is_empty() || !self.unjudged.is_empty() || self.typed.is_at_fault(&answers::mode(&self.mode))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { typed: pod, mode, details, findings, unjudged, moves, .. } = self;
        let place = self.pod.node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
        write_headline(f, &pod.to_string(), format_args!("{}{place}", pod.state), &pod.reason)?;
        if !pod.cpus.is_empty() {
            let memory = if pod.bound_mems.is_empty() {
                format!("planned on NUMA node {}", or_dash(&pod.mems))
            } else {
                format!("bound to NUMA node {}", pod.bound_mems)
            };
            writeln!(f, "It holds CPUs {}, with its memory {memory}.", pod.cpus)?;
            if !pod.applied {
                let is_plan = answers::mode(mode).is(Mode::Audit);
                let cause = if is_plan { "it is only a plan" } else { "a write is outstanding or fails" };
                writeln!(f, "The kernel does not show this: {cause}.")?;
            }
        }
        if pod.lost_cpus {
            writeln!(f, "It has lost its exclusive CPUs.")?;
        }
        write_resize(f, pod.pending_resize.as_ref())?;
        match moves.as_deref() {
            None => {}
            Some([]) => writeln!(f, "Moving other pods off the node would not make room.")?,
            Some(moves) => writeln!(f, "Moving {} off the node would make room.", printable(moves.join(" and ")))?,
        }
        let mut containers = Table::new(["CONTAINER", "ROLE", "CPUS"]);
        for container in &pod.containers {
            containers.row([&container.name, &container.role, &container.cpus]);
        }
        write!(f, "\n{containers}")?;
        write_details(f, details)?;
        unjudged.iter().try_for_each(|what| writeln!(f, "\ncannot judge {}", printable(what)))?;
        if findings.is_empty() { Ok(()) } else { write!(f, "\n{}", findings::table(&findings::read(findings))) }
    }
}
