# Prometheus rules. They expect the scrape to add `node`, and `job` as numapod-agent or numapod-controller.
# A scrape without `honor_labels` renames a workload's labels to `exported_`. OpenShift also sets every alert's
# `namespace` to the rule's own, so `exported_namespace` is kept.
# docs/runbook.md has an entry for each alert.
groups:
  - name: numapod-resize
    rules:
      - alert: NumapodResizeDeferred
        expr: |
          max by (node, namespace, exported_namespace, pod) (label_replace(
            numapod_pod_resize_pending_seconds{reason="deferred"}, "pod", "$1", "exported_pod", "(.+)"
          )) > 1800
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }} has waited over 30 minutes for a deferred resize on {{ $labels.node }}."
      - alert: NumapodResizeInfeasible
        expr: |
          max by (node, namespace, exported_namespace, pod) (label_replace(
            numapod_pod_resize_pending_seconds{reason="infeasible"}, "pod", "$1", "exported_pod", "(.+)"
          ))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The kubelet on {{ $labels.node }} will never carry out the resize of {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }}."
      - alert: NumapodResizeStuck
        expr: |
          max by (node, namespace, exported_namespace, pod) (label_replace(
            numapod_pod_resize_pending_seconds{reason=~"in_progress|unobserved"}, "pod", "$1", "exported_pod", "(.+)"
          )) > 600
        labels: {severity: warning}
        annotations:
          summary: "The resize of {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }} on {{ $labels.node }} has not finished in 10 minutes."
      - alert: NumapodOOMKillAfterResize
        # Judged at the moment of each kill, so that a pod grown because of an earlier kill does not fire.
        expr: |
          max by (node, namespace, exported_namespace, pod) (label_replace(max_over_time((
            numapod_pod_oom_kills_total > numapod_pod_oom_kills_total offset 30s
            and time() - numapod_pod_last_resize_timestamp_seconds < 1800
          )[15m:30s]), "pod", "$1", "exported_pod", "(.+)"))
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }} had an OOM kill within 30 minutes of a resize."
      - alert: NumapodPreemptions
        expr: sum by (node, cause) (increase(numapod_preemptions_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Pods were preempted on {{ $labels.node }} (cause: {{ $labels.cause }})."
  - name: numapod-placement
    rules:
      - alert: NumapodDrift
        expr: sum by (node, kind) (numapod_actionable_findings{kind!~"unverified|started_unpinned"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The cgroups on {{ $labels.node }} have differed from what is desired for 10 minutes ({{ $labels.kind }})."
      - alert: NumapodUnverified
        expr: sum by (node) (numapod_findings{kind="unverified"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} has been unable to judge some cgroups for 15 minutes."
      - alert: NumapodStartedUnpinned
        expr: sum by (node) (numapod_findings{kind="started_unpinned"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "A container that requires exclusive CPUs started on {{ $labels.node }} before it was pinned."
      - alert: NumapodPodUnplaced
        expr: |
          max by (node, namespace, exported_namespace, pod, state) (label_replace(
            numapod_pod_state{state=~"waiting|short"}, "pod", "$1", "exported_pod", "(.+)"
          ))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }} on {{ $labels.node }} has been {{ $labels.state }} for 10 minutes: it lacks exclusive CPUs."
      - alert: NumapodPinningLost
        expr: |
          max by (node, namespace, exported_namespace, pod) (label_replace(
            numapod_pod_state{state="lost"}, "pod", "$1", "exported_pod", "(.+)"
          ))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }} on {{ $labels.node }} has lost its exclusive CPUs, and is no longer eligible for any."
      - alert: NumapodNodePoolStarved
        expr: |
          max by (node) (
            numapod_node_pool_requested_cpus > numapod_node_pool_cpus
            or numapod_node_pool_cpu_pressure_ratio > 0.5
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The pods that share CPUs on {{ $labels.node }} have too few."
      - alert: NumapodNoisyCpus
        expr: |
          max by (node, namespace, exported_namespace, pod) (label_replace(
            rate(numapod_container_cpu_pressure_seconds_total[5m]) > 0.2
            or rate(numapod_container_interrupts_total[5m]) > 10000,
            "pod", "$1", "exported_pod", "(.+)"
          ))
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }} on {{ $labels.node }} waits for its exclusive CPUs, or is often interrupted on them."
      - alert: NumapodBoundMemoryLow
        expr: |
          min by (node, numa_node) (numapod_numa_available_memory_bytes)
          < 0.05 * sum by (node, numa_node) (numapod_numa_memory_bytes)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "NUMA node {{ $labels.numa_node }} of {{ $labels.node }} holds a bound pod and has under 5% of its memory available."
  - name: numapod-health
    rules:
      - alert: NumapodAgentDown
        expr: max by (node) (up{job="numapod-agent"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer: new pods there are not pinned."
      - alert: NumapodAgentsAbsent
        expr: absent(up{job="numapod-agent"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus scrapes no agent, so no other numapod alert can fire."
      - alert: NumapodAgentDegraded
        expr: max by (node, source) (numapod_source_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} has been without its source {{ $labels.source }} for 10 minutes."
      - alert: NumapodPodsUnschedulable
        expr: max(numapod_scheduler_unschedulable_pods) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A required pod has found no node for 15 minutes."
      - alert: NumapodControllerPaused
        expr: max by (namespace, exported_namespace, policy) (numapod_controller_paused_pods) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The policy {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.policy }} has stopped resizing a pod until a person resumes it."
