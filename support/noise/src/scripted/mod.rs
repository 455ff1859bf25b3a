//! Stand-ins for the kernel's files and for irqbalance, all inside one folder. They panic when they fail.

mod host;
mod irqbalance;

pub use host::Host;
pub use irqbalance::Irqbalance;
