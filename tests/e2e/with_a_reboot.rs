//! This runs last, as the tests after it would depend on the node's coming back.

use anyhow::{Result, ensure};
use numapod_tests::lab::scenario;

use crate::cast::{Db, await_no_findings, db_and, enforce, single};

#[test]
#[ignore = "slow"]
fn every_eligible_pod_ends_up_placed() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&enforce(), &db_and([single("other", "2")]))?;
        Db::wait(lab, 3)?;
        // With the agent kept away, the containers are sure to start before it.
        lab.stop_agent()?;
        lab.command(&["reboot"])?;
        lab.until("the pods run again, unpinned", |view| {
            for pod in &view.pods {
                ensure!(view.cpus(pod.name(), "app")? == view.kernel.online, "{} is confined", pod.name());
            }
            Ok(())
        })?;
        lab.start_agent()?;
        lab.until("both are pinned", |view| view.exclusive("other", "app", 2).and_then(|_| Db::read(view, 3)))?;
        await_no_findings(lab)
    })
}
