//! Folder names under each cgroup driver and runtime, in both directions.
//!
//! A UID or container id becomes part of a path or unit name only if it is a plain word.

use std::sync::Arc;

use crate::QosClass;

/// The sub-cgroup in which crun runs a container under the systemd driver.
pub(crate) const CRUN_INNER: &str = "container";

/// Who makes the kubelet's cgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Systemd,
    Cgroupfs,
}

impl Driver {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Systemd => "systemd",
            Self::Cgroupfs => "cgroupfs",
        }
    }
}

#[derive(Debug)]
pub(crate) struct Names {
    pub(crate) driver: Driver,
    /// What the names of the root's children start with. A slice's name repeats those of all its ancestors.
    stem: String,
}

impl Names {
    /// The names under `folder`, if that is the kubelet's root.
    pub(crate) fn under_root(folder: &str) -> Option<Self> {
        if folder == "kubepods" {
            return Some(Self { driver: Driver::Cgroupfs, stem: String::new() });
        }
        let slice = folder.strip_suffix(".slice")?;
        (slice == "kubepods" || slice.ends_with("-kubepods"))
            .then(|| Self { driver: Driver::Systemd, stem: format!("{slice}-") })
    }

    pub(crate) fn class(&self, class: QosClass) -> String {
        match self.driver {
            Driver::Systemd => format!("{}{}.slice", self.stem, class.as_str()),
            Driver::Cgroupfs => class.as_str().to_owned(),
        }
    }

    pub(crate) fn class_of(&self, folder: &str) -> Option<QosClass> {
        QosClass::ALL.into_iter().find(|class| self.class(*class) == folder)
    }

    pub(crate) fn pod(&self, class: Option<QosClass>, uid: &str) -> Option<String> {
        is_word(uid).then(|| match (self.driver, class) {
            (Driver::Cgroupfs, _) => format!("pod{uid}"),
            (Driver::Systemd, None) => format!("{}pod{}.slice", self.stem, uid.replace('-', "_")),
            (Driver::Systemd, Some(class)) => {
                format!("{}{}-pod{}.slice", self.stem, class.as_str(), uid.replace('-', "_"))
            }
        })
    }

    pub(crate) fn pod_of(&self, class: Option<QosClass>, folder: &str) -> Option<Arc<str>> {
        let uid = match self.driver {
            Driver::Cgroupfs => folder.strip_prefix("pod")?.to_owned(),
            Driver::Systemd => {
                let mut rest = folder.strip_prefix(&self.stem)?.strip_suffix(".slice")?;
                if let Some(class) = class {
                    rest = rest.strip_prefix(class.as_str())?.strip_prefix('-')?;
                }
                rest.strip_prefix("pod")?.replace('_', "-")
            }
        };
        is_word(&uid).then(|| uid.into())
    }

    /// The names that containerd and CRI-O would give this container.
    pub(crate) fn containers(&self, id: &str) -> impl Iterator<Item = String> {
        let (prefixes, suffix) = self.container_affixes();
        prefixes.into_iter().filter(move |_| is_word(id)).map(move |prefix| format!("{prefix}{id}{suffix}"))
    }

    pub(crate) fn container_of<'a>(&self, folder: &'a str) -> Option<&'a str> {
        let (prefixes, suffix) = self.container_affixes();
        let rest = folder.strip_suffix(suffix)?;
        let id = prefixes.into_iter().rev().find_map(|prefix| rest.strip_prefix(prefix))?;
        // CRI-O's monitor of a container has a cgroup beside the container's.
        (is_word(id) && !id.starts_with("conmon-")).then_some(id)
    }

    fn container_affixes(&self) -> ([&'static str; 2], &'static str) {
        match self.driver {
            Driver::Systemd => (["cri-containerd-", "crio-"], ".scope"),
            Driver::Cgroupfs => (["", "crio-"], ""),
        }
    }
}

/// The length leaves room for the rest of a folder name, which may have 255 bytes.
fn is_word(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}
