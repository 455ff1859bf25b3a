# `promtool test rules` cases. Each has series that must fire and near misses that must not.
rule_files: [../chart/files/alerts.yaml]
tests:
  - name: pending resizes fire by reason and age
    interval: 1m
    input_series:
      - {series: 'numapod_pod_resize_pending_seconds{node="n1",namespace="db",pod="a",reason="deferred"}', values: 0+60x40}
      - {series: 'numapod_pod_resize_pending_seconds{node="n1",namespace="db",pod="b",reason="infeasible"}', values: 0+60x40}
      - {series: 'numapod_pod_resize_pending_seconds{node="n1",namespace="db",pod="c",reason="in_progress"}', values: 0+60x40}
      - {series: 'numapod_pod_resize_pending_seconds{node="n1",namespace="db",pod="done",reason="in_progress"}', values: 0+60x8 stale}
    alert_rule_test:
      - {alertname: NumapodResizeDeferred, eval_time: 29m}
      - alertname: NumapodResizeDeferred
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, namespace: db, pod: a}
            exp_annotations: {summary: db/a has waited over 30 minutes for a deferred resize on n1.}
      - {alertname: NumapodResizeInfeasible, eval_time: 4m}
      - alertname: NumapodResizeInfeasible
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, namespace: db, pod: b}
            exp_annotations: {summary: The kubelet on n1 will never carry out the resize of db/b.}
      - {alertname: NumapodResizeStuck, eval_time: 9m}
      - alertname: NumapodResizeStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, namespace: db, pod: c}
            exp_annotations: {summary: The resize of db/c on n1 has not finished in 10 minutes.}

  - name: an OOM kill fires only when it follows a recent resize
    interval: 1m
    input_series:
      # Every kill is at minute 41. `shrunk` is resized at minute 40, `grown` at 42, `old` at 1, and `never` not at all.
      - {series: 'numapod_pod_oom_kills_total{node="n1",namespace="db",pod="shrunk"}', values: 0x40 1x30}
      - {series: 'numapod_pod_last_resize_timestamp_seconds{node="n1",namespace="db",pod="shrunk"}', values: _x40 2400x30}
      - {series: 'numapod_pod_oom_kills_total{node="n1",namespace="db",pod="grown"}', values: 0x40 1x30}
      - {series: 'numapod_pod_last_resize_timestamp_seconds{node="n1",namespace="db",pod="grown"}', values: _x42 2520x30}
      - {series: 'numapod_pod_oom_kills_total{node="n1",namespace="db",pod="old"}', values: 0x40 1x30}
      - {series: 'numapod_pod_last_resize_timestamp_seconds{node="n1",namespace="db",pod="old"}', values: _ 60x70}
      - {series: 'numapod_pod_oom_kills_total{node="n1",namespace="db",pod="never"}', values: 0x40 1x30}
    alert_rule_test:
      - {alertname: NumapodOOMKillAfterResize, eval_time: 40m}
      - alertname: NumapodOOMKillAfterResize
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, node: n1, namespace: db, pod: shrunk}
            exp_annotations: {summary: db/shrunk had an OOM kill within 30 minutes of a resize.}
      - {alertname: NumapodOOMKillAfterResize, eval_time: 60m}

  - name: a scrape without honor_labels still names the workload
    interval: 1m
    input_series:
      - series: 'numapod_pod_state{node="n1",namespace="numapod-system",pod="agent",exported_namespace="db",exported_pod="a",state="lost"}'
        values: 1x10
    alert_rule_test:
      - alertname: NumapodPinningLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, namespace: numapod-system, exported_namespace: db, pod: a}
            exp_annotations: {summary: "db/a on n1 has lost its exclusive CPUs, and is no longer eligible for any."}

  - name: only new preemptions fire
    interval: 1m
    input_series:
      - {series: 'numapod_preemptions_total{node="n1",cause="resize"}', values: 0x5 1x30}
      - {series: 'numapod_preemptions_total{node="n2",cause="resize"}', values: 7x35}
    alert_rule_test:
      - alertname: NumapodPreemptions
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: info, node: n1, cause: resize}
            exp_annotations: {summary: "Pods were preempted on n1 (cause: resize)."}
      - {alertname: NumapodPreemptions, eval_time: 25m}

  - name: drift fires when it lasts, not when it is repaired or only audited
    interval: 1m
    input_series:
      - {series: 'numapod_actionable_findings{node="n1",kind="drift"}', values: 1x15}
      - {series: 'numapod_actionable_findings{node="n2",kind="drift"}', values: 1x4 0 1x9}
      - {series: 'numapod_findings{node="audited",kind="drift"}', values: 30x15}
      - {series: 'numapod_actionable_findings{node="audited",kind="drift"}', values: 0x15}
    alert_rule_test:
      - alertname: NumapodDrift
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, kind: drift}
            exp_annotations: {summary: The cgroups on n1 have differed from what is desired for 10 minutes (drift).}

  - name: what is unverified or started unpinned has its own alert
    interval: 1m
    input_series:
      - {series: 'numapod_findings{node="n1",kind="unverified"}', values: 2x20}
      - {series: 'numapod_actionable_findings{node="n1",kind="unverified"}', values: 2x20}
      - {series: 'numapod_findings{node="n2",kind="unverified"}', values: 2x5 0x15}
      - {series: 'numapod_findings{node="n1",kind="started_unpinned"}', values: 0x20}
      - {series: 'numapod_findings{node="n2",kind="started_unpinned"}', values: 0 1x20}
      - {series: 'numapod_actionable_findings{node="n2",kind="started_unpinned"}', values: 0 1x20}
    alert_rule_test:
      - {alertname: NumapodDrift, eval_time: 16m}
      - alertname: NumapodUnverified
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations: {summary: The agent on n1 has been unable to judge some cgroups for 15 minutes.}
      - alertname: NumapodStartedUnpinned
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, node: n2}
            exp_annotations: {summary: A container that requires exclusive CPUs started on n2 before it was pinned.}

  - name: waiting, short and lost pods fire by name
    interval: 1m
    input_series:
      - {series: 'numapod_pod_state{node="n1",namespace="db",pod="a",state="waiting"}', values: 1x15}
      - {series: 'numapod_pod_state{node="n2",namespace="db",pod="b",state="short"}', values: 1x15}
      - {series: 'numapod_pod_state{node="n1",namespace="db",pod="c",state="lost"}', values: 1x15}
      - {series: 'numapod_pod_state{node="n1",namespace="db",pod="fine",state="placed"}', values: 1x15}
      - {series: 'numapod_pod_state{node="n1",namespace="db",pod="back",state="lost"}', values: 1x2 stale}
    alert_rule_test:
      - {alertname: NumapodPodUnplaced, eval_time: 9m}
      - alertname: NumapodPodUnplaced
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, namespace: db, pod: a, state: waiting}
            exp_annotations: {summary: "db/a on n1 has been waiting for 10 minutes: it lacks exclusive CPUs."}
          - exp_labels: {severity: warning, node: n2, namespace: db, pod: b, state: short}
            exp_annotations: {summary: "db/b on n2 has been short for 10 minutes: it lacks exclusive CPUs."}
      - {alertname: NumapodPinningLost, eval_time: 4m}
      - alertname: NumapodPinningLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, namespace: db, pod: c}
            exp_annotations: {summary: "db/c on n1 has lost its exclusive CPUs, and is no longer eligible for any."}

  - name: a node pool starves by its requests or by its pressure
    interval: 1m
    input_series:
      - {series: 'numapod_node_pool_cpus{node="small"}', values: 2x20}
      - {series: 'numapod_node_pool_requested_cpus{node="small"}', values: 2.5x20}
      - {series: 'numapod_node_pool_cpu_pressure_ratio{node="busy"}', values: 0.8x20}
      - {series: 'numapod_node_pool_cpus{node="fine"}', values: 2x20}
      - {series: 'numapod_node_pool_requested_cpus{node="fine"}', values: 2x20}
      - {series: 'numapod_node_pool_cpu_pressure_ratio{node="fine"}', values: 0.2x20}
    alert_rule_test:
      - alertname: NumapodNodePoolStarved
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: small}
            exp_annotations: {summary: The pods that share CPUs on small have too few.}
          - exp_labels: {severity: warning, node: busy}
            exp_annotations: {summary: The pods that share CPUs on busy have too few.}

  - name: low memory fires for the NUMA node that has it
    interval: 1m
    input_series:
      - {series: 'numapod_numa_memory_bytes{node="n1",numa_node="0",use="planned"}', values: 60x10}
      - {series: 'numapod_numa_memory_bytes{node="n1",numa_node="0",use="free"}', values: 40x10}
      - {series: 'numapod_numa_available_memory_bytes{node="n1",numa_node="0"}', values: 4x10}
      - {series: 'numapod_numa_memory_bytes{node="n1",numa_node="1",use="planned"}', values: 100x10}
      - {series: 'numapod_numa_available_memory_bytes{node="n1",numa_node="1"}', values: 6x10}
    alert_rule_test:
      - alertname: NumapodBoundMemoryLow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: n1, numa_node: "0"}
            exp_annotations: {summary: NUMA node 0 of n1 holds a bound pod and has under 5% of its memory available.}

  - name: a dead or degraded agent fires, a restarted one does not
    interval: 1m
    input_series:
      - {series: 'up{job="numapod-agent",node="dead"}', values: 0x20}
      - {series: 'up{job="numapod-agent",node="restarted"}', values: 1x3 0x1 1x15}
      - {series: 'up{job="other",node="n1"}', values: 0x20}
      - {series: 'numapod_source_up{node="n1",source="nri"}', values: 0x20}
      - {series: 'numapod_source_up{node="n1",source="api"}', values: 1x20}
    alert_rule_test:
      - alertname: NumapodAgentDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, node: dead}
            exp_annotations: {summary: "The agent on dead does not answer: new pods there are not pinned."}
      - alertname: NumapodAgentDegraded
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, source: nri}
            exp_annotations: {summary: The agent on n1 has been without its source nri for 10 minutes.}
      - {alertname: NumapodAgentsAbsent, eval_time: 20m}

  - name: scraping no agent fires
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x20}
    alert_rule_test:
      - alertname: NumapodAgentsAbsent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: numapod-agent}
            exp_annotations: {summary: "Prometheus scrapes no agent, so no other numapod alert can fire."}

  - name: a paused policy fires
    interval: 1m
    input_series:
      - {series: 'numapod_controller_paused_pods{namespace="db",policy="api"}', values: 1x10}
      - {series: 'numapod_controller_paused_pods{namespace="db",policy="cache"}', values: 0x10}
    alert_rule_test:
      - alertname: NumapodControllerPaused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: db, policy: api}
            exp_annotations: {summary: The policy db/api has stopped resizing a pod until a person resumes it.}

  - name: a required pod with no node fires, whichever replica leads
    interval: 1m
    input_series:
      - {series: 'numapod_scheduler_unschedulable_pods{pod="a"}', values: 1x20}
      - {series: 'numapod_scheduler_unschedulable_pods{pod="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: NumapodPodsUnschedulable, eval_time: 14m}
      - alertname: NumapodPodsUnschedulable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A required pod has found no node for 15 minutes.}

  - name: lasting pressure or interrupts on exclusive CPUs fire
    interval: 1m
    input_series:
      - {series: 'numapod_container_cpu_pressure_seconds_total{node="n1",namespace="db",pod="waits",container="app"}', values: 0+18x30}
      - {series: 'numapod_container_cpu_pressure_seconds_total{node="n1",namespace="db",pod="calm",container="app"}', values: 0+11x30}
      - {series: 'numapod_container_cpu_pressure_seconds_total{node="n1",namespace="db",pod="burst",container="app"}', values: 0+60x5 300x25}
      - {series: 'numapod_container_interrupts_total{node="n1",namespace="db",pod="calm",container="app"}', values: 0+500000x30}
      - {series: 'numapod_container_interrupts_total{node="n1",namespace="numapod-system",pod="agent",exported_namespace="db",exported_pod="hit"}', values: 0+900000x30}
    alert_rule_test:
      - {alertname: NumapodNoisyCpus, eval_time: 14m}
      - alertname: NumapodNoisyCpus
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: info, node: n1, namespace: db, pod: waits}
            exp_annotations: {summary: "db/waits on n1 waits for its exclusive CPUs, or is often interrupted on them."}
          - exp_labels: {severity: info, node: n1, namespace: numapod-system, exported_namespace: db, pod: hit}
            exp_annotations: {summary: "db/hit on n1 waits for its exclusive CPUs, or is often interrupted on them."}
