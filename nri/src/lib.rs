//! The plugin side of the container runtime's NRI protocol.
