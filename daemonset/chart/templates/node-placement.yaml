{{- if include "numapod.publishes" . }}
{{- $name := include "numapod.name" . }}
{{- $labels := include "numapod.labels" (list $ "agent") }}
{{- /* Node groups can each have a release. The first one owns the definition, and Helm would refuse it to the others. */}}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "nodeplacements.numapod.io" }}
{{- $annotations := dig "metadata" "annotations" dict $found }}
{{- $owner := list (get $annotations "meta.helm.sh/release-namespace") (get $annotations "meta.helm.sh/release-name") }}
{{- $isOwn := or (not $found) (deepEqual $owner (list .Release.Namespace .Release.Name)) }}
{{- if and $isOwn (dig "install" true (.Values.crds | default dict)) }}
{{- /* It outlives that release, as the others still need it. */}}
{{ include "numapod.keptDefinition" (list $ "files/nodeplacement-crd.yaml") }}
{{- end }}
{{- if .Values.admissionPolicy.enabled }}
---
# RBAC cannot say "its own".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-node-placement
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [numapod.io]
        apiVersions: ["*"]
        resources: [nodeplacements]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  validations:
    - message: a numapod agent may write only the NodePlacement of its own node
      reason: Forbidden
      expression: >-
        (object == null ? oldObject : object).metadata.name in
        request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-node-placement
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}-node-placement
  validationActions: [Deny]
{{- end }}
{{- end }}
