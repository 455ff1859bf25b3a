//! The text of a policy's queries. Each one covers all of the policy's pods, told apart by the `pod` label.

use jiff::SignedDuration;

use super::freshness::without_stale;
use crate::crd::Builtin;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    #[error("$pod is not filled in: one query serves all pods, so return one series for each pod label")]
    PerPod,
    #[error("$container needs spec.container")]
    NoContainer,
    #[error("not valid PromQL: {0}")]
    Syntax(String),
}

pub(crate) struct Scope<'a> {
    pub(crate) namespace: &'a str,
    pub(crate) policy: &'a str,
    pub(crate) container: Option<&'a str>,
    pub(crate) window: SignedDuration,
    pub(crate) max_sample_age: SignedDuration,
}

impl Scope<'_> {
    /// A policy's own query, as it is asked.
    pub(crate) fn query(&self, template: &str) -> Result<String, Error> {
        without_stale(&self.fill(template)?, self.max_sample_age.unsigned_abs()).map_err(Error::Syntax)
    }

    /// Fills in the variables. Any other `$` is PromQL's own: a regex anchor, or a group in `label_replace`.
    fn fill(&self, template: &str) -> Result<String, Error> {
        let mut pieces = template.split('$');
        let mut query = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let end = piece.find(|next: char| !next.is_ascii_alphanumeric() && next != '_').unwrap_or(piece.len());
            let (name, rest) = piece.split_at(end);
            query += &match name {
                "namespace" => escape(self.namespace),
                "policy" => escape(self.policy),
                "container" => escape(self.container.ok_or(Error::NoContainer)?),
                "pod" => return Err(Error::PerPod),
                _ => format!("${name}"),
            };
            query += rest;
        }
        Ok(query)
    }

    /// CPU use is in millicores and the working set in bytes, like requests.
    pub(crate) fn builtin(&self, builtin: Builtin) -> String {
        // `irate` reads the last two samples only. An average would stretch one spike over its whole range, and
        // so past the window.
        let rate = |series: &str| format!("irate({series}[{}s])", 2 * self.max_sample_age.as_secs());
        match builtin {
            Builtin::CpuUsage => self.by_pod(|labels| {
                let usage = self.series(labels, self.container, "cpu_usage_seconds_total");
                (format!("1000 * {}", rate(&usage)), usage)
            }),
            Builtin::CpuThrottling => self.by_pod(|labels| {
                let throttled = self.series(labels, self.container, "cpu_throttled_periods_total");
                let periods = self.series(labels, self.container, "cpu_periods_total");
                // Without a quota no period passes, and 0/0 must read as no throttling.
                (format!("{} / clamp_min({}, 1e-9)", rate(&throttled), rate(&periods)), periods)
            }),
            Builtin::WorkingSet => self.by_pod(|labels| {
                let working_set = self.series(labels, self.container, "memory_working_set_bytes");
                (working_set.clone(), working_set)
            }),
            Builtin::OomKills => self.by_pod(|labels| {
                // One kill must stay in sight for a whole window.
                let range = (2 * self.window.as_secs()).max(self.max_sample_age.as_secs());
                let kills = self.oom_kills(labels);
                (format!("increase({kills}[{range}s])"), kills)
            }),
        }
    }

    pub(crate) fn oom_kills_total(&self) -> String {
        self.by_pod(|labels| (self.oom_kills(labels), self.oom_kills(labels)))
    }

    /// Always the pod's counter: a container's goes with its cgroup when the kill ends the container.
    fn oom_kills(&self, labels: Labels) -> String {
        self.series(labels, None, "oom_kills_total")
    }

    fn series(&self, labels: Labels, container: Option<&str>, metric: &str) -> String {
        let namespace = escape(self.namespace);
        let (prefix, last) = match labels {
            Labels::Honored => ("", r#",exported_pod="""#),
            Labels::Exported => ("exported_", ""),
        };
        match container.map(escape) {
            Some(name) => {
                format!(
                    r#"numapod_container_{metric}{{{prefix}namespace="{namespace}",{prefix}container="{name}"{last}}}"#
                )
            }
            None => format!(r#"numapod_pod_{metric}{{{prefix}namespace="{namespace}"{last}}}"#),
        }
    }

    /// One value a pod. `query` gives the value, and the series that must be fresh for it.
    /// An agent that is being replaced briefly leaves two series.
    fn by_pod(&self, query: impl Fn(Labels) -> (String, String)) -> String {
        let [honored, exported] = [Labels::Honored, Labels::Exported].map(|labels| {
            let (value, series) = query(labels);
            format!("({value} and last_over_time({series}[{}s]))", self.max_sample_age.as_secs())
        });
        format!(r#"max by (pod) ({honored} or label_replace({exported}, "pod", "$1", "exported_pod", "(.*)"))"#)
    }
}

/// A scrape without `honor_labels`, as on OpenShift, renames the agent's `namespace`, `pod` and `container`.
#[derive(Clone, Copy)]
enum Labels {
    Honored,
    Exported,
}

/// Text that cannot end a PromQL string, whichever quotes surround it.
fn escape(text: &str) -> String {
    let escaped = |byte: u8| match byte {
        b'-' | b'.' | b'_' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    text.bytes().map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(namespace: &str) -> Scope<'_> {
        let minute = SignedDuration::from_mins(1);
        Scope { namespace, policy: "api", container: None, window: minute, max_sample_age: minute }
    }

    #[test]
    fn fills_variables_and_leaves_promqls_own_dollars() {
        let template =
            r#"label_replace(q{namespace="$namespace",job=~"$policy-.*$"}, "pod", "$1$namespaces", "i", "(.*)")"#;
        let filled = r#"label_replace(q{namespace="shop",job=~"api-.*$"}, "pod", "$1$namespaces", "i", "(.*)")"#;
        assert_eq!(scope("shop").fill(template).unwrap(), filled);
    }

    #[test]
    fn a_value_cannot_leave_its_string() {
        let filled = scope("a\"'`\\\n$policy").fill(r#"q{namespace="$namespace"}"#).unwrap();
        assert_eq!(filled, r#"q{namespace="a\x22\x27\x60\x5c\x0a\x24policy"}"#);
    }

    #[test]
    fn refuses_variables_that_have_no_value() {
        assert_eq!(scope("shop").fill(r#"q{pod="$pod"}"#), Err(Error::PerPod));
        assert_eq!(scope("shop").fill(r#"q{container="$container"}"#), Err(Error::NoContainer));
    }
}
