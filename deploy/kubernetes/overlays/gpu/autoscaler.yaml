apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: oarlock
spec:
  maxReplicas: 4
  metrics:
    # CPU use says little about a GPU. Without a custom metrics adapter the count stays at minReplicas.
    - type: Pods
      pods:
        metric:
          name: oarlock_queue_depth
        target:
          type: AverageValue
          averageValue: "16"
