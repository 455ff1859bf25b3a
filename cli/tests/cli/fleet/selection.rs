//! Pods are chosen as with kubectl.

use super::*;

#[test]
fn by_name_labels_or_workload_and_in_the_namespace_that_is_meant() {
    let cluster = Cluster::of(&[("a", &[])]);
    for (namespace, name, app) in [("shop", "api-1", "api"), ("shop", "db", "db"), ("default", "api-2", "api")] {
        let mut pod = pod(name, 1);
        (pod["metadata"]["namespace"], pod["metadata"]["labels"]) = (namespace.into(), json!({"app": app}));
        cluster.api.put(pod);
    }
    cluster.api.put(json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "api", "namespace": "shop"},
        "spec": {"selector": {"matchLabels": {"app": "api"}}},
    }));
    for (args, names) in [
        ("api-2", "api-2"),
        ("shop/db", "db"),
        ("-n shop db", "db"),
        ("-n shop pod/db", "db"),
        ("-n shop deploy/api", "api-1"),
        ("-n shop deployments.apps/api", "api-1"),
        ("-l app=api", "api-2"),
        ("-A -l app=api", "api-2 api-1"),
    ] {
        let answer = cluster.json(&Vec::from_iter(["explain"].into_iter().chain(args.split(' '))), &[]);
        let items = answer["items"].as_array().cloned().unwrap_or(vec![answer]);
        assert_eq!(
            Vec::from_iter(items.iter().map(|it| it["pod"]["name"].as_str().unwrap())).join(" "),
            names,
            "{args}"
        );
    }
    for (args, words) in
        [("deploy/api", "Deployment default/api"), ("-l app=none", "no pod matches"), ("-n shop svc/api", "neither")]
    {
        let run = cluster.run(&Vec::from_iter(["explain"].into_iter().chain(args.split(' '))), &[]);
        assert!(run.code == 2 && run.stderr.contains(words), "{args}: {run:?}");
    }
}
