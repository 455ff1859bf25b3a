//! The whole controller against a scripted API server and Prometheus. The tests play the kubelet.

mod admission;
mod leadership;
mod ownership;
mod queries;
mod resizing;
mod server;
mod stage;
