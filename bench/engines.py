"""The start of vLLM through the plug-in, beside the two ways that pods have without it."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterator

from bench import checkout, models
from bench.measure import Comparison, Result, Sample
from bench.remote import BUCKET
from bench.stage import Stage

VERSION = "/v1/checkpoints/served/v1"
PEERS = {"hub": "hf download, then vLLM's loader", "streamer": "the Run:ai streamer from MinIO"}
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "bfloat16"}
ON_A_CPU = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_PLUGINS": "",  # The ranks register the plug-in of this checkout.
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# By default the streamer opens more connections than MinIO can feed on a few cores. It drops those
# that stall for three seconds, and then waits to try again or fails.
STREAMER = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
    "RUNAI_STREAMER_CONCURRENCY": "1",
    "RUNAI_STREAMER_S3_MAX_CONNECTIONS": "4",
    "RUNAI_STREAMER_S3_REQUEST_TIMEOUT_MS": "120000",
}


def start_up(stage: Stage) -> Iterator[Result]:
    services = checkout.services()
    folder = stage.folder / "engine"
    folder.mkdir()
    config = models.write(folder / "config.json", [models.config(stage.model, **LLAMA)])
    objects = services.ObjectStore(stage.folder / "objects")
    try:
        objects.s3.upload_file(str(stage.original), BUCKET, "served/model.safetensors")
        with stage.empty_ckptd() as server:
            files = {f"{VERSION}/files/{file.name}": file for file in (stage.original, config)}
            server.upload(files, f"{VERSION}/commit")
            env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
            env |= ON_A_CPU | STREAMER | objects.keys
            env |= {"AWS_ENDPOINT_URL": objects.url, "AWS_REGION": services.REGION}
            env |= {"CKPTD_URL": server.url(""), "HF_ENDPOINT": server.url("/hub")}
            env |= {"HF_HOME": str(folder / "hf"), "PYTHONPATH": checkout.PYTHONPATH}
            arguments = [str(folder), "served", f"s3://{BUCKET}/served", str(stage.rounds)]
            arguments += map(str, [*server.pids(), objects.process.pid])
            command = [str(stage.vllm), "-m", "bench.vllm_ranks", *arguments]
            printed = subprocess.check_output(command, env=env, text=True)
    finally:
        objects.stop()
    seconds = json.loads(printed.splitlines()[-1])
    samples = {side: [Sample(taken, 1, cpu) for taken, cpu in seconds[side]] for side in seconds}
    cpu = {side: statistics.median(sample.cpu for sample in samples[side]) for side in samples}
    for side, peer in PEERS.items():
        note = f"CPU of the ranks and the server: {cpu['ckptd']:.1f} s / {cpu[side]:.1f} s"
        yield Comparison(
            "vLLM's ranks loaded, TP 2", peer, 1.5, samples["ckptd"], samples[side], note
        )
