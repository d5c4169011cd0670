apiVersion: v1
kind: Pod
metadata:
  name: llama
  labels: {app.kubernetes.io/name: llama}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: vllm
      image: vllm-ckptd
      command: [vllm, serve, llama]
      args: [--revision=prod, --load-format=ckptd, --tensor-parallel-size=4]
      env:
        - {name: CKPTD_URL, value: "http://ckptd:8570"}
        - name: CKPTD_TOKEN
          valueFrom:
            secretKeyRef: {name: ckptd-reader, key: token}
        # The config and the tokenizer come through the hub protocol.
        - {name: HF_ENDPOINT, value: $(CKPTD_URL)/hub}
        - {name: HF_TOKEN, value: $(CKPTD_TOKEN)}
        # The image has no account for this user, and vLLM wants a name and a folder for its caches.
        - {name: USER, value: vllm}
        - {name: HOME, value: /tmp}
      ports:
        - {name: http, containerPort: 8000}
      readinessProbe:
        httpGet: {path: /health, port: http}
      resources:
        limits: {nvidia.com/gpu: 4}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: shared-memory, mountPath: /dev/shm}
  volumes:
    - name: shared-memory
      emptyDir: {medium: Memory}
