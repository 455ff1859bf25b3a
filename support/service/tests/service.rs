//! Events and lists, against a scripted API server.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Client, Config, ResourceExt};
use numapod_service::events::{self, Event};
use numapod_service::list;
use numapod_service::request::Error;
use numapod_tests::api_server::{ApiServer, Verb};
use serde_json::json;

fn client(api: &ApiServer) -> Client {
    Config::new(api.url().parse().unwrap()).try_into().unwrap()
}

fn placed(pod: &str, message: &str) -> Event {
    let regarding = events::pod("shop", pod, "uid-1");
    Event { regarding, related: None, is_warning: false, reason: "Placed".into(), message: message.into() }
}

#[tokio::test]
async fn events_of_one_reason_each_keep_their_message_and_need_only_create() {
    let api = ApiServer::start();
    let messages = ["on 2-3", "on 2-5", "on 2-3"];
    for message in messages {
        events::publish(&client(&api), "numapod", "node1", placed("db", message)).await.unwrap();
    }
    assert_eq!(Vec::from_iter(api.list("events").iter().map(|event| event["message"].clone())), messages);
    assert!(api.requests().iter().all(|request| request.is(Verb::Create, "events")));
}

#[tokio::test]
async fn an_event_is_cut_to_what_the_api_accepts() {
    let api = ApiServer::start();
    let event = placed(&format!("{}-{}", "a".repeat(235), "b".repeat(17)), &"é".repeat(600));
    events::publish(&client(&api), "numapod", &"n".repeat(253), event).await.unwrap();
    let sent = &api.requests()[0].body;
    assert_eq!(sent["note"], "é".repeat(510) + "...");
    assert_eq!(sent["reportingInstance"], "n".repeat(128));
    assert_eq!(sent["regarding"]["uid"], "uid-1");
    let name = sent["metadata"]["name"].as_str().unwrap();
    assert!(name.len() <= 253 && !name.contains("-."), "{name}");
}

#[tokio::test]
async fn a_list_follows_its_pages_and_each_has_a_deadline() {
    let api = ApiServer::start();
    let names = ["a", "b", "c", "d", "e"];
    names.iter().for_each(|name| api.put(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})));
    let (client, params) = (client(&api), ListParams::default().limit(2));
    let mut listed = Vec::new();
    let keep = |node: Node| listed.push(node.name_any());
    list::for_each::<_, Node>(&client, None, params.clone(), Duration::from_secs(60), keep).await.unwrap();
    assert_eq!(listed, names);
    assert_eq!(api.requests().len(), 3);

    api.set_delay(Duration::from_secs(60));
    let late = list::for_each::<Node, Node>(&client, None, params, Duration::from_millis(10), drop).await;
    assert!(matches!(late, Err(Error::NoAnswer(_))), "{late:?}");
}
