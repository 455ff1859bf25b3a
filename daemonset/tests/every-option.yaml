# Values that reach the chart's optional parts, for scripts/check-chart.
mode: enforce
isolation: partition
steer: [interrupts, workqueues]
reservedCpus: 0-1
defaults: {placement: off}
host: {kubeletRoot: /var/snap/microk8s/common/var/lib/kubelet/, nriSocket: /run/other/plugins.sock}
image: {repository: registry.example.com/numapod, tag: "1", pullSecrets: [{name: registry}]}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: NotIn, values: [db]}]}]
repair: all
namespaces: {bindMemory: [db]}
networkPolicy: {from: [{ipBlock: {cidr: 192.0.2.0/24}}]}
priorityClassName: platform
maxUnavailable: 10%
podLabels: {team: platform}
podAnnotations: {example.com/note: "true"}
appArmorProfile: {type: Localhost, localhostProfile: numapod}
controller:
  enabled: true
  prometheusTokenSecret: prometheus-token
  prometheusCaConfigMap: prometheus-ca
  extraArgs: [--interval=30s]
scheduler: {enabled: true, kubeScheduler: {extraArgs: [--v=2]}}
podMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, labels: {release: prometheus}}
dashboard: {enabled: true}
