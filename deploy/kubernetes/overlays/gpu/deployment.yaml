apiVersion: apps/v1
kind: Deployment
metadata:
  name: oarlock
spec:
  # A surge pod would wait for ever on a cluster with no spare GPU.
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    spec:
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: oarlock
          resources:
            requests:
              cpu: "4"
              memory: 16Gi
            limits:
              cpu: "4"
              memory: 16Gi
              nvidia.com/gpu: "1"
