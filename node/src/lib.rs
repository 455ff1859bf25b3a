//! The node as a state machine: events in; cgroup writes, effects and findings out.
