apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: oarlock
    includeSelectors: true
resources:
  - deployment.yaml
  - service.yaml
  - network-policy.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - models-volume.yaml
images:
  - name: oarlock
    newName: registry.example.com/oarlock  # Where you pushed the image.
    newTag: latest
