//! What is asked of Prometheus, and what is made of bad answers.

use std::collections::BTreeSet;
use std::time::Duration;

use numapod_controller::{Controller, Options, PrometheusOptions};
use numapod_tests::api_server::Verb;
use numapod_tests::prometheus::Answer;
use serde_json::json;

use crate::stage::{POLICIES, Stage, guaranteed};

#[test]
fn bad_data_changes_nothing_and_is_reported() {
    let stage = Stage::with_busy_pod(json!({}));
    let samples = |values: &[f64], age| {
        Answer::Samples(values.iter().map(|&it| ("a".into(), it)).collect(), Duration::from_secs(age))
    };
    let elsewhere =
        json!({"data": {"result": [{"metric": {"namespace": "other", "pod": "a"}, "value": [4e9, "500"]}]}});
    let answer_with = |field: &str, value| {
        let mut answer = json!({"data": {"result": [{"metric": {"pod": "a"}, "value": [4e9, "500"]}]}});
        answer[field] = value;
        Answer::Raw(200, answer.to_string())
    };
    let cases = [
        (answer_with("isPartial", json!(true)), "partial"),
        (answer_with("warnings", json!(["a store is down"])), "partial. a store is down"),
        (samples(&[], 0), "no series"),
        (samples(&[500.0], 600), "stale"),
        (samples(&[f64::NAN], 0), "NaN"),
        (samples(&[500.0, 500.0], 0), "ambiguous"),
        (samples(&[f64::INFINITY], 0), "infinite"),
        (Answer::Raw(200, elsewhere.to_string()), "no series"),
        (Answer::Raw(400, r#"{"status":"error","error":"parse\u001b[2J error"}"#.into()), "parse [2J error"),
        (Answer::Raw(502, "<html>".into()), "HTTP 502"),
        (Answer::Raw(200, r#"{"data":{"resultType":"scalar","result":[1,"500"]}}"#.into()), "not an instant vector"),
        (Answer::Raw(200, " ".repeat(5 << 20)), "over 4 MiB"),
    ];
    stage.prometheus.set("queue", &[]);
    let _replica = stage.start();
    for (answer, words) in cases {
        stage.prometheus.answer("queue", answer);
        stage.until_condition("DataValid", "False", words);
    }
    assert!(stage.resizes().is_empty());
    stage.prometheus.answer("queue", answer_with("warnings", json!(["PromQL info: metric might not be a counter"])));
    stage.until_condition("DataValid", "True", "");
    stage.until(|| stage.cpu() == "3");
}

#[test]
fn cpu_use_alone_grows_pods_with_the_same_queries_for_any_number() {
    let stage = Stage::empty();
    let names: Vec<String> = (0..50).map(|index| format!("pod-{index}")).collect();
    for name in &names {
        stage.put_pod(name, json!({"containers": [{"name": "app", "resources": guaranteed("2", "1Gi")}]}));
    }
    let signal = json!({"name": "use", "resource": "cpu", "builtin": "CpuUsage", "growAbove": 0.8, "shrinkBelow": 0.4});
    stage.put_policy("api", json!({"signals": [signal], "maxConcurrent": 3}));
    let usage: Vec<_> = names.iter().map(|name| (name.as_str(), 1900.0)).collect();
    stage.prometheus.set(r#"numapod_container_cpu_usage_seconds_total{namespace="shop",container="app""#, &usage);
    let _replica = stage.start();
    stage.until(|| stage.prometheus.queries().len() > 10);

    let queries = stage.prometheus.queries();
    assert_eq!(queries.iter().map(|query| &query.text).collect::<BTreeSet<_>>().len(), 2, "CPU use and OOM kills");
    assert!(queries.len() <= 2 * stage.requests(Verb::List, POLICIES).len());
    assert_eq!((stage.resizes().len(), stage.status()["resizing"].as_u64()), (3, Some(3)));
}

#[test]
fn the_prefix_namespace_and_rotating_token_are_sent() {
    let stage = Stage::with_busy_pod(json!({}));
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, "\u{feff}first\r\n").unwrap();
    let prometheus = PrometheusOptions {
        url: format!("{}/prom/", stage.prometheus.url()),
        token_file: Some(token.path().into()),
        namespace_parameter: Some("tenant".into()),
        ca_file: None,
    };
    let _replica = stage.start_with(Options { prometheus, ..stage.options() });
    stage.until_change("Resize", "Sent");
    let query =
        stage.prometheus.queries().into_iter().find(|query| query.text.contains(r#"queue{namespace="shop"}"#)).unwrap();
    assert_eq!((query.path.as_str(), query.url_parameters["tenant"].as_str()), ("/prom/api/v1/query", "shop"));
    assert_eq!(query.authorization.as_deref(), Some("Bearer first"));
    std::fs::write(&token, "second").unwrap();
    stage.until(|| {
        stage.prometheus.queries().iter().any(|query| query.authorization.as_deref() == Some("Bearer second"))
    });
}

#[test]
fn a_query_forbids_partial_answers_and_is_posted_only_if_too_long_for_a_url() {
    for (label, is_post) in [("a".into(), false), ("|".repeat(2000), true)] {
        let signal =
            json!({"name": "queue", "resource": "cpu", "query": format!("queue{{a='{label}'}}"), "growAbove": 1});
        let stage = Stage::with_busy_pod(json!({"signals": [signal]}));
        let _replica = stage.start();
        stage.until_change("Resize", "Sent");
        let query = stage.prometheus.queries().into_iter().find(|query| query.text.contains("queue")).unwrap();
        let sent = ["partial_response", "deny_partial_response"].map(|name| query.url_parameters[name].as_str());
        assert_eq!((query.is_post, sent), (is_post, ["false", "1"]));
    }
}

#[tokio::test]
async fn bad_options_are_refused_at_the_start() {
    let stage = Stage::empty();
    let refusal = |prometheus| Controller::new(Options { prometheus, ..stage.options() }).err().unwrap().to_string();
    let good = stage.options().prometheus;
    for scheme in ["", "ftp://", "http://user:secret@"] {
        let message = refusal(PrometheusOptions { url: good.url.replace("http://", scheme), ..good.clone() });
        assert!(message.contains("URL must be") && !message.contains("secret"), "{message}");
    }
    let directory = tempfile::tempdir().unwrap();
    let absent = Some(directory.path().join("absent"));
    assert!(refusal(PrometheusOptions { token_file: absent.clone(), ..good.clone() }).contains("absent"));
    assert!(refusal(PrometheusOptions { ca_file: absent, ..good }).contains("absent"));
}
