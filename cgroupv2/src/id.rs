//! Identifies a cgroup by what it is to Kubernetes, whatever the driver and runtime call its folder.

use std::{fmt, sync::Arc};

/// A QoS class that has a cgroup of its own. Guaranteed pods lie directly under the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QosClass {
    Burstable,
    BestEffort,
}

impl QosClass {
    pub const ALL: [Self; 2] = [Self::Burstable, Self::BestEffort];

    /// The class as the kubelet spells it in folder names.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Burstable => "burstable",
            Self::BestEffort => "besteffort",
        }
    }
}

/// One cgroup of the kubelet's tree. Parents sort before their children.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CgroupId {
    /// `kubepods`.
    Root,
    Qos(QosClass),
    /// By UID, written with dashes. For a static pod that is its configuration hash.
    Pod(Arc<str>),
    /// By pod UID and the runtime's container id. Pause containers are among them.
    Container(Arc<str>, Arc<str>),
}

impl CgroupId {
    /// The UID of the pod that this cgroup is, or lies in.
    pub fn pod_uid(&self) -> Option<&Arc<str>> {
        match self {
            Self::Root | Self::Qos(_) => None,
            Self::Pod(uid) | Self::Container(uid, _) => Some(uid),
        }
    }
}

impl fmt::Display for CgroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => f.write_str("kubepods"),
            Self::Qos(class) => write!(f, "kubepods/{}", class.as_str()),
            Self::Pod(uid) => write!(f, "pod{}", uid.escape_debug()),
            Self::Container(uid, id) => write!(f, "pod{}/{}", uid.escape_debug(), id.escape_debug()),
        }
    }
}
