apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "numapod.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "numapod.labels" (list $ "agent") | nindent 4 }}
data:
  config.yaml: |
    {{- include "numapod.config" . | nindent 4 }}
