//! The folders that containers see as `/run/numapod`, one for each container of a pod that asks for it.
//!
//! They are on the host's `/run`, so they outlive the agent and not the boot. One goes only with its pod, as a container
//! would otherwise be left with an empty mount.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use numapod_config::Paths;
use numapod_node::{Assigned, Event, Node};
use numapod_nri::{Adjustment, CPUS_VARIABLE, Mount};

const CPUSET: &str = "assigned.cpuset";
const MEMSET: &str = "assigned.memset";

/// The runtime is given these paths, so they must be the same on the host and in the agent.
#[derive(Clone)]
pub(crate) struct Folders(PathBuf);

impl Folders {
    pub(crate) fn new(paths: &Paths) -> Self {
        Self(paths.socket.with_file_name("pods"))
    }

    /// A container that restarts gets the folder that it had.
    pub(crate) fn create(&self, uid: &str, container: &str) -> io::Result<PathBuf> {
        let is_name = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
        if !is_name(uid) || !is_name(container) {
            return Err(io::Error::other(format!(
                "{uid:?} and {container:?} are not a pod's UID and a container's name"
            )));
        }
        let folder = self.0.join(uid).join(container);
        fs::create_dir_all(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        for name in [CPUSET, MEMSET] {
            fs::File::options().create(true).append(true).open(folder.join(name))?.set_permissions(readable())?;
        }
        Ok(folder)
    }

    /// Each pod's UID and container's name.
    fn list(&self) -> impl Iterator<Item = (Arc<str>, String)> {
        let folders = |path: PathBuf| {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            entries.filter(|entry| entry.path().is_dir()).filter_map(|entry| entry.file_name().into_string().ok())
        };
        folders(self.0.clone())
            .flat_map(move |uid| folders(self.0.join(&uid)).map(move |name| (uid.as_str().into(), name)))
    }
}

fn readable() -> Permissions {
    Permissions::from_mode(0o644)
}

/// The mount of a folder, and the variable that repeats what it says now.
pub(crate) fn adjustment(folder: &Path) -> io::Result<Adjustment> {
    let mount = Mount::read_only(&folder.to_string_lossy(), "/run/numapod");
    Ok(Adjustment::new([mount], [(CPUS_VARIABLE, fs::read_to_string(folder.join(CPUSET))?)]))
}

/// Keeps the files up to date, for the owner.
pub(crate) struct Writer {
    folders: Folders,
    /// What was last written to each container's folder, or why that failed.
    written: BTreeMap<(Arc<str>, String), Result<Assigned, String>>,
}

impl Writer {
    /// Takes over the folders of an earlier agent.
    pub(crate) fn new(folders: Folders) -> Self {
        Self { written: folders.list().map(|key| (key, Ok(Assigned::Unchanged))).collect(), folders }
    }

    pub(crate) fn add(&mut self, uid: Arc<str>, container: String) {
        self.written.insert((uid, container), Ok(Assigned::Unchanged));
    }

    /// Gives an event for each container whose CPUs read differently now.
    pub(crate) fn update(&mut self, node: &Node) -> Vec<Event> {
        let mut events = Vec::new();
        self.written.retain(|(uid, container), written| {
            let (assigned, pod) = (node.assigned(uid, container), self.folders.0.join(&**uid));
            let result = match &assigned {
                Assigned::Gone => {
                    let _removed_with_a_sibling = fs::remove_dir_all(pod);
                    return false;
                }
                Assigned::Sets { cpus, mems } if written.as_ref() != Ok(&assigned) => {
                    let write = |name, text: String| replace(&pod, &pod.join(container).join(name), &text);
                    write(MEMSET, mems.to_string()).and_then(|_| write(CPUSET, cpus.to_string()))
                }
                _ => return true,
            };
            events.extend(matches!(result, Ok(true)).then(|| Event::AssignedWritten(uid.clone(), container.clone())));
            let result = result.map(|_| assigned).map_err(|error| error.to_string());
            if let Some(error) = result.as_ref().err().filter(|_| result != *written) {
                tracing::warn!(pod = &**uid, container, "cannot tell the container of its CPUs: {error}");
            }
            *written = result;
            true
        });
        events
    }
}

/// Replaces a file whole, from a draft in a folder that the container does not see. False if it has that text already.
fn replace(drafts: &Path, file: &Path, text: &str) -> io::Result<bool> {
    if fs::read(file).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(false);
    }
    let draft = drafts.join(".draft");
    fs::write(&draft, text)?;
    fs::set_permissions(&draft, readable())?;
    fs::rename(draft, file).map(|()| true)
}
