# One process, with its index and blobs on a volume. It needs the Secret ckptd-tokens.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, claim.yaml]
patches:
  - path: deployment.yaml
images:
  - {name: ckptd, newName: registry.example.com/ckptd, newTag: 0.1.0}
