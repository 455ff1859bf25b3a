# The values of the first released chart, for scripts/check-chart.
mode: ""
reservedCpus: ""
namespaces:
  include: []
  exclude: []
vmRuntimeClasses: []
defaults:
  placement: preferred
  alignment: best-effort
  wholeCores: false
  memory: local
quota: lift
reclaim: true
isolation: cpuset
metricsAddress: "[::]:9847"
host:
  cgroupMount: /sys/fs/cgroup
  kubeletRoot: /var/lib/kubelet
  nriSocket: /var/run/nri/nri.sock
  systemBus: /run/dbus/system_bus_socket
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
priorityClassName: system-node-critical
maxUnavailable: 1
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 256Mi
logLevel: info
podLabels: {}
podAnnotations: {}
appArmorProfile:
  type: Unconfined
seLinuxOptions:
  type: spc_t
createNamespace: false
admissionPolicy:
  enabled: true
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
