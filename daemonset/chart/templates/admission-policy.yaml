{{- if .Values.admissionPolicy.enabled }}
{{- $name := include "numapod.name" . }}
# RBAC can only grant the whole status of every pod. This narrows it to one condition on one node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "numapod.labels" (list $ "agent") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    # The API server takes this from the pod that the token is bound to.
    - name: agentNode
      expression: request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
    # As dyn, objects are maps of their fields, so fields that Kubernetes adds later are covered too.
    - name: before
      expression: dyn(oldObject)
    - name: after
      expression: dyn(object)
  validations:
    - message: a numapod agent may change only the pods of its own node
      reason: Forbidden
      expression: has(oldObject.spec.nodeName) && oldObject.spec.nodeName in variables.agentNode
    - message: a numapod agent may change no condition but numapod.io/Placed
      reason: Forbidden
      expression: >-
        object.status.?conditions.orValue([]).filter(c, c.type != 'numapod.io/Placed') ==
        oldObject.status.?conditions.orValue([]).filter(c, c.type != 'numapod.io/Placed')
    - message: a numapod agent may change nothing in a pod's status but its condition
      reason: Forbidden
      expression: >-
        [variables.before.status, variables.after.status].all(status, status.all(field,
        field == 'conditions' || variables.before.status[?field] == variables.after.status[?field]))
    # Labels, annotations and finalizers can be written through the status subresource too.
    - message: a numapod agent may not change a pod's metadata
      reason: Forbidden
      expression: >-
        [variables.before.metadata, variables.after.metadata].all(metadata, metadata.all(field,
        field == 'managedFields' || variables.before.metadata[?field] == variables.after.metadata[?field]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "numapod.labels" (list $ "agent") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
