//! A plain model of a machine, and sets of CPUs and NUMA nodes.
