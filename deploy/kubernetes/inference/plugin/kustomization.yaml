# A vLLM pod that loads straight from ckptd. It needs the Secret ckptd-reader.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [pod.yaml]
images:
  - {name: vllm-ckptd, newName: registry.example.com/vllm-ckptd, newTag: 0.35.0}
