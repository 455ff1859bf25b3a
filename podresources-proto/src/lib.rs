//! The kubelet's PodResources protocol, client and server.
//!
//! The agent calls it on the kubelet's socket, and serves it on its own with numapod's placements merged in.

include!(concat!(env!("OUT_DIR"), "/v1.rs"));

/// The protocol as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
