use numapod_podspec::{Rules, is_required};
use proptest::prelude::*;
use serde_json::json;

use crate::fixture::{Fixture, GI, amounts, bare, container, fixed, guaranteed, istio_proxy, pod, seeded, sidecar};

/// The demand as `budget [exclusive] pool`.
fn demand(fixture: Fixture) -> String {
    let demand = fixture.intent().demand.expect("the pod is eligible");
    let budget = demand.budget.map_or("-".into(), |cpus| cpus.to_string());
    let exclusive: Vec<_> = demand.exclusive.iter().map(|(name, cpus)| format!("{name}={cpus}")).collect();
    format!("{budget} [{}]{}", exclusive.join(" "), if demand.needs_pool { " pool" } else { "" })
}

fn near_miss(fixture: Fixture) -> String {
    let intent = fixture.intent();
    assert_eq!((&intent.demand, intent.near_miss.as_ref()), (&None, Some(&intent.reason)));
    intent.reason
}

fn rules(yaml: &str) -> Rules {
    serde_saphyr::from_str(yaml).expect("valid rules")
}

fn app() -> Fixture {
    pod([guaranteed("app", "4")])
}

#[test]
fn a_whole_sum_gives_a_pod_set_with_a_pool_for_the_sidecars() {
    let fixture = pod([guaranteed("app", "3"), guaranteed("logs", "500m")]).init(sidecar(guaranteed("proxy", "500m")));
    assert_eq!(demand(fixture), "4 [app=3] pool");
}

#[test]
fn a_fractional_sum_gives_only_the_exclusive_cpus() {
    assert_eq!(demand(pod([guaranteed("app", "3"), guaranteed("proxy", "500m")])), "- [app=3]");
}

#[test]
fn init_containers_and_overhead_are_no_part_of_the_budget() {
    let fixture = app().init(guaranteed("setup", "8")).init(sidecar(guaranteed("proxy", "4")));
    assert_eq!(demand(fixture.with("spec.overhead", json!({"cpu": "250m"}))), "8 [proxy=4 app=4]");
}

#[test]
fn a_pod_level_budget_is_the_pod_set_even_when_no_pool_is_left() {
    let budgeted = |cpus: [&str; 3]| {
        let sized = |(name, cpu)| if cpu == "-" { bare(name) } else { guaranteed(name, cpu) };
        demand(pod(["a", "b", "c"].into_iter().zip(cpus).map(sized)).with("spec.resources", fixed("5", "5Gi")))
    };
    assert_eq!(budgeted(["3", "1", "1"]), "5 [a=3 b=1 c=1]");
    assert_eq!(budgeted(["3", "-", "-"]), "5 [a=3] pool");
    assert_eq!(budgeted(["-", "-", "-"]), "5 [] pool");
    assert_eq!(budgeted(["3", "2", "-"]), "5 [a=3 b=2] pool");
}

