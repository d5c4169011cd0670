# vLLM would load the rank files of a larger size with only a warning, and leave weights unfilled.
# So both containers, and the number of GPUs, take the size from the one annotation below.
apiVersion: v1
kind: Pod
metadata:
  name: llama
  labels: {app.kubernetes.io/name: llama}
  annotations:
    tensor-parallel-size: "4"
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    - name: fetch-model
      image: ckptd
      command: [ckptd-fetch-model]
      args: [--tp, $(TP), "http://ckptd:8570/v1/checkpoints/llama/prod", /model]
      env:
        - name: TP
          valueFrom:
            fieldRef: {fieldPath: "metadata.annotations['tensor-parallel-size']"}
        - name: CKPTD_TOKEN
          valueFrom:
            secretKeyRef: {name: ckptd-reader, key: token}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: model, mountPath: /model}
  containers:
    - name: vllm
      # The release whose rank files the built-in plans mirror.
      image: vllm/vllm-openai:v0.35.0
      command: [vllm, serve, /model]
      args: [--load-format=sharded_state, --tensor-parallel-size=$(TP), --served-model-name=llama]
      # The image has no account for this user, and vLLM wants a name and a folder for its caches.
      env:
        - name: TP
          valueFrom:
            fieldRef: {fieldPath: "metadata.annotations['tensor-parallel-size']"}
        - {name: USER, value: vllm}
        - {name: HOME, value: /tmp}
      ports:
        - {name: http, containerPort: 8000}
      readinessProbe:
        httpGet: {path: /health, port: http}
      resources:
        limits: {nvidia.com/gpu: "4"} # The kustomization sets it.
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: model, mountPath: /model, readOnly: true}
        - {name: shared-memory, mountPath: /dev/shm}
  volumes:
    - name: model
      emptyDir: {}
    - name: shared-memory
      emptyDir: {medium: Memory}
