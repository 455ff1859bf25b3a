{{- if include "numapod.schedules" . }}
{{- $name := printf "%s-scheduler" (include "numapod.name" .) }}
{{- $scheduler := .Values.scheduler }}
{{- if not (include "numapod.publishes" .) }}
{{- fail "scheduler.enabled needs nodePlacement.enabled" }}
{{- end }}
{{- $stock := required "the scheduler's defaults are missing: upgrade with --reset-then-reuse-values" $scheduler.kubeScheduler }}
{{- /* Clouds add their own suffix to the version. */}}
{{- $tag := $stock.image.tag | default (printf "v%s" (regexFind "[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version)) }}
{{- with include "numapod.networkPolicy" (list $ "scheduler") }}
{{ . }}
---
{{- end }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "numapod.labels" (list $ "scheduler") | nindent 4 }}
description: No workload preempts numapod's scheduler, and it preempts nobody.
value: 1000000000
preemptionPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "numapod.labels" (list $ "scheduler") | nindent 4 }}
spec:
  replicas: {{ $scheduler.replicas }}
  selector:
    matchLabels:
      {{- include "numapod.selector" (list $ "scheduler") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "numapod.podLabels" (list $ "scheduler") | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/scheduler-config.yaml") . | sha256sum }}
        {{- include "numapod.podAnnotations" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- include "numapod.scheduling" (list $ $name $scheduler) | trim | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "numapod.selector" (list $ "scheduler") | nindent 14 }}
      # As a sidecar it has listed the cluster before kube-scheduler can take the Lease, and outlives it.
      initContainers:
        - name: extender
          restartPolicy: Always
          {{- include "numapod.image" . | nindent 10 }}
          # It takes binds on the pod's loopback, which no other pod can reach.
          args:
            - scheduler
            - --log-level={{ .Values.logLevel }}
          ports:
            - name: metrics
              containerPort: 9849
          {{- $probes := include "numapod.probes" "/readyz" | fromYaml }}
          {{- $_ := set $probes.startupProbe.httpGet "path" "/readyz" }}
          {{- toYaml $probes | nindent 10 }}
          resources:
            {{- toYaml $scheduler.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "numapod.restricted" . | nindent 12 }}
      containers:
        - name: kube-scheduler
          image: {{ printf "%s:%s" $stock.image.repository $tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - kube-scheduler
            - --config=/etc/numapod/config.yaml
            # Its port then answers only probes, and it needs no right in kube-system.
            - --authentication-skip-lookup
            {{- range $stock.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- $probes = include "numapod.probes" "/healthz" | fromYaml }}
          {{- range $probe := values $probes }}
          {{- $_ := mergeOverwrite $probe.httpGet (dict "port" 10259 "scheme" "HTTPS") }}
          {{- end }}
          {{- toYaml $probes | nindent 10 }}
          resources:
            {{- toYaml $stock.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "numapod.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/numapod, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
{{- end }}
