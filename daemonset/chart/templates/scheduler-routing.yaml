{{- if and (include "numapod.schedules" .) .Values.scheduler.namespaces }}
{{- $name := printf "%s-scheduler" (include "numapod.name" .) }}
{{- if has .Release.Namespace .Values.scheduler.namespaces }}
{{- fail "scheduler.namespaces names numapod's own namespace, and the scheduler cannot schedule itself" }}
{{- end }}
{{- $version := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}
{{- $version = . }}
{{- end }}
{{- end }}
apiVersion: {{ required "scheduler.namespaces needs MutatingAdmissionPolicy, which this cluster lacks: give the pods schedulerName: numapod instead" $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "numapod.labels" (list $ "scheduler") | nindent 4 }}
spec:
  # A pod is better off with the default scheduler than refused.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ toJson .Values.scheduler.namespaces }}
  matchConditions:
    # Defaults are filled in first.
    - name: names-no-other-scheduler
      expression: object.spec.schedulerName == 'default-scheduler' && object.spec.?nodeName.orValue('') == ''
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'replace', path: '/spec/schedulerName', value: 'numapod'}]"
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "numapod.labels" (list $ "scheduler") | nindent 4 }}
spec:
  policyName: {{ $name }}
{{- end }}
