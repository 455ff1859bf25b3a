{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- $name := include "numapod.name" . }}
# What the agent needs beyond restricted-v2: host paths, root, and its SELinux type.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ $name }}
  labels:
    {{- include "numapod.labels" (list $ "agent") | nindent 4 }}
users:
  - system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
{{- if and (eq .Values.isolation "partition") (ne .Values.mode "audit") }}
allowedCapabilities: [SYS_ADMIN]
{{- else }}
allowedCapabilities: []
{{- end }}
defaultAddCapabilities: []
requiredDropCapabilities: [ALL]
priority: 0
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [configMap, hostPath, projected]
{{- end }}
