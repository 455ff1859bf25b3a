//! The agent's gRPC protocol, and the ways to reach and to be a gRPC server on a Unix socket.

pub mod authority;
mod connect;

pub use connect::connect;

/// The `numapod.v1` messages, client and server.
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/numapod.v1.rs"));
}

/// The protocol as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
