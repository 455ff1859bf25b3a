//! Reads Pods: their sizes through a resize, what they ask of the planner, and what they add to a node's sums.
//!
//! Everything here is pure. A Pod is read once into [`PodFacts`], and all else is computed from those. Methods that
//! take a [`PodSize`] work for any stage of a resize, or for a size that is only being considered.

mod annotations;
mod capacity;
mod condition;
mod container;
mod error;
mod extended;
mod facts;
mod headroom;
mod intent;
mod layout;
mod near_miss;
mod pending;
pub mod quantity;
mod read;
mod resize;
mod resource_claim;
mod rules;
mod size;
mod text;
mod totals;
mod view;

pub use annotations::{is_exposed, is_required};
pub use capacity::{Capacity, Counting, Direction};
pub use condition::{CONDITION, ConditionReason, PlacedCondition};
pub use container::{ContainerFacts, ContainerKind};
pub use error::Error;
pub use extended::is_extended_resource;
pub use facts::{PodFacts, Qos};
pub use headroom::{Headroom, Requests};
pub use intent::Intent;
pub use layout::{Layout, Role, layout};
pub use pending::{PendingReason, PendingResize, ResizeConditions};
pub use resize::ResizeState;
pub use resource_claim::ResourceClaim;
pub use rules::{Alignment, MemoryPolicy, Namespaces, PlacementPolicy, Preferences, Rules, blank_as_default};
pub use size::{PodSize, Resource, Resources, Size};
pub use totals::{Limits, PodLimits};
pub use view::{ContainerView, PodState, PodView};
