//! The kubelet's cgroup tree: finds and reads cgroups by id.
//!
//! It remembers no cgroup. A pod can be in three places and a container can have two names, so trying them costs
//! less than an index, and cannot go stale.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    CgroupId, CgroupState, Driver, Error, QosClass,
    folder::Folder,
    names::{CRUN_INNER, Names},
    reader::{self, HugetlbFiles, Parent, Reader},
    root,
};

/// A handle on the tree, cheap to clone and to share between threads. Its calls block.
#[derive(Clone, Debug)]
pub struct Tree(Arc<Layout>);

#[derive(Debug)]
struct Layout {
    root: PathBuf,
    names: Names,
    hugetlb: HugetlbFiles,
    sys: PathBuf,
}

/// The open folders of one cgroup.
pub(crate) struct Located {
    /// Under the systemd driver, its name is the unit's.
    pub(crate) outer: Folder,
    /// crun's sub-cgroup.
    pub(crate) inner: Option<Folder>,
    pub(crate) class: Option<QosClass>,
}

impl Located {
    /// Outermost first.
    pub(crate) fn folders(&self) -> impl Iterator<Item = &Folder> {
        std::iter::once(&self.outer).chain(&self.inner)
    }
}

impl Tree {
    /// Finds `kubepods` under a cgroup v2 mount, and learns the driver from its name. `sys` is the sysfs mount.
    pub fn open(cgroup_mount: impl AsRef<Path>, sys: impl Into<PathBuf>) -> Result<Self, Error> {
        let (root, names) = root::find(cgroup_mount.as_ref())?;
        let hugetlb = reader::hugetlb_files(&root)?;
        Ok(Self(Arc::new(Layout { root: root.path().to_owned(), names, hugetlb, sys: sys.into() })))
    }

    pub fn driver(&self) -> Driver {
        self.0.names.driver
    }

    /// The folder of `kubepods`.
    pub fn root(&self) -> &Path {
        &self.0.root
    }

    /// Every cgroup, parents before their children.
    pub fn scan(&self) -> Result<Vec<(CgroupId, CgroupState)>, Error> {
        let mut cgroups = Vec::new();
        self.scan_each(|id, state| cgroups.push((id, state)))?;
        Ok(cgroups)
    }

    /// As [`scan`](Self::scan), without holding all states at once.
    pub fn scan_each(&self, mut visit: impl FnMut(CgroupId, CgroupState)) -> Result<(), Error> {
        let mut reader = self.reader();
        let missing = || Error::NoKubepods(self.root().parent().unwrap_or(self.root()).to_owned());
        let root = Folder::open(self.0.root.clone())?.ok_or_else(missing)?;
        let state = reader.state(&root, Parent::Unknown)?.ok_or_else(missing)?;
        visit(CgroupId::Root, state.clone());
        self.scan_pods(&mut reader, &root, &state, None, &mut visit)?;
        for class in QosClass::ALL {
            let Some(folder) = root.child(&self.names().class(class))? else { continue };
            let Some(state) = reader.state(&folder, Parent::Unknown)? else { continue };
            visit(CgroupId::Qos(class), state.clone());
            self.scan_pods(&mut reader, &folder, &state, Some(class), &mut visit)?;
        }
        Ok(())
    }

    fn scan_pods(
        &self,
        reader: &mut Reader<'_>,
        parent: &Folder,
        parent_state: &CgroupState,
        class: Option<QosClass>,
        visit: &mut impl FnMut(CgroupId, CgroupState),
    ) -> Result<(), Error> {
        for name in parent.folders()? {
            let Some(uid) = self.names().pod_of(class, &name) else { continue };
            let Some(pod) = parent.child(&name)? else { continue };
            self.scan_pod(reader, &pod, uid, Parent::OfPod(parent_state), class, visit)?;
        }
        Ok(())
    }

