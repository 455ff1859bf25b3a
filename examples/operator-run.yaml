# Pods as a database operator makes them: a bootstrap step, the server, and an exporter that has no resources.
# You cannot edit such pods, but most operators' own resources have a field for pod annotations. Put these there.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  replicas: 1
  serviceName: postgres
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
      annotations:
        numapod.io/primary: postgres
        numapod.io/alignment: single-node
        numapod.io/whole-cores: "true"
    spec:
      terminationGracePeriodSeconds: 1
      initContainers:
        - name: bootstrap
          image: docker.io/library/busybox:1.37
          command: ["true"]
      containers:
        - name: postgres
          image: docker.io/library/busybox:1.37
          command: [sleep, inf]
          resources:
            limits: {cpu: 2, memory: 256Mi}
        - name: exporter
          image: docker.io/library/busybox:1.37
          command: [sleep, inf]
