apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - service-account.yaml
patches:
  - path: deployment.yaml
  - path: no-models-volume.yaml
