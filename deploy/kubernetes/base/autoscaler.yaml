apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: oarlock
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: oarlock
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # 40% of two cores is 0.8 of one, so a single saturated process is enough to add a replica.
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 40
