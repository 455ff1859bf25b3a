{{/* Names follow the release, so that node groups can each have a release of their own. */}}
{{- define "numapod.name" -}}
{{- contains "numapod" .Release.Name | ternary .Release.Name (printf "numapod-%s" .Release.Name) -}}
{{- end }}

{{/* The next three take (list $ COMPONENT). */}}
{{- define "numapod.selector" -}}
app.kubernetes.io/name: numapod
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "numapod.labels" -}}
{{ include "numapod.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{/* A mesh proxy would put the agent's start behind the mesh's own pods. */}}
{{- define "numapod.podLabels" -}}
{{- $own := include "numapod.labels" . | fromYaml -}}
{{- merge $own (first .).Values.podLabels (dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none") | toYaml -}}
{{- end }}

{{- define "numapod.podAnnotations" -}}
{{- merge (dict) .Values.podAnnotations (dict "linkerd.io/inject" "disabled") | toYaml -}}
{{- end }}

{{- define "numapod.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* These two are empty for false. Values that were reused from an older chart lack their keys. */}}
{{- define "numapod.publishes" -}}
{{- if dig "enabled" true (.Values.nodePlacement | default dict) }}true{{ end -}}
{{- end }}

{{- define "numapod.schedules" -}}
{{- if dig "enabled" false (.Values.scheduler | default dict) }}true{{ end -}}
{{- end }}

{{/* The agent's configuration file. The paths are the mounts in daemonset.yaml. */}}
{{- define "numapod.config" -}}
{{- $config := pick .Values "mode" "strictReservation" "namespaces" "vmRuntimeClasses" "defaults" "quota" "repair" "reclaim" "isolation" "steer" "metricsAddress" | deepCopy -}}
{{- /* Helm reads a lone CPU as a number, and an unquoted `off` as false. */ -}}
{{- $_ := set $config "reservedCpus" (toString .Values.reservedCpus) -}}
{{- $_ = set $config.defaults "placement" ($config.defaults.placement | default "off") -}}
{{- $_ = set $config.defaults "spread" ($config.defaults.spread | default "off") -}}
{{- $_ = set $config "nodePlacement" (dict "enabled" (not (empty (include "numapod.publishes" .)))) -}}
{{- $_ = set $config "paths" (dict
  "cgroupMount" "/host/cgroup"
  "procIrq" "/host/proc/irq"
  "irqbalance" "/host/run/irqbalance"
  "nriSocket" (printf "/var/run/nri/%s" (base .Values.host.nriSocket))
  "systemBus" (printf "/run/dbus/%s" (base .Values.host.systemBus))) -}}
{{- toYaml $config -}}
{{- end }}

{{/* Takes (list $ CLASS VALUES): the component's own PriorityClass, and the values with its scheduling fields. */}}
{{- define "numapod.scheduling" -}}
{{- $fields := pick (last .) "nodeSelector" "affinity" "tolerations" -}}
{{- $_ := set $fields "priorityClassName" ((last .).priorityClassName | default (index . 1)) -}}
{{- range $field, $value := set $fields "imagePullSecrets" (first .).Values.image.pullSecrets }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the readiness path. The probes are patient: a busy node is the worst time for a restart. */}}
{{- define "numapod.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 10
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: {{ . }}, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}

{{/* Takes (list $ COMPONENT). `helm upgrade --reuse-values` from an older chart has no networkPolicy at all. */}}
{{- define "numapod.networkPolicy" -}}
{{- $root := first . -}}
{{- $values := $root.Values.networkPolicy | default dict -}}
{{- if dig "enabled" true $values -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "numapod.name" $root }}-{{ last . }}
  namespace: {{ $root.Release.Namespace }}
  labels:
    {{- include "numapod.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "numapod.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  # The kubelet's probes come from the pod's own node, which no policy shuts out.
  ingress:
    - ports:
        - {port: metrics, protocol: TCP}
      from:
        {{- with $values.from }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - podSelector: {}
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values:
                  - monitoring
                  - prometheus
                  - observability
                  - kube-prometheus-stack
                  - cattle-monitoring-system
                  - openshift-monitoring
                  - openshift-user-workload-monitoring
                  - gmp-system
                  - gke-gmp-system
                  - kube-system
        {{- end }}
{{- end }}
{{- end }}

{{/* Takes (list $ NAME WEIGHT). It ends in the annotations, so that a caller can add more. */}}
{{- define "numapod.hookMetadata" -}}
name: {{ index . 1 }}
namespace: {{ (first .).Release.Namespace }}
labels:
  {{- include "numapod.labels" (list (first .) "uninstall") | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{/* A container's security context at the Pod Security level `restricted`. */}}
{{- define "numapod.restricted" -}}
runAsNonRoot: true
{{- /* OpenShift gives each namespace its own range of users, and refuses any other. */}}
{{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
runAsUser: 65532
runAsGroup: 65532
{{- end }}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{/* A CustomResourceDefinition that neither Helm nor Argo CD deletes. Takes the context and its file. */}}
{{- define "numapod.keptDefinition" -}}
{{- $crd := (first .).Files.Get (last .) | required (printf "%s is missing" (last .)) | fromYaml }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- merge $crd (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
