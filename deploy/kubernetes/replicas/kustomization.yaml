# Replicas on your S3 and PostgreSQL. They need the Secrets ckptd-tokens and ckptd-backends.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, disruption-budget.yaml]
patches:
  - path: deployment.yaml
images:
  - {name: ckptd, newName: registry.example.com/ckptd, newTag: 0.2.0}
configMapGenerator:
  - name: ckptd
    literals:
      - CKPTD_BLOBS=s3://checkpoints/store
      - CKPTD_INDEX=postgres://ckptd@postgres/ckptd
      # Keep it under the size of the volume in deployment.yaml.
      - CKPTD_CACHE_BYTES=200G
      - AWS_REGION=us-east-1
      # Empty for Amazon S3.
      - AWS_ENDPOINT_URL=
