//! What the agent, the controller and the command line share to run beside Kubernetes.

pub mod connections;
pub mod election;
pub mod events;
pub mod http;
pub mod list;
pub mod request;
pub mod shutdown;
