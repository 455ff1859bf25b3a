use numapod_fleet::Constraints;

fn takes(node: &str, pod: &str) -> bool {
    let node = format!("{{metadata: {{name: n1, labels: {{pool: db, cores: '64'}}}}, spec: {{{node}}}}}");
    let pod = serde_saphyr::from_str(&format!("{{containers: [], {pod}}}")).unwrap();
    Constraints::of(serde_saphyr::from_str(&node).unwrap()).refusal(&pod).is_none()
}

#[test]
fn selectors_and_affinity_choose_nodes_as_the_scheduler_does() {
    for (pod, is_taken) in
        [("nodeSelector: {pool: db}", true), ("nodeSelector: {pool: web}", false), ("nodeName: n2", false)]
    {
        assert_eq!(takes("", pod), is_taken, "{pod}");
    }
    for (terms, is_taken) in [
        ("{matchExpressions: [{key: pool, operator: In, values: [db, web]}]}", true),
        ("{matchExpressions: [{key: zone, operator: NotIn, values: [a]}]}", true),
        ("{matchExpressions: [{key: cores, operator: Gt, values: ['64']}]}", false),
        ("{matchExpressions: [{key: pool, operator: Exists}, {key: zone, operator: Exists}]}", false),
        ("{}, {matchFields: [{key: metadata.name, operator: In, values: [n1]}]}", true),
        ("{}", false),
    ] {
        let required = format!("requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}");
        assert_eq!(takes("", &format!("affinity: {{nodeAffinity: {{{required}}}}}")), is_taken, "{terms}");
    }
}

#[test]
fn a_taint_or_a_cordon_keeps_off_pods_that_do_not_tolerate_it() {
    let tainted = "taints: [{key: db, value: only, effect: NoSchedule}]";
    for (node, pod, is_taken) in [
        (tainted, "", false),
        (tainted, "tolerations: [{key: db, value: only}]", true),
        (tainted, "tolerations: [{key: db, operator: Exists, effect: NoExecute}]", false),
        (tainted, "nodeName: n1", true),
        ("taints: [{key: db, effect: PreferNoSchedule}]", "", true),
        ("unschedulable: true", "", false),
        ("unschedulable: true", "tolerations: [{operator: Exists}]", true),
    ] {
        assert_eq!(takes(node, pod), is_taken, "{node} and {pod}");
    }
}
