# A service mesh's proxy makes a pod Burstable, so name the primary. `app` gets 2 CPUs to itself, and the proxy runs
# on the node pool. In a real mesh the proxy is injected; it is written out here with Istio's default size.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 1
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
      annotations:
        numapod.io/primary: app
    spec:
      terminationGracePeriodSeconds: 1
      initContainers:
        - name: mesh-proxy
          restartPolicy: Always
          image: docker.io/library/busybox:1.37
          command: [sleep, inf]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: 2, memory: 1Gi}
      containers:
        - name: app
          image: docker.io/library/busybox:1.37
          command: [sleep, inf]
          resources:
            limits: {cpu: 2, memory: 256Mi}
