# The metrics port needs no key, so only Prometheus may reach it. Change the label to that of yours.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: oarlock
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: oarlock
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: http
        - port: grpc
    - ports:
        - port: metrics
      from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions:  # Kustomize would overwrite `matchLabels` with the server's own label.
              - {key: app.kubernetes.io/name, operator: In, values: [prometheus]}
