{{- if and .Values.controller.enabled (dig "install" true (.Values.crds | default dict)) }}
{{- $crd := .Files.Get "files/crd.yaml" | required "files/crd.yaml is missing" | fromYaml }}
{{- /* Deleting a CRD deletes every policy, so turning the controller off must leave it. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{ merge $crd (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
