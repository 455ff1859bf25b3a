//! Chooses CPUs and memory nodes for pods, and says why.
