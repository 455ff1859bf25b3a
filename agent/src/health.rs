//! Whether each source of the agent's knowledge is connected, and how fresh it is.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Api,
    Nri,
    PodResources,
    Systemd,
    Cgroups,
}

impl Source {
    pub const ALL: [Self; 5] = [Self::Api, Self::Nri, Self::PodResources, Self::Systemd, Self::Cgroups];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Api => "api",
            Self::Nri => "nri",
            Self::PodResources => "pod_resources",
            Self::Systemd => "systemd",
            Self::Cgroups => "cgroups",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SourceStatus {
    pub source: Source,
    /// `None` while the source is up; else the cause and, where there is one, the fix.
    pub problem: Option<String>,
    /// Since it was last heard from; `None` if it never was.
    pub age: Option<Duration>,
}

#[derive(Clone, Debug)]
struct Entry {
    problem: Option<String>,
    heard: Option<Instant>,
}

/// Shared by all tasks. A source that nobody reports on is left out, as systemd is under the cgroupfs driver.
#[derive(Clone, Debug, Default)]
pub(crate) struct Health(Arc<Mutex<[Option<Entry>; Source::ALL.len()]>>);

impl Health {
    pub(crate) fn up(&self, source: Source) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let before = entries[source as usize].replace(Entry { problem: None, heard: Some(Instant::now()) });
        if before.is_none_or(|entry| entry.problem.is_some()) {
            tracing::info!(source = source.as_str(), "connected");
        }
    }

    /// Notes a sign of life, which does not by itself make a source up.
    pub(crate) fn heard(&self, source: Source) {
        if let Some(entry) = &mut self.0.lock().unwrap_or_else(PoisonError::into_inner)[source as usize] {
            entry.heard = Some(Instant::now());
        }
    }

    pub(crate) fn is_up(&self, source: Source) -> bool {
        let entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries[source as usize].as_ref().is_some_and(|entry| entry.problem.is_none())
    }

    /// Logs only a change of cause, so that an outage gives one line.
    pub(crate) fn down(&self, source: Source, problem: String) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = entries[source as usize].get_or_insert(Entry { problem: None, heard: None });
        if entry.problem.as_ref() != Some(&problem) {
            tracing::warn!(source = source.as_str(), "{problem}");
            entry.problem = Some(problem);
        }
    }

    /// Lists a source as down until it first answers, without a log line.
    pub(crate) fn expect(&self, source: Source) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries[source as usize].get_or_insert(Entry { problem: Some("not connected yet".into()), heard: None });
    }

    pub(crate) fn sources(&self) -> Vec<SourceStatus> {
        let entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let status = |(source, entry): (Source, &Option<Entry>)| {
            let entry = entry.as_ref()?;
            Some(SourceStatus { source, problem: entry.problem.clone(), age: entry.heard.map(|heard| heard.elapsed()) })
        };
        Source::ALL.into_iter().zip(entries.iter()).filter_map(status).collect()
    }
}
