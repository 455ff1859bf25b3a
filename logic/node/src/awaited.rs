//! The part of the tree that matters to the pods which the runtime is holding.
//!
//! A reply to the runtime must not wait for the rest of the node. A pod depends only on those that can run on its
//! exclusive CPUs, and on those that they depend on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use numapod_topology::CpuSet;

use crate::claims::Claims;
use crate::cpusets::{Counting, Cpusets};
use crate::observed::Tree;
use crate::settings::{Isolation, Settings};

pub(crate) fn around<'a>(tree: Tree<'a>, claims: &Claims, awaited: &[Arc<str>], settings: &Settings) -> Tree<'a> {
    // A partition changes what every other cgroup runs on. Any that is below `kubepods` shows there.
    let root = tree.observed.root().map(|root| &root.state);
    if settings.isolation == Isolation::Partition
        || root.is_none_or(|root| !root.cpus_exclusive.is_empty() || root.partition.is_in_force())
    {
        return tree;
    }

    // A write to a QoS cgroup moves all its pods, so they count as one.
    let group = |own: usize| tree.entries[own].parent.filter(|&it| tree.entries[it].parent.is_some()).unwrap_or(own);
    let cpusets = Cpusets::new(&tree);
    let mut groups = BTreeMap::new();
    for entry in &tree.pods {
        let new = |&index: &usize| Group { held: CpuSet::new(), reach: cpusets.reach(index, Counting::Reload) };
        let group = groups.entry(group(entry.own())).or_insert_with_key(new);
        claims.in_force(entry.uid, entry.pod).iter().for_each(|claim| group.held |= &claim.held());
    }
    let held: CpuSet = groups.values().map(|group| &group.held).collect();

    let mut kept = BTreeSet::new();
    for own in tree.pods.iter().filter(|entry| awaited.contains(entry.uid)).map(|entry| group(entry.own())) {
        // A QoS cgroup that is clear of all exclusive CPUs can stay as it is.
        if !groups[&own].held.is_empty() || !groups[&own].reach.is_disjoint(&held) {
            kept.insert(own);
        }
    }
    loop {
        let (wanted, count): (CpuSet, _) = (kept.iter().map(|index| &groups[index].held).collect(), kept.len());
        kept.extend(groups.iter().filter(|(_, it)| !it.reach.is_disjoint(&wanted)).map(|(&index, _)| index));
        if kept.len() == count {
            return tree.only(|entry| awaited.contains(entry.uid) || kept.contains(&group(entry.own())));
        }
    }
}

/// A Guaranteed pod, or a QoS cgroup with its pods.
struct Group {
    held: CpuSet,
    reach: CpuSet,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixture::*;

    fn pods_around(node: &mut Fixture, awaited: &str) -> Vec<String> {
        node.cycle();
        let claims = node.claims.as_ref().unwrap();
        let tree = around(Tree::new(&node.observed), claims, &[awaited.into()], &node.settings);
        tree.pods.iter().map(|entry| entry.uid.to_string()).collect()
    }

    fn settled() -> Fixture {
        let best_effort = facts("batch", json!({"containers": [{"name": "app"}]}));
        let mut node = Fixture::with([single("db", "2"), single("proxy", "1"), single("web", "500m"), best_effort]);
        node.settle();
        node
    }

    #[test]
    fn a_pod_whose_cpus_are_clear_depends_on_no_other() {
        for pod in ["db", "web", "batch"] {
            assert_eq!(pods_around(&mut settled(), pod), [pod]);
        }
    }

    #[test]
    fn a_new_placement_depends_on_all_who_are_on_the_node_pool() {
        let mut node = settled();
        node.run(single("new", "2"));
        assert_eq!(pods_around(&mut node, "new"), ["batch", "new", "web"]);
    }

    #[test]
    fn with_partitions_every_pod_matters() {
        let mut node = settled();
        node.settings.isolation = Isolation::Partition;
        assert_eq!(pods_around(&mut node, "db"), ["batch", "db", "proxy", "web"]);
    }
}
