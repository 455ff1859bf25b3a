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