#[test]
fn a_whole_container_without_memory_stays_in_the_pool_with_a_warning() {
    let cpu_only = container("app", json!({"requests": {"cpu": "2"}, "limits": {"cpu": "2"}}));
    let fixture = pod([cpu_only]).with("spec.resources", fixed("4", "1Gi"));
    assert!(fixture.intent().warnings[0].starts_with(r#"container "app" is not exclusive"#));
    assert_eq!(demand(fixture), "4 [] pool");
}

#[test]
fn a_sidecar_that_spoils_the_class_is_named_with_the_annotation_that_mends_it() {
    assert_eq!(
        near_miss(pod([guaranteed("app", "4"), istio_proxy()])),
        "container \"app\" asks for whole CPUs, but the pod is Burstable because container \"istio-proxy\" has a cpu \
         request of 100m and a limit of 2; annotate the pod with numapod.io/primary: \"app\", or make all requests \
         equal their limits"
    );
    assert!(near_miss(pod([guaranteed("app", "4"), bare("logs")])).contains(r#"container "logs" has no cpu limit"#));
    for other in [istio_proxy(), bare("logs")] {
        assert_eq!(demand(pod([guaranteed("app", "4"), other]).annotated("primary", "app")), "- [app=4]");
    }
}

#[test]
fn only_primaries_are_exclusive_and_they_need_no_limit() {
    let three = pod([guaranteed("a", "2"), guaranteed("b", "1"), guaranteed("c", "1")]);
    assert_eq!(demand(three.annotated("primary", " c, a,a,")), "4 [a=2 c=1] pool");
    let unlimited = pod([container("app", json!({"requests": {"cpu": "2"}}))]);
    assert_eq!(demand(unlimited.annotated("primary", "app")), "- [app=2]");
}

#[test]
fn each_near_miss_names_the_cause_and_the_fix() {
    let loose = container("app", json!({"requests": {"cpu": "2"}, "limits": {"cpu": "3"}}));
    let cases = [
        (pod([guaranteed("app", "2500m")]), r#""app" requests 2500m CPU, which is not a whole number; request 2 or 3"#),
        (pod([bare("app")]).with("spec.resources", fixed("1500m", "1Gi")), "spec.resources requests 1500m CPU"),
        (app().annotated("primary", "ap"), r#"names "ap", but the pod has no such container"#),
        (pod([loose]).annotated("primary", "app"), "a limit of 3; make them equal, or leave the limit out"),
        (pod([bare("app")]).annotated("primary", "app"), r#""app" has no CPU request"#),
        (pod([istio_proxy()]).annotated("primary", "istio-proxy"), "not a whole number; request 1"),
        (app().init(guaranteed("setup", "1")).annotated("primary", "setup"), "name an app container or a sidecar"),
        (pod([bare("app")]).annotated("placement", "required"), "name it in numapod.io/primary"),
    ];
    for (fixture, expected) in cases {
        let message = near_miss(fixture);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn one_bad_primary_does_not_cost_the_others_their_cpus() {
    let fixture = app().annotated("primary", "app,typo");
    assert!(fixture.intent().warnings[0].contains(r#""typo""#));
    assert_eq!(demand(fixture), "4 [app=4]");
}

#[test]
fn ordinary_pods_are_no_near_misses() {
    let requests_only = container("app", json!({"requests": amounts("2", "1Gi")}));
    let halves = pod([guaranteed("a", "500m"), guaranteed("b", "500m")]);
    let off = app().annotated("placement", "off").annotated("primary", "app");
    for fixture in [pod([bare("app")]), pod([istio_proxy()]), pod([requests_only]), halves, off] {
        let intent = fixture.intent();
        assert_eq!((intent.demand, intent.near_miss), (None, None));
        assert!(!intent.reason.is_empty());
    }
}

#[test]
fn excluded_namespaces_and_vm_runtimes_are_never_placed() {
    let asking = || app().annotated("placement", "required");
    let cases = [
        (asking(), "namespaces: {include: [other]}"),
        (asking(), "namespaces: {include: [shop], exclude: [shop]}"),
        (asking().with("spec.runtimeClassName", "sandbox"), "vmRuntimeClasses: [sandbox]"),
        (asking().with("spec.runtimeClassName", "kata-qemu"), "{}"),
        (asking().with("spec.runtimeClassName", "gvisor"), "{}"),
        (asking().with("spec.runtimeClassName", "runsc-kvm"), "{}"),
    ];
    for (fixture, yaml) in cases {
        let intent = fixture.intent_under(&rules(yaml));
        assert!(intent.demand.is_none() && intent.near_miss.is_some() && intent.required, "{yaml}");
    }
    assert_eq!(app().intent_under(&rules("namespaces: {exclude: [shop]}")).near_miss, None);
    assert!(app().intent_under(&rules("namespaces: {include: [shop]}")).demand.is_some());
}

#[test]
fn annotations_override_the_nodes_defaults_and_bad_values_do_not() {
    let rules = rules("defaults: {placement: 'off', alignment: single-node, wholeCores: true, memory: bind}");
    assert_eq!(app().intent_under(&rules).demand, None);
    let fixture = app().annotated("placement", "preferred").annotated("memory", "local").annotated("whole-cores", "no");
    let intent = fixture.intent_under(&rules);
    let demand = intent.demand.unwrap();
    assert_eq!((demand.single_node, demand.whole_cores, demand.bind_memory), (true, true, false));
    assert_eq!(demand.memory_bytes, GI);
    assert_eq!(intent.warnings, [r#"numapod.io/whole-cores: "no" is not one of false, true; the default applies"#]);
}

#[test]
fn gvisor_is_not_called_a_vm_and_other_runtimes_are_no_sandbox() {
    let reason = app().with("spec.runtimeClassName", "gvisor").intent().reason;
    assert_eq!(reason, r#"runtime class "gvisor" runs the pod in gVisor's sandbox, where numapod cannot pin it"#);
    assert!(!["runc", "crun", "nvidia", "gvisorish"].into_iter().any(|class| Rules::default().is_sandboxed(class)));
}

#[test]
fn memory_is_bound_only_where_the_configuration_allows_it() {
    for (yaml, is_allowed) in [
        ("{}", false),
        ("namespaces: {bindMemory: [other]}", false),
        ("namespaces: {bindMemory: [shop]}", true),
        ("defaults: {memory: bind}", true),
    ] {
        let intent = app().annotated("memory", "bind").intent_under(&rules(yaml));
        assert_eq!((intent.demand.unwrap().bind_memory, intent.bind_refused), (is_allowed, !is_allowed), "{yaml}");
        assert_eq!(intent.warnings.iter().any(|warning| warning.contains("namespaces.bindMemory")), !is_allowed);
    }
    assert!(!app().intent().bind_refused);
}

#[test]
fn only_the_annotation_opts_out_and_only_the_list_excludes() {
    assert!(app().annotated("placement", "off").read().is_opted_out() && !app().read().is_opted_out());
    let namespaces = rules("namespaces: {include: [a], exclude: [b]}").namespaces;
    assert!(namespaces.excludes("b") && !namespaces.excludes("c") && !namespaces.allows("c"));
}

#[test]
fn rules_refuse_unknown_keys_and_required_as_a_default() {
    for yaml in ["defaults: {placement: required}", "defaults: {wholecores: true}", "namespaces: {only: []}"] {
        assert!(serde_saphyr::from_str::<Rules>(yaml).is_err(), "{yaml}");
    }
}

#[test]
fn static_pods_always_start() {
    let annotations = json!({"kubernetes.io/config.mirror": "abc", "numapod.io/placement": "required"});
    assert!(!app().with("metadata.annotations", annotations).intent().required);
    assert!(is_required([("a", "b"), ("numapod.io/placement", "required")].into_iter()));
    assert!(!is_required([("numapod.io/placement", "Required")].into_iter()));
}

#[test]
fn absurd_annotations_give_a_few_short_printable_lines() {
    let noise = "é\u{1b}[2J\n".repeat(10_000);
    let fixture = (0..100).fold(app(), |fixture, index| fixture.annotated(&format!("x{index}{noise}"), ""));
    let intent = fixture.annotated("primary", &noise).annotated("memory", &noise).intent();
    assert_eq!(intent.warnings.len(), 8);
    for line in intent.warnings.iter().chain(&intent.near_miss) {
        assert!(line.len() < 512 && !line.contains(char::is_control), "{line}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_pod_never_asks_for_more_cpus_than_the_scheduler_counted(
        containers in prop::collection::vec((0..9_u64, 0..4_u8, any::<bool>()), 1..5),
        annotate in any::<bool>(),
    ) {
        let (mut fixture, mut primaries) = (pod([]), String::new());
        for (index, (halves, kind, primary)) in containers.into_iter().enumerate() {
            let container = guaranteed(&format!("c{index}"), &format!("{}m", halves * 500));
            fixture = match kind {
                0 => fixture.init(container),
                1 => fixture.init(sidecar(container)),
                _ => fixture.push("spec.containers", container),
            };
            if annotate && primary {
                primaries += &format!("c{index},");
            }
        }
        let fixture = fixture.annotated("primary", &primaries);
        if let Some(demand) = fixture.intent().demand {
            let facts = fixture.read();
            prop_assert!(u64::from(demand.cpus()) * 1000 <= facts.requests(&facts.desired).cpu_millis);
            prop_assert!(demand.cpus() > 0 && demand.exclusive_cpus() <= demand.cpus());
        }
    }
}

#[test]
fn a_grace_period_outside_its_range_gives_a_warning_and_the_default() {
    for (value, seconds) in [("0", 0), (" 7 ", 7), ("10", 10)] {
        let intent = app().annotated("scale-down-grace-seconds", value).intent();
        assert_eq!((intent.scale_down_grace_seconds, intent.warnings.len()), (seconds, 0));
    }
    for value in ["11", "-1", "2.5", "5s", "", "99999999999999999999"] {
        let intent = app().annotated("scale-down-grace-seconds", value).intent();
        assert_eq!(intent.scale_down_grace_seconds, 0);
        assert!(intent.warnings[0].ends_with("is not a whole number from 0 to 10; the default, 0, applies"), "{value}");
    }
}

#[test]
fn a_grace_period_implies_the_folder() {
    let is_exposed = |key, value| numapod_podspec::is_exposed([(key, value)].into_iter());
    assert!(is_exposed("numapod.io/expose", "true") && is_exposed("numapod.io/scale-down-grace-seconds", "0"));
    assert!(!is_exposed("numapod.io/expose", "false") && !is_exposed("numapod.io/primary", "true"));
}

#[test]
fn a_claims_device_belongs_to_the_containers_that_chose_its_request() {
    let using = |name, claims| container(name, json!({"claims": claims}));
    let facts = pod([using("a", json!([{"name": "gpus", "request": "first"}])), using("b", json!([{"name": "gpus"}]))])
        .push("spec.resourceClaims", json!({"name": "gpus", "resourceClaimTemplateName": "two"}))
        .push("spec.resourceClaims", json!({"name": "nic", "resourceClaimName": "shared"}))
        .push("spec.resourceClaims", json!({"name": "unneeded", "resourceClaimTemplateName": "none"}))
        .push("status.resourceClaimStatuses", json!({"name": "gpus", "resourceClaimName": "db-gpus-x"}))
        .with(
            "status.extendedResourceClaimStatus",
            json!({"resourceClaimName": "db-extended", "requestMappings": [
                {"containerName": "b", "requestName": "c1", "resourceName": "example.com/gpu"}]}),
        )
        .read();
    let [gpus, nic, extended] = &facts.resource_claims[..] else { panic!("{:?}", facts.resource_claims) };
    assert_eq!([&gpus.name, &nic.name, &extended.name], ["db-gpus-x", "shared", "db-extended"]);
    assert_eq!(Vec::from_iter(gpus.containers("first/large")), ["a", "b"]);
    assert_eq!(Vec::from_iter(gpus.containers("second")), ["b"]);
    assert_eq!(Vec::from_iter(extended.containers("c1")), ["b"]);
    assert_eq!(nic.containers("any").count(), 0);
}
