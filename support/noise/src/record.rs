//! What each mask held before numapod changed it. It is saved before the change that it describes.
//!
//! It is a file, since it belongs to no cgroup and a large machine's can pass the 64 KB of an extended attribute.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use numapod_topology::CpuSet;
use serde::{Deserialize, Serialize};

/// In the folder of the agent's socket.
pub const FILE_NAME: &str = "steering.json";
const MAX_BYTES: u64 = 8 << 20;
const MAX_MASKS: usize = 1 << 16;
/// The most values of numapod's that one mask, or the ban, is known by.
pub(crate) const MAX_VALUES: usize = 16;

/// A file that holds a mask. They are written in this order, so that a new interrupt starts on the right CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    DefaultAffinity,
    Workqueues,
    #[serde(untagged)]
    Interrupt(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Changed {
    pub original: CpuSet,
    /// numapod's values that the file may hold. Any other is another writer's, and the new original.
    pub ours: Vec<CpuSet>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ban {
    /// Tells one run of irqbalance from the next, which has forgotten the ban.
    pub instance: String,
    pub original: CpuSet,
    pub wanted: CpuSet,
    /// What irqbalance may still show, as it takes a ban up only at its next scan.
    pub earlier: Vec<CpuSet>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub(crate) masks: BTreeMap<Target, Changed>,
    pub(crate) ban: Option<Ban>,
    /// The interrupts that existed at the last reading. Any other started with numapod's default affinity.
    pub(crate) known: BTreeSet<u32>,
    /// Those that the kernel refused to move, though their files are writable.
    pub(crate) refused: BTreeSet<u32>,
}

/// Most masks are alike, so each value is stored once.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    boot: String,
    masks: Vec<(Changed, Vec<Target>)>,
    ban: Option<Ban>,
    known: BTreeSet<u32>,
    refused: BTreeSet<u32>,
}

impl Record {
    /// Whether there is nothing to put back.
    pub(crate) fn is_empty(&self) -> bool {
        self.masks.is_empty() && self.ban.is_none()
    }

    /// With no file, or one of another boot, it is empty.
    pub(crate) fn load(path: &Path, boot: &str) -> io::Result<Self> {
        let mut json = Vec::new();
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            file => file?.take(MAX_BYTES).read_to_end(&mut json)?,
        };
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, "it is not well formed");
        let Stored { boot: its_boot, masks, ban, known, refused } =
            serde_json::from_slice(&json).map_err(|_| malformed())?;
        let is_sound = masks.iter().map(|(_, targets)| targets.len()).sum::<usize>() <= MAX_MASKS
            && masks.iter().all(|(changed, _)| !changed.original.is_empty() && changed.ours.len() <= MAX_VALUES)
            && ban.as_ref().is_none_or(|ban| ban.earlier.len() <= MAX_VALUES);
        if !is_sound {
            return Err(malformed());
        }
        if its_boot != boot {
            return Ok(Self::default());
        }
        let masks = masks.iter().flat_map(|(changed, targets)| targets.iter().map(|target| (*target, changed.clone())));
        Ok(Self { masks: masks.collect(), ban, known, refused })
    }

    /// Replaces the file in one step, or removes it when there is nothing to put back.
    pub(crate) fn save(&self, path: &Path, boot: &str) -> io::Result<()> {
        let draft = path.with_extension("new");
        remove(&draft)?;
        if self.is_empty() {
            return remove(path);
        }
        let mut alike = HashMap::<_, Vec<_>>::new();
        self.masks.iter().for_each(|(target, changed)| alike.entry(changed).or_default().push(*target));
        let stored = Stored {
            boot: boot.into(),
            masks: alike.into_iter().map(|(changed, targets)| (changed.clone(), targets)).collect(),
            ban: self.ban.clone(),
            known: self.known.clone(),
            refused: self.refused.clone(),
        };
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?
            .write_all(&serde_json::to_vec(&stored)?)?;
        fs::rename(draft, path)
    }
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Names this boot, from the procfs mounted at `proc`. Empty if it cannot be read.
pub fn boot_id(proc: &Path) -> String {
    fs::read_to_string(proc.join("sys/kernel/random/boot_id")).unwrap_or_default().trim().into()
}
