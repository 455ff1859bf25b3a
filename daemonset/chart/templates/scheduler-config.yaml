{{- if include "numapod.schedules" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "numapod.name" . }}-scheduler
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "numapod.labels" (list $ "scheduler") | nindent 4 }}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    profiles:
      - schedulerName: numapod
    leaderElection:
      resourceName: numapod-scheduler
      resourceNamespace: {{ .Release.Namespace }}
    # By default it would offer a sample of a large cluster, and the extender might refuse all of that.
    percentageOfNodesToScore: 100
    extenders:
      - urlPrefix: http://127.0.0.1:9850
        filterVerb: filter
        prioritizeVerb: prioritize
        preemptVerb: preempt
        bindVerb: bind
        weight: 6
        nodeCacheCapable: true
        httpTimeout: 10s
        # Otherwise a bind that the extender refuses is made all the same.
        ignorable: false
{{- end }}
