# A vLLM pod that starts from its own rank files. It needs the Secret ckptd-reader.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [pod.yaml]
images:
  - {name: ckptd, newName: registry.example.com/ckptd, newTag: 0.2.0}
replacements:
  - source: {kind: Pod, fieldPath: metadata.annotations.tensor-parallel-size}
    targets:
      - select: {kind: Pod}
        fieldPaths: ["spec.containers.[name=vllm].resources.limits.[nvidia.com/gpu]"]
