//! Finds the kubelet's root cgroup, which tells its driver and its `cgroupRoot` too.

use std::path::Path;

use crate::{
    Error,
    folder::{Buffer, Folder},
    names::Names,
    parse,
};

/// The most components that a `cgroupRoot` may have.
const MAX_PREFIX_DEPTH: usize = 4;

/// The shallowest `kubepods` under the mount. Deeper ones belong to clusters that run inside this node.
pub(crate) fn find(mount: &Path) -> Result<(Folder, Names), Error> {
    mount.metadata().map_err(|cause| Error::io("open", mount, cause))?;
    if !mount.join("cgroup.controllers").exists() {
        return Err(Error::NotV2(mount.to_owned()));
    }
    let mut level = vec![mount.to_owned()];
    for _ in 0..=MAX_PREFIX_DEPTH {
        let mut roots = Vec::new();
        for path in std::mem::take(&mut level) {
            let Some(parent) = Folder::open(path)? else { continue };
            for name in parent.folders()? {
                if let Some(names) = Names::under_root(&name) {
                    roots.extend(parent.child(&name)?.map(|root| (root, names)));
                } else if !name.ends_with(".scope") && !name.ends_with(".service") {
                    level.push(parent.path().join(name));
                }
            }
        }
        // A change of driver leaves the old root behind, empty, until the next boot.
        if let Some(root) = roots.into_iter().max_by_key(|(root, _)| (is_populated(root), root.path().to_owned())) {
            return Ok(root);
        }
    }
    Err(Error::NoKubepods(mount.to_owned()))
}

fn is_populated(folder: &Folder) -> bool {
    matches!(folder.read("cgroup.events", &mut Buffer::default(), parse::populated), Ok(Some(true)))
}
