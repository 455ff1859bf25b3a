//! The audit: silent while all is well, and quick to see and mend what another writer changes.

use anyhow::{Result, ensure};
use numapod_tests::lab::{Cgroup, Lab, Manifest, Pod, View, eventually};
use serde_json::{Value, json};

use crate::cast::{MIB, await_event, await_no_findings, beside_db, neighbours, single};
use crate::witness::first_cpus;

/// A write to one cgroup file from outside numapod and the kubelet.
pub(crate) struct ForeignWrite {
    path: String,
    pub file: &'static str,
    value: String,
    before: String,
}

impl ForeignWrite {
    pub(crate) fn new(cgroup: &Cgroup, file: &'static str, value: impl ToString) -> Result<Self> {
        let (value, before) = (value.to_string(), Self::in_force(cgroup, file)?.to_owned());
        ensure!(value != before, "{}/{file} is {value} already", cgroup.path);
        Ok(Self { path: cgroup.path.clone(), file, value, before })
    }

    /// One to each file that holds a limit, over both levels of `db`.
    pub(crate) fn to_limits(view: &View) -> Result<Vec<Self>> {
        let (pod, proxy) = (view.pod_cgroup("db")?, view.container("db", "proxy")?);
        Ok(vec![
            Self::new(proxy, "cpu.max", "20000 100000")?,
            Self::new(pod, "cpu.weight", 7)?,
            Self::new(proxy, "memory.max", 100 * MIB)?,
            // What is left when a container's limit is raised and its pod's is not.
            Self::new(pod, "memory.max", 128 * MIB)?,
            Self::new(pod, "hugetlb.2MB.max", 4 * MIB)?,
        ])
    }

    /// An empty `cpuset.mems` and one that lists every node come to the same.
    fn in_force<'a>(cgroup: &'a Cgroup, file: &str) -> Result<&'a str> {
        cgroup.file(if file == "cpuset.mems" { "cpuset.mems.effective" } else { file })
    }

    fn ensure_reads(&self, view: &View, expected: &str) -> Result<()> {
        let found = view.kernel.cgroups.get(&self.path).map(|cgroup| Self::in_force(cgroup, self.file)).transpose()?;
        ensure!(found == Some(expected), "{}/{} is {found:?}, not {expected}", self.path, self.file);
        Ok(())
    }

    pub(crate) fn make(&self, lab: &Lab) -> Result<()> {
        self.write(lab, &self.value)
    }

    pub(crate) fn undo(&self, lab: &Lab) -> Result<()> {
        self.write(lab, &self.before)
    }

    /// crun keeps each limit on two levels, and the tighter one is in force, so there it takes a write to both.
    fn write(&self, lab: &Lab, value: &str) -> Result<()> {
        let folders = self.path.strip_suffix("/container").into_iter().chain([self.path.as_str()]);
        let writes = Vec::from_iter(folders.map(|folder| format!("echo '{value}' >{folder}/{}", self.file)));
        lab.ssh(&writes.join("\n")).map(drop)
    }

    pub(crate) fn ensure_left(&self, view: &View) -> Result<()> {
        self.ensure_reads(view, &self.value)
    }

    pub(crate) fn await_repair(&self, lab: &Lab) -> Result<()> {
        lab.until("the file is repaired", |view| self.ensure_reads(view, &self.before))
    }

    /// Waits until `numapod audit` exits 1, with a finding that names `db`, the file, and both values.
    pub(crate) fn await_reported(writes: &[Self], lab: &Lab) -> Result<()> {
        eventually("the audit reports each write", || {
            let (status, report) = lab.numapod("audit -o json")?;
            let findings: Vec<Value> =
                serde_json::from_value(serde_json::from_str::<Value>(&report)?["findings"].take())?;
            for Self { file, value, before, .. } in writes {
                let is_named = findings.iter().any(|finding| {
                    let is_promise = finding["expected"].as_str().is_some_and(|expected| expected.contains(before));
                    finding["pod"] == "db" && finding["file"] == *file && finding["found"] == *value && is_promise
                });
                ensure!(status == 1 && is_named, "exit {status}, and no {file} of {value} for {before}:\n{report}");
            }
            Ok(())
        })
    }
}

fn repairs(lab: &Lab, labels: &[(&str, &str)]) -> Result<f64> {
    Ok(lab.metrics()?.values("numapod_repairs_total", labels)?.iter().sum())
}

