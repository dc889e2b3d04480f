# Apart from the main Service, so that publishing that one does not publish the metrics.
apiVersion: v1
kind: Service
metadata:
  name: oarlock-metrics
  labels:
    app.kubernetes.io/name: oarlock
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: oarlock
  ports:
    - name: metrics
      port: 8002
      targetPort: metrics
