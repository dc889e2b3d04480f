apiVersion: apps/v1
kind: Deployment
metadata:
  name: oarlock
spec:
  template:
    spec:
      serviceAccountName: oarlock
      containers:
        - name: oarlock
          env:
            - name: OARLOCK_PATH
              value: s3://BUCKET/PREFIX
            # Each replica lists the bucket this often, and stores charge by the request.
            - name: OARLOCK_POLL_SECONDS
              value: "10"
          envFrom:
            - secretRef:
                name: oarlock-keys
                optional: true
            - secretRef:
                name: oarlock-s3  # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL
                optional: true
          volumeMounts:
            - mountPath: /models
              $patch: delete
      volumes:
        - name: models
          $patch: delete
        # It also holds a copy of everything under the prefix.
        - name: cache
          emptyDir:
            sizeLimit: 40Gi
