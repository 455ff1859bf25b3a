//! Stage 5. Puts the due changes in an order that is safe after each write, since the agent may be killed after any.
//!
//! There is no fixed order. `steps` proposes the next value of a cpuset file, `check` tries it on the model of
//! effective cpusets, and a step that passes is taken. That goes on until none passes.
//!
//! A file write is quick, but systemd undoes it when it applies the unit. So a cpuset narrows through its file first
//! and systemd is called afterwards, while it widens through systemd alone. Calls are made once no file is left to write.

mod check;
mod limits;
mod list;
mod own_pod;
mod steps;
#[cfg(test)]
mod tests;
mod writes;

pub(crate) use own_pod::leave_exclusive_cpus;
pub(crate) use writes::{order, order_awaited};
