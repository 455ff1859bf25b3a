//! The crate's public behaviour, on pods shaped as Kubernetes 1.33 to 1.37 serve them.

mod capacity;
mod eligibility;
mod facts;
mod fixture;
mod headroom;
mod layout;
mod limits;
mod manifests;
mod quantity;
mod resize;
