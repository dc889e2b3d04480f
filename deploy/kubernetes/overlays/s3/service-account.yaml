# Bind it to a role that may read the bucket, or put keys in the secret oarlock-s3.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: oarlock