    fn scan_pod(
        &self,
        reader: &mut Reader<'_>,
        pod: &Folder,
        uid: Arc<str>,
        parent: Parent<'_>,
        class: Option<QosClass>,
        visit: &mut impl FnMut(CgroupId, CgroupState),
    ) -> Result<(), Error> {
        let Some(pod_state) = reader.state(pod, parent)? else { return Ok(()) };
        visit(CgroupId::Pod(uid.clone()), CgroupState { class, ..pod_state.clone() });
        for name in pod.folders()? {
            let Some(id) = self.names().container_of(&name) else { continue };
            let Some(outer) = pod.child(&name)? else { continue };
            let inner = self.inner_of(&outer)?;
            if let Some(state) = reader.merged_state(&outer, inner.as_ref(), Parent::OfContainer(&pod_state))? {
                visit(CgroupId::Container(uid.clone(), id.into()), CgroupState { class, ..state });
            }
        }
        Ok(())
    }

    /// One cgroup, or `None` if it is gone.
    pub fn read(&self, id: &CgroupId) -> Result<Option<CgroupState>, Error> {
        let Some(cgroup) = self.locate(id)? else { return Ok(None) };
        let state = self.reader().merged_state(&cgroup.outer, cgroup.inner.as_ref(), Parent::Unknown)?;
        Ok(state.map(|state| CgroupState { class: cgroup.class, ..state }))
    }

    /// The cgroup of one pod, then those of its containers. Empty if the pod has none.
    pub fn read_pod(&self, uid: &str) -> Result<Vec<(CgroupId, CgroupState)>, Error> {
        let mut cgroups = Vec::new();
        if let Some((pod, class)) = self.pod_folder(uid)? {
            let visit = &mut |id, state| cgroups.push((id, state));
            self.scan_pod(&mut self.reader(), &pod, uid.into(), Parent::Unknown, class, visit)?;
        }
        cgroups.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(cgroups)
    }

    pub(crate) fn locate(&self, id: &CgroupId) -> Result<Option<Located>, Error> {
        let alone = |outer, class| Located { outer, inner: None, class };
        match id {
            CgroupId::Root => Ok(Folder::open(self.class_path(None))?.map(|root| alone(root, None))),
            CgroupId::Qos(class) => Ok(Folder::open(self.class_path(Some(*class)))?.map(|qos| alone(qos, None))),
            CgroupId::Pod(uid) => Ok(self.pod_folder(uid)?.map(|(pod, class)| alone(pod, class))),
            CgroupId::Container(uid, id) => {
                let Some((pod, class)) = self.pod_folder(uid)? else { return Ok(None) };
                self.locate_container(&pod, class, id)
            }
        }
    }

    pub(crate) fn locate_container(
        &self,
        pod: &Folder,
        class: Option<QosClass>,
        id: &str,
    ) -> Result<Option<Located>, Error> {
        for name in self.names().containers(id) {
            if let Some(outer) = pod.child(&name)? {
                return Ok(Some(Located { inner: self.inner_of(&outer)?, outer, class }));
            }
        }
        Ok(None)
    }

    fn pod_folder(&self, uid: &str) -> Result<Option<(Folder, Option<QosClass>)>, Error> {
        for class in [None, Some(QosClass::Burstable), Some(QosClass::BestEffort)] {
            let Some(name) = self.names().pod(class, uid) else { break };
            if let Some(pod) = Folder::open(self.class_path(class).join(name))? {
                return Ok(Some((pod, class)));
            }
        }
        Ok(None)
    }

    fn class_path(&self, class: Option<QosClass>) -> PathBuf {
        class.map_or_else(|| self.0.root.clone(), |class| self.0.root.join(self.names().class(class)))
    }

    fn inner_of(&self, container: &Folder) -> Result<Option<Folder>, Error> {
        match self.driver() {
            Driver::Systemd => container.child(CRUN_INNER),
            Driver::Cgroupfs => Ok(None),
        }
    }

    pub(crate) fn reader(&self) -> Reader<'_> {
        Reader::new(&self.0.hugetlb)
    }

    pub(crate) fn names(&self) -> &Names {
        &self.0.names
    }

    pub(crate) fn sys(&self) -> &Path {
        &self.0.sys
    }
}
