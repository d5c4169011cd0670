# vLLM with the plug-in. From the repository's root:
#   docker build -t vllm-ckptd -f deploy/kubernetes/inference/plugin/Dockerfile clients/python
FROM vllm/vllm-openai:v0.35.0
COPY . /tmp/ckptd
RUN python3 -m pip install --no-cache-dir /tmp/ckptd && rm -r /tmp/ckptd
