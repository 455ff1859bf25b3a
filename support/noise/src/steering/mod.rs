//! Keeps interrupts and unbound workqueues off exclusive CPUs, and puts their masks back.
//!
//! Each mask is a function of its original value and the [`Goal`], so placing, resizing and releasing are the same
//! code. A value that numapod did not write is another's, and becomes the original.

mod ban;
mod goal;
mod irqbalance;
mod masks;
mod problems;
mod retry;
mod roots;
mod steerer;

pub use goal::{Goal, Steer};
pub use roots::Roots;
pub use steerer::{Steerer, Step};

pub use crate::record::{Record, Target, boot_id};
