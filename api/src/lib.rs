//! The agent's gRPC protocol.
