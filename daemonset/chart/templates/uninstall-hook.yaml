{{- /*
Helm knows kinds only when it talks to a cluster. So `helm template` leaves this out: kubectl would run it at once.
*/}}
{{- if and (ne .Values.mode "audit") (.Capabilities.APIVersions.Has "batch/v1/Job") }}
{{- $agent := include "numapod.name" . }}
{{- $name := printf "%s-uninstall" (trunc 53 $agent | trimSuffix "-") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "numapod.hookMetadata" (list $ $name "0") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "numapod.hookMetadata" (list $ $name "0") | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{ quote $agent }}]
    verbs: [get, delete]
  # The pods tell which nodes to wait for, and the events which are released.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "numapod.hookMetadata" (list $ $name "1") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "numapod.hookMetadata" (list $ $name "2") | nindent 2 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  # A second attempt would find no DaemonSet, and so hide the nodes that are left.
  backoffLimit: 0
  # Ends a pod that cannot be scheduled or pulled, well before Helm's own 5 minutes.
  activeDeadlineSeconds: 150
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- include "numapod.podLabels" (list $ "uninstall") | nindent 8 }}
      annotations:
        {{- include "numapod.podAnnotations" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      priorityClassName: {{ $agent }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        kubernetes.io/os: linux
      # A node with an agent has the image.
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "numapod.selector" (list $ "agent") | nindent 20 }}
      # Any node that works. The last two match no taint: they displace the defaults, which would admit a dead node.
      tolerations:
        - {operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, value: never, effect: NoExecute}
        - {key: node.kubernetes.io/unreachable, value: never, effect: NoExecute}
        {{- range .Values.tolerations }}
        {{- if .key }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
      containers:
        - name: uninstall
          {{- include "numapod.image" . | nindent 10 }}
          args: [uninstall-hook, --daemonset={{ .Release.Namespace }}/{{ $agent }}]
          resources:
            requests: {cpu: "0", memory: "0"}
            limits: {memory: 256Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "numapod.restricted" . | nindent 12 }}
{{- end }}
