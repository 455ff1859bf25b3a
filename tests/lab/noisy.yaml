# The demo's neighbour: it would use any CPU that it is allowed on.
apiVersion: v1
kind: Pod
metadata:
  name: noisy
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: spin
      image: lab.test/busybox:1
      command: [sh, -c, "while :; do :; done"]
      resources:
        limits: {cpu: 200m}
