{{- if and .Values.controller.enabled (dig "install" true (.Values.crds | default dict)) }}
{{- /* Deleting a CRD deletes every policy, so turning the controller off must leave it. */}}
{{ include "numapod.keptDefinition" (list $ "files/crd.yaml") }}
{{- end }}
