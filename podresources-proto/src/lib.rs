//! The kubelet's PodResources protocol.
