{{/* Names follow the release, so that node pools can each have a release of their own. */}}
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

{{/* The agent's configuration file. The paths are the mounts in daemonset.yaml. */}}
{{- define "numapod.config" -}}
{{- $config := pick .Values "mode" "namespaces" "vmRuntimeClasses" "defaults" "quota" "reclaim" "isolation" "metricsAddress" | deepCopy -}}
{{- /* Helm reads a lone CPU as a number, and an unquoted `off` as false. */ -}}
{{- $_ := set $config "reservedCpus" (toString .Values.reservedCpus) -}}
{{- $_ = set $config.defaults "placement" ($config.defaults.placement | default "off") -}}
{{- $_ = set $config "paths" (dict
  "cgroupMount" "/host/cgroup"
  "nriSocket" (printf "/var/run/nri/%s" (base .Values.host.nriSocket))
  "systemBus" (printf "/run/dbus/%s" (base .Values.host.systemBus))) -}}
{{- toYaml $config -}}
{{- end }}

{{/* Takes (list $ VALUES), where VALUES holds the component's own scheduling fields. */}}
{{- define "numapod.scheduling" -}}
{{- $fields := pick (last .) "priorityClassName" "nodeSelector" "affinity" "tolerations" -}}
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
