//! All that numapod keeps of a container, apart from its size.

use jiff::Timestamp;

use crate::Resource;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ContainerKind {
    #[default]
    App,
    /// An init container with `restartPolicy: Always`.
    Sidecar,
    Init,
    Ephemeral,
}

impl ContainerKind {
    /// Whether it runs for the pod's whole life, and so may hold CPUs.
    pub fn is_long_running(self) -> bool {
        matches!(self, Self::App | Self::Sidecar)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ContainerFacts {
    pub name: String,
    pub kind: ContainerKind,
    /// The runtime's id, without its scheme.
    pub id: Option<String>,
    pub running: bool,
    pub restart_count: u32,
    /// Its `resizePolicy` is `RestartContainer` for CPU.
    pub restarts_on_cpu_resize: bool,
    pub restarts_on_memory_resize: bool,
    /// It has an extended resource, a resource claim, or a `*_VISIBLE_DEVICES` variable.
    pub has_device_sign: bool,
    /// How many it asks for of each extended resource, such as `nvidia.com/gpu`.
    pub extended_resources: Box<[(String, u32)]>,
    /// When its present or previous run ended in an OOM kill.
    pub oom_killed_at: Option<Timestamp>,
}

impl ContainerFacts {
    pub fn restarts_on_resize(&self, resource: Resource) -> bool {
        match resource {
            Resource::Cpu => self.restarts_on_cpu_resize,
            Resource::Memory => self.restarts_on_memory_resize,
        }
    }
}
