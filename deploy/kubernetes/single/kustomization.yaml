# One process, with its index and blobs on a volume. It needs the Secret ckptd-tokens.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - path: stateful-set.yaml
    target: {kind: Deployment, name: ckptd}
images:
  - {name: ckptd, newName: registry.example.com/ckptd, newTag: 0.2.0}
