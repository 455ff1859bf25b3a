{{- $name := include "numapod.name" . }}
{{- if .Values.podMonitor.enabled }}
{{- $optional := list (.Values.controller.enabled | ternary "controller" "") (and (include "numapod.schedules" .) "scheduler") }}
{{- range $component := prepend (compact $optional) "agent" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-{{ $component }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- merge (include "numapod.labels" (list $ $component) | fromYaml) $.Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "numapod.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $.Values.podMonitor.interval }}
      # The namespace, pod and container labels name the workload, not the pod that was scraped.
      honorLabels: {{ $.Values.podMonitor.honorLabels }}
      # The alerts and the dashboard rely on these two labels.
      relabelings:
        - action: replace
          targetLabel: job
          replacement: numapod-{{ $component }}
        - action: replace
          targetLabel: node
          sourceLabels: [__meta_kubernetes_pod_node_name]
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "numapod.labels" (list $ "alerts") | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "numapod.labels" (list $ "dashboard") | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  numapod.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
