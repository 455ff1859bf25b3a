{{- if .Values.controller.enabled }}
{{- $name := printf "%s-controller" (include "numapod.name" .) }}
{{- $controller := .Values.controller }}
{{- $hasCredentials := or $controller.prometheusTokenSecret $controller.prometheusCaConfigMap }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "numapod.labels" (list $ "controller") | nindent 4 }}
description: An ordinary priority for numapod's controller, which waits for room and preempts nobody.
value: 0
preemptionPolicy: Never
{{- with include "numapod.networkPolicy" (list $ "controller") }}
---
{{ . }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "numapod.labels" (list $ "controller") | nindent 4 }}
spec:
  replicas: {{ $controller.replicas }}
  selector:
    matchLabels:
      {{- include "numapod.selector" (list $ "controller") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "numapod.podLabels" (list $ "controller") | nindent 8 }}
      annotations:
        {{- include "numapod.podAnnotations" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- include "numapod.scheduling" (list $ $name $controller) | trim | nindent 6 }}
      containers:
        - name: controller
          {{- include "numapod.image" . | nindent 10 }}
          args:
            - controller
            - --log-level={{ .Values.logLevel }}
            - {{ printf "--prometheus-url=%s" $controller.prometheusUrl | quote }}
            {{- if $controller.prometheusTokenSecret }}
            - --prometheus-token-file=/etc/numapod/prometheus/token
            {{- end }}
            {{- if $controller.prometheusCaConfigMap }}
            - --prometheus-ca-file=/etc/numapod/prometheus/ca.crt
            {{- end }}
            {{- range $controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 9848
          {{- include "numapod.probes" "/healthz" | nindent 10 }}
          resources:
            {{- toYaml $controller.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "numapod.restricted" . | nindent 12 }}
      {{- if $hasCredentials }}
          volumeMounts:
            - {name: prometheus, mountPath: /etc/numapod/prometheus, readOnly: true}
      volumes:
        - name: prometheus
          projected:
            sources:
              {{- with $controller.prometheusTokenSecret }}
              - secret: {name: {{ quote . }}, items: [{key: token, path: token}]}
              {{- end }}
              {{- with $controller.prometheusCaConfigMap }}
              - configMap: {name: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
              {{- end }}
      {{- end }}
{{- end }}
