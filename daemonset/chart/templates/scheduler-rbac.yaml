{{- if include "numapod.schedules" . }}
{{- $name := printf "%s-scheduler" (include "numapod.name" .) }}
{{- $labels := include "numapod.labels" (list $ "scheduler") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [numapod.io]
    resources: [nodeplacements]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [numapod-scheduler]
    verbs: [get, update]
{{- /* The cluster's own two roles follow its version. A copy of their rules would break at an upgrade. */}}
{{- range $role := list (list "Role" $name "") (list "ClusterRole" $name "") (list "ClusterRole" "system:kube-scheduler" "-stock") (list "ClusterRole" "system:volume-scheduler" "-volumes") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ first $role }}Binding
metadata:
  name: {{ $name }}{{ last $role }}
  {{- if eq (first $role) "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ first $role }}
  name: {{ index $role 1 }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
