# Resizes the primary of meshed.yaml from its queue, and rolls back a change that hurts latency.
# It needs the controller (chart value controller.enabled), and queries for your own metrics.
apiVersion: numapod.io/v1alpha1
kind: PodResizePolicy
metadata:
  name: api
spec:
  selector:
    matchLabels: {app: api}
  mode: Recommend # Reports what it would do. Change it to Apply once you agree.
  container: app
  cpu: {min: "2", max: "6", step: "1"}
  window: 2m
  cooldown: 5m
  signals:
    - name: queue
      resource: cpu
      query: queue_length{namespace="$namespace"}
      growAbove: 100
      shrinkBelow: 10
  guards:
    - name: latency
      query: latency_p99_seconds{namespace="$namespace"}
      max: 0.25
