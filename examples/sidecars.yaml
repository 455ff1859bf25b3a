# A primary with two sidecars. The pod is Guaranteed and its CPUs add up to a whole number, so it needs no annotation:
# `app` gets 3 CPUs to itself, and the sidecars share a fourth on the same NUMA node.
apiVersion: v1
kind: Pod
metadata:
  name: db
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: docker.io/library/busybox:1.37
      command: [sleep, inf]
      resources:
        limits: {cpu: 3, memory: 256Mi}
    - name: proxy
      image: docker.io/library/busybox:1.37
      command: [sleep, inf]
      resources:
        limits: {cpu: 500m, memory: 64Mi}
    - name: logs
      image: docker.io/library/busybox:1.37
      command: [sleep, inf]
      resources:
        limits: {cpu: 500m, memory: 64Mi}
