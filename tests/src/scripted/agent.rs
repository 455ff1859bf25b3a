//! Starts and stops a node's agent, and runs commands against it.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use super::setup::NODE;
use super::{Agent, Node, Run};

impl Node {
    pub fn agent(&self) -> &Agent {
        self.agent.as_ref().expect("a running agent")
    }

    /// Starts an agent in place of any that runs, and waits until it is ready and synchronized with the runtime.
    pub fn start_agent(&mut self) {
        self.kill_agent();
        self.runtime.listen();
        self.spawn_agent();
        self.synchronize();
        self.until_ready();
    }

    /// Starts an agent and waits for nothing.
    pub fn spawn_agent(&mut self) {
        let log = self.path("agent.log");
        let child = self.agent_command().stderr(File::create(&log).expect("a log file")).spawn();
        self.agent = Some(Agent { child: child.expect("numapod runs"), log });
    }

    #[track_caller]
    pub fn until_ready(&mut self) {
        self.until("the agent is ready", |node| {
            let health = node.agent().get("/readyz")?;
            ensure!(health.starts_with("ready"), "{health}");
            Ok(())
        });
    }

    /// With SIGKILL. Do it when the agent is at rest: in the middle of a write, an ordinary file would be left empty.
    pub fn kill_agent(&mut self) {
        self.agent = None;
    }

    /// Sends SIGTERM, and gives the agent's log once it has ended with 0.
    #[track_caller]
    pub fn stop_agent(&mut self) -> String {
        kill(self.agent().pid(), Signal::SIGTERM).expect("the agent is there to stop");
        let mut agent = self.agent.take().expect("a running agent");
        let status = self.until("the agent ends", |_| agent.child.try_wait()?.context("it still runs"));
        assert!(status.success(), "{status}");
        agent.log()
    }

    /// Runs an agent that is expected to refuse to start.
    pub fn refused_agent(&self) -> Run {
        Run::of(&mut self.agent_command())
    }

    /// Runs a command that speaks to this node's agent.
    pub fn numapod(&self, args: &[&str]) -> Run {
        Run::of(self.command().args(args).arg("--socket").arg(self.path("numapod.sock")))
    }

    /// The same, for its JSON.
    pub fn json(&self, args: &[&str]) -> Result<Value> {
        let run = self.numapod(&[args, &["-o", "json"]].concat());
        serde_json::from_str(&run.stdout).with_context(|| format!("{run:?}"))
    }

    /// Makes several changes to files appear to the agent as one.
    pub(super) fn at_once(&self, change: impl FnOnce()) {
        self.agent.iter().for_each(Agent::pause);
        change();
        self.agent.iter().for_each(Agent::resume);
    }

    /// `numapod`, with this node's machine and cluster.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().env("KUBECONFIG", self.api.kubeconfig()).env("HWLOC_SYNTHETIC", self.setup.synthetic());
        // As in the image.
        command.env("MALLOC_ARENA_MAX", "1");
        command.stdin(Stdio::null());
        command
    }

    fn agent_command(&self) -> Command {
        let config = self.path("config.yaml");
        fs::write(&config, self.config.to_string()).expect("the configuration is written");
        let mut command = self.command();
        command.args(["agent", "--node-name", NODE, "--config"]).arg(config).args(&self.agent_args);
        command
    }
}
