apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: oarlock
  labels:
    app.kubernetes.io/name: oarlock
spec:
  # Gives the series job="oarlock", which the alerts expect, whatever the Service is called.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: oarlock
  endpoints:
    - port: metrics
      path: /metrics
      interval: 15s
