apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - path: deployment.yaml
  - path: autoscaler.yaml
images:
  - name: registry.example.com/oarlock
    newTag: gpu
