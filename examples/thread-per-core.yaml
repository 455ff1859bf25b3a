# A program that pins its threads, as thread-per-core.rs does. app gets 4 exclusive CPUs, and finds them in
# /run/numapod/assigned.cpuset. At a shrink the file changes at once, and the CPUs leave 5 s later.
apiVersion: v1
kind: Pod
metadata:
  name: thread-per-core
  annotations:
    numapod.io/scale-down-grace-seconds: "5"
spec:
  containers:
    - name: app
      image: registry.example.com/thread-per-core
      resources:
        limits: {cpu: 4, memory: 256Mi}
