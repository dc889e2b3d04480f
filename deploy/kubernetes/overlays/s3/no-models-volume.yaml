$patch: delete
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: oarlock-models
