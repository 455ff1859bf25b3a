# docs/configuration.md describes every value.

# enforce, audit or release. It has no default, so that nobody enforces by accident.
mode: ""

# These become the agent's configuration file as they stand.
reservedCpus: ""
strictReservation: false
namespaces:
  include: []
  exclude: []
  bindMemory: []
vmRuntimeClasses: []
defaults:
  placement: preferred
  alignment: best-effort
  wholeCores: false
  memory: local
  spread: "off"
  coreKind: any
  isolatedCpus: auto
quota: lift
repair: placed
reclaim: true
isolation: cpuset
# interrupts, workqueues or both. Each adds host mounts, which docs/security.md explains.
steer: []
metricsAddress: "[::]:9847"
# Each agent publishes its node, for the scheduler and for the commands that need only a kubeconfig.
nodePlacement:
  enabled: true

# Where the node keeps these. For a socket, its folder is mounted.
host:
  cgroupMount: /sys/fs/cgroup
  kubeletRoot: /var/lib/kubelet
  nriSocket: /var/run/nri/nri.sock
  systemBus: /run/dbus/system_bus_socket
  # Mounted only to steer interrupts. /run/irqbalance exposes far less, but systemd replaces that folder at each restart
  # of irqbalance unless its unit has RuntimeDirectoryPreserve=yes.
  irqbalanceMount: /run
  # Words taken out of `steer` whose mounts stay, so that the agent can put their masks back.
  keepMounts: []

# There is no public image: build one with `make image`, or `make push IMAGE=...`.
image:
  repository: localhost/numapod
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
# Empty means the chart's own class, which preempts nobody. A system- class lets the agent evict pods.
priorityClassName: ""
maxUnavailable: 1
# No requests, so that the agent fits on a full node; it raises its own CPU weight instead.
# No CPU limit: containers wait for the agent as they start, so it must never be throttled.
resources:
  requests:
    cpu: "0"
    memory: "0"
  limits:
    memory: 256Mi
logLevel: info
podLabels: {}
podAnnotations: {}
# Runtimes' default AppArmor and SELinux policies keep a container from the system bus and the host's cgroups.
appArmorProfile:
  type: Unconfined
seLinuxOptions:
  type: spc_t

createNamespace: false
# Turn this off if you apply the two definitions in files/ yourself.
crds:
  install: true
admissionPolicy:
  enabled: true
# Who may reach the metrics, which name every tenant's pods. Empty means this release's namespace and the usual
# monitoring ones. Entries are as in a NetworkPolicy's `from`.
networkPolicy:
  enabled: true
  from: []

controller:
  enabled: false
  prometheusUrl: http://prometheus-operated.monitoring.svc:9090
  prometheusTokenSecret: ""
  prometheusCaConfigMap: ""
  extraArgs: []
  replicas: 1
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: ""
  resources:
    requests:
      cpu: 20m
      memory: 64Mi
    limits:
      memory: 256Mi

scheduler:
  enabled: false
  # New pods of these namespaces go to it without naming it. That needs MutatingAdmissionPolicy.
  namespaces: []
  replicas: 2
  # An empty tag means the cluster's version.
  kubeScheduler:
    image:
      repository: registry.k8s.io/kube-scheduler
      tag: ""
    extraArgs: []
    resources:
      requests:
        cpu: 100m
        memory: 128Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: ""
  resources:
    requests:
      cpu: 20m
      memory: 64Mi
    limits:
      memory: 512Mi

podMonitor:
  enabled: false
  labels: {}
  interval: 30s
  honorLabels: true
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
