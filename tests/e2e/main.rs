//! numapod on the lab's real kubelet, containerd, systemd and kernel. See `docs/testing.md`.
//!
//! Those marked slow do not fit in CI's time, and run in `tests/lab/e2e-full`.
//! Any test can run alone or in any order. They run by name, though, and the names are chosen so that neighbours
//! want the same pods and settings: a pod takes many seconds to start, and a change of kubelet policy far more.

mod cast;
mod ceilings;
mod chart;
mod controller;
mod devices;
mod dra;
mod drift;
mod extended;
mod faults;
mod figures;
mod foreign;
mod harm;
mod masks;
mod monitoring;
mod noise;
mod placement;
mod platforms;
mod programs;
mod reload;
mod reports;
mod resize;
mod scheduler;
mod settings;
mod stand_ins;
mod static_policy;
mod traces;
mod twin;
mod uninstall;
mod upgrade;
mod with_a_reboot;
mod witness;
