//! The queries, evaluated by Prometheus's own engine. It is given no `lookback_delta`, so it looks back 5 minutes.

use std::process::Command;

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::promql::Scope;
use crate::crd::Builtin;

fn scope() -> Scope<'static> {
    let minute = SignedDuration::from_mins(1);
    Scope { namespace: "shop", policy: "api", container: Some("app"), window: minute, max_sample_age: minute }
}

/// Each series has a sample every 30 s, and each query is asked at minute 10.
fn assert_answers(series: &[(&str, &str)], queries: &[(String, &[(&str, f64)])]) {
    let sample = |(pod, value): &(&str, f64)| json!({"labels": format!("{{pod=\"{pod}\"}}"), "value": value});
    let case = |(query, samples): &(String, &[(&str, f64)])| json!({"expr": query, "eval_time": "10m", "exp_samples": samples.iter().map(sample).collect::<Value>()});
    let input: Value = series.iter().map(|(series, values)| json!({"series": series, "values": values})).collect();
    let test = json!({"interval": "30s", "input_series": input, "promql_expr_test": queries.iter().map(case).collect::<Value>()});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"tests": [test]}).to_string()).unwrap();
    assert!(Command::new("promtool").args(["test", "rules"]).arg(file.path()).status().unwrap().success());
}

#[test]
#[ignore = "needs promtool; `make test` runs it"]
fn promtool_gives_no_value_for_a_pod_whose_samples_stopped() {
    let series = [
        (r#"q{pod="fresh",run="2"}"#, "0+30x20"),
        (r#"q{pod="fresh",run="1"}"#, "900x14"),
        (r#"q{pod="stopped"}"#, "0+30x16"),
        (r#"r{pod="fresh",run="2"}"#, "1x20"),
        (r#"s{name="fresh"}"#, "1x20"),
        (r#"s{name="stopped"}"#, "1x16"),
    ];
    let named = |inner: &str| format!("label_join({inner}, 'pod', '', 'name')");
    let query = |text: &str| scope().query(text).unwrap();
    assert_answers(
        &series,
        &[
            ("sum by (pod) (q{pod='stopped'})".into(), &[("stopped", 480.0)]),
            (query("sum by (pod) (q)"), &[("fresh", 600.0)]),
            (query("sum by (pod) ({__name__=~'q|r'})"), &[("fresh", 601.0)]),
            (query("max by (pod) (irate(q[5m]))"), &[("fresh", 1.0)]),
            (query("max by (pod) (max_over_time(q[1h]))"), &[("fresh", 900.0)]),
            (query("max_over_time(max by (pod) (q)[1h:1m])"), &[("fresh", 900.0)]),
            (query(&format!("max by (pod) ({})", named("max_over_time(s[1h])"))), &[("fresh", 1.0)]),
            (query(&format!("max by (pod) (max_over_time({}[1h:1m]))", named("s"))), &[("fresh", 1.0)]),
            (query("max by (pod) (r / ignoring() group_left r)"), &[("fresh", 1.0)]),
            (query("max by (pod) (q offset 9m)"), &[("fresh", 900.0), ("stopped", 60.0)]),
        ],
    );
}

#[test]
#[ignore = "needs promtool; `make test` runs it"]
fn promtool_finds_built_in_signals_with_and_without_honor_labels() {
    let of = |labels: &str| format!("numapod_container_cpu_usage_seconds_total{{{labels}}}");
    let relabelled = |namespace: &str| {
        let own = r#"namespace="shop",pod="agent",container="app""#;
        of(&format!(r#"{own},exported_namespace="{namespace}",exported_pod="b",exported_container="app""#))
    };
    let [a, stopped] = ["a", "stopped"].map(|pod| of(&format!(r#"namespace="shop",pod="{pod}",container="app""#)));
    assert_answers(
        &[(&a, "0+30x20"), (&stopped, "0+30x17"), (&relabelled("shop"), "0+60x20"), (&relabelled("other"), "0+90x20")],
        &[(scope().builtin(Builtin::CpuUsage), &[("a", 1000.0), ("b", 2000.0)])],
    );
}
