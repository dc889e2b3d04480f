apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: oarlock-models
spec:
  # Replicas on several nodes read it while a job of yours writes to it.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
