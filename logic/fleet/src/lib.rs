//! What is known of nodes from afar, and how one is chosen for a pod. No I/O and no clock.
//!
//! An agent publishes its [`Status`] in a [`NodePlacement`]. A [`Reader`] turns that into a [`Node`], which holds the
//! agent's own allocator. So the scheduler, the controller and the command line get the answers that the agent would give.

mod choice;
mod claims;
mod constraints;
mod layout;
mod moves;
mod node;
mod packed;
mod reader;
mod resource;
mod status;

pub use choice::{Arrival, Refusal, Verdict, points, score};
pub use claims::{Claims, PodClaim};
pub use constraints::{Constraints, unjudged_constraints};
pub use layout::Layout;
pub use node::{Node, Resize, Standing};
pub use packed::Packed;
pub use reader::{Malformed, Reader};
pub use resource::{HOW_TO_TURN_ON, NodePlacement};
pub use status::{Counts, Finding, HEARTBEAT, Status};
