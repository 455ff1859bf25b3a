# A budget for the whole pod: `app` gets 2 of its 4 CPUs, and the containers without resources share the other 2.
# Kubernetes accepts `spec.resources` from 1.34, and can resize such a pod from 1.35 with its feature gate.
apiVersion: v1
kind: Pod
metadata:
  name: inference
spec:
  terminationGracePeriodSeconds: 1
  resources:
    requests: {cpu: 4, memory: 512Mi}
    limits: {cpu: 4, memory: 512Mi}
  containers:
    - name: app
      image: docker.io/library/busybox:1.37
      command: [sleep, inf]
      resources:
        limits: {cpu: 2, memory: 256Mi}
    - name: tokenizer
      image: docker.io/library/busybox:1.37
      command: [sleep, inf]
    - name: logs
      image: docker.io/library/busybox:1.37
      command: [sleep, inf]
