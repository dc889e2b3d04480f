apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
images:
  - name: oarlock
    newName: registry.example.com/oarlock  # Where you pushed the image.
    newTag: latest
