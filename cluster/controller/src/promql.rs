//! The text of a policy's queries. Each one covers all of the policy's pods, told apart by the `pod` label.

use jiff::SignedDuration;

use crate::crd::Builtin;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    #[error("$pod is not filled in: one query serves all pods, so return one series for each pod label")]
    PerPod,
    #[error("$container needs spec.container")]
    NoContainer,
}

pub(crate) struct Scope<'a> {
    pub(crate) namespace: &'a str,
    pub(crate) policy: &'a str,
    pub(crate) container: Option<&'a str>,
    pub(crate) window: SignedDuration,
    pub(crate) max_sample_age: SignedDuration,
}

impl Scope<'_> {
    /// Fills in the variables. Any other `$` is PromQL's own: a regex anchor, or a group in `label_replace`.
    pub(crate) fn fill(&self, template: &str) -> Result<String, Error> {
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
            Builtin::CpuUsage => {
                let usage = self.series(self.container, "cpu_usage_seconds_total");
                self.by_pod(&format!("1000 * {}", rate(&usage)), &usage)
            }
            Builtin::CpuThrottling => {
                let throttled = self.series(self.container, "cpu_throttled_periods_total");
                let periods = self.series(self.container, "cpu_periods_total");
                // Without a quota no period passes, and 0/0 must read as no throttling.
                self.by_pod(&format!("{} / clamp_min({}, 1e-9)", rate(&throttled), rate(&periods)), &periods)
            }
            Builtin::WorkingSet => {
                let working_set = self.series(self.container, "memory_working_set_bytes");
                self.by_pod(&working_set, &working_set)
            }
            Builtin::OomKills => {
                // One kill must stay in sight for a whole window.
                let range = (2 * self.window.as_secs()).max(self.max_sample_age.as_secs());
                let kills = self.oom_kills();
                self.by_pod(&format!("increase({kills}[{range}s])"), &kills)
            }
        }
    }

    pub(crate) fn oom_kills_total(&self) -> String {
        let kills = self.oom_kills();
        self.by_pod(&kills, &kills)
    }

    /// Always the pod's counter: a container's goes with its cgroup when the kill ends the container.
    fn oom_kills(&self) -> String {
        self.series(None, "oom_kills_total")
    }

    fn series(&self, container: Option<&str>, metric: &str) -> String {
        let namespace = escape(self.namespace);
        match container.map(escape) {
            Some(name) => format!(r#"numapod_container_{metric}{{namespace="{namespace}",container="{name}"}}"#),
            None => format!(r#"numapod_pod_{metric}{{namespace="{namespace}"}}"#),
        }
    }

    /// One value a pod, while `series` is fresh. An agent that is being replaced briefly leaves two series.
    fn by_pod(&self, value: &str, series: &str) -> String {
        format!("max by (pod) ({value} and time() - timestamp({series}) <= {})", self.max_sample_age.as_secs())
    }
}

/// Prometheus before 2.43 ignores `lookback_delta`, so a bare selector is also made to drop its old samples itself.
/// Any other expression has lost their times, and stays as it is.
pub(crate) fn without_stale(query: &str, max_age: SignedDuration) -> String {
    let query = query.trim();
    let (name, matchers) = query.split_at(query.find('{').unwrap_or(query.len()));
    let is_name = name.trim_end().chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '_' | ':'));
    if is_name && (matchers.is_empty() || matchers.ends_with('}')) {
        // The line breaks end any comment.
        format!("({query}\n) unless time() - timestamp({query}\n) > {}", max_age.as_secs())
    } else {
        query.to_owned()
    }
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
    fn only_a_bare_selector_checks_the_age_of_its_samples() {
        let asked = |query: &str| without_stale(query, SignedDuration::from_mins(1));
        assert_eq!(asked("q{a='b'}\n"), "(q{a='b'}\n) unless time() - timestamp(q{a='b'}\n) > 60");
        assert_eq!(asked("job:q"), "(job:q\n) unless time() - timestamp(job:q\n) > 60");
        for query in ["sum by (pod) (q{a='b'})", "q{a='b'} offset 1d", "q offset 1d"] {
            assert_eq!(asked(query), query);
        }
    }

    #[test]
    fn refuses_variables_that_have_no_value() {
        assert_eq!(scope("shop").fill(r#"q{pod="$pod"}"#), Err(Error::PerPod));
        assert_eq!(scope("shop").fill(r#"q{container="$container"}"#), Err(Error::NoContainer));
    }
}
