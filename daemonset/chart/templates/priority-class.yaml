apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "numapod.name" . }}
  labels:
    {{- include "numapod.labels" (list $ "agent") | nindent 4 }}
description: numapod's agent is scheduled first, and preempts nobody.
# The most that a user's class may have. For a pod of a system class the kubelet evicts others, whatever its policy.
value: 1000000000
preemptionPolicy: Never
