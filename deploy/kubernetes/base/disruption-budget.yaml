apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: oarlock
spec:
  maxUnavailable: 1
  # A pod whose models failed to load must not block a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: oarlock