/// Starts a pod of every class and a pinned one, resizes those that `resizes` names, and deletes them all.
/// No scrape meanwhile may show a finding. One that came and went between two scrapes would show as a repair.
pub(crate) fn live_without_findings(
    lab: &Lab,
    resizes: &[(&str, &str)],
    once_running: impl FnOnce(&[Manifest]) -> Result<()>,
) -> Result<()> {
    await_no_findings(lab)?;
    let repairs_before = repairs(lab, &[])?;
    let pods = [neighbours("new-"), vec![single("new-pinned", "2")]].concat();
    let mut findings = Vec::new();
    let mut step = |what: &str, is_done: &dyn Fn() -> Result<()>| {
        eventually(what, || {
            if lab.metrics()?.sum("numapod_findings", &[])? > 0.0 {
                findings.push(lab.numapod("audit")?.1);
            }
            is_done()
        })
    };

    lab.create(&pods)?;
    step("the pods run", &|| lab.pods(&[])?.iter().try_for_each(Pod::ensure_resized))?;
    once_running(&pods)?;
    resizes.iter().try_for_each(|(pod, cpu)| lab.request_resize(pod, &[("app", "cpu", cpu)]))?;
    // Odd sizes, which the kernel and systemd round.
    let burstable = json!({"requests": {"cpu": "333m"}, "limits": {"cpu": "1234m", "memory": "100000001"}});
    lab.patch_size("new-burstable", &json!({"containers": [{"name": "app", "resources": burstable}]}))?;
    step("the pods are resized", &|| lab.pods(&[])?.iter().try_for_each(Pod::ensure_resized))?;
    lab.kubectl(&[&["delete", "pod", "--wait=false"][..], &Vec::from_iter(pods.iter().map(Manifest::name))].concat())?;
    step("the pods and their series are gone", &|| {
        ensure!(lab.pods(&[])?.iter().all(|pod| !pod.name().starts_with("new-")), "a pod is left");
        ensure!(!lab.metrics()?.0.contains("pod=\"new-"), "a series is left");
        Ok(())
    })?;

    ensure!(findings.is_empty(), "false findings: {findings:#?}");
    ensure!(repairs(lab, &[])? == repairs_before, "something was repaired");
    Ok(())
}

#[test]
fn a_foreign_write_to_each_file_is_reported_and_repaired() -> Result<()> {
    beside_db(&[], |lab, db| {
        let view = lab.view()?;
        let (app, all) = (view.container("db", "app")?, &view.kernel.online);
        let mut writes = ForeignWrite::to_limits(&view)?;
        writes.extend([
            ForeignWrite::new(app, "cpuset.cpus", all)?,
            ForeignWrite::new(app, "cpuset.mems", view.kernel.node_of(&db.pool)?)?,
            ForeignWrite::new(app, "cpu.max", "50000 100000")?,
            ForeignWrite::new(view.pod_cgroup("db")?, "cpuset.cpus", all)?,
            ForeignWrite::new(view.kernel.qos("besteffort")?, "cpuset.cpus", all)?,
        ]);
        // One at a time, since systemd rewrites all of a unit's files when one is repaired.
        for write in writes {
            let file = [("file", write.file)];
            let before = repairs(lab, &file)?;
            write.make(lab)?;
            write.await_repair(lab)?;
            eventually("the repair is counted", || {
                ensure!(repairs(lab, &file)? > before, "{} still has {before}", write.file);
                Ok(())
            })?;
        }
        db.ensure_unmoved(&lab.view()?)?;
        await_event(lab, "db", "cpuset.cpus")?;
        await_no_findings(lab)
    })
}

#[test]
#[ignore = "slow"]
fn later_pods_of_every_class_start_off_pinned_cpus_resize_and_end_with_no_finding() -> Result<()> {
    beside_db(&[], |lab, db| {
        live_without_findings(lab, &[("new-guaranteed", "700m"), ("new-pinned", "3")], |pods| {
            for pod in pods.iter().map(Manifest::name) {
                let first = first_cpus(lab, pod)?;
                ensure!(first.is_disjoint(&db.set()), "{pod} began on CPUs {first}, and db has {db:?}");
            }
            db.ensure_unmoved(&lab.view()?)
        })
    })
}
