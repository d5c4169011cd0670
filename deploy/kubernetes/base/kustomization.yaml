# What ../single and ../replicas share. Each adds the volume named "data".
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml]
