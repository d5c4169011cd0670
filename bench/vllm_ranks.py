"""Run by a Python that has vLLM: vllm_ranks.py FOLDER RUN S3_URL ROUNDS SERVER_PID...

Two ranks load one model in three ways. Prints, as JSON, the seconds until both ranks have loaded,
and the CPU seconds of the ranks and the servers. FOLDER holds the config. The engine's start and
the building of its model are not timed.
"""

import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from vllm import ModelRegistry
from vllm.config import set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models.llama import LlamaForCausalLM
from vllm.utils.torch_utils import set_default_torch_dtype

import ckptd.vllm
from bench import machine, measure

RANKS = 2


def _config(model: str, load_format: str) -> Any:
    return EngineArgs(
        model=model,
        load_format=load_format,
        tensor_parallel_size=RANKS,
        distributed_executor_backend="mp",
        enforce_eager=True,
        skip_tokenizer_init=True,
    ).create_engine_config()


def _rank_main(
    rank: int, home: str, folder: str, run: str, s3: str, rounds: int, servers: list[int]
) -> None:
    configs = {
        "ckptd": _config(run, "ckptd"),
        "hub": _config(folder, "safetensors"),
        "streamer": _config(folder, "runai_streamer"),
    }
    configs["hub"].model_config.model = pulled = f"{home}/pulled"
    configs["streamer"].model_config.model_weights = s3
    with set_current_vllm_config(configs["hub"]), set_default_torch_dtype(torch.bfloat16):
        init_distributed_environment(RANKS, rank, f"file://{home}/store", rank, "gloo")
        initialize_model_parallel(RANKS)
        model = initialize_model(vllm_config=configs["hub"])
    size = RANKS * sum(parameter.nbytes for parameter in model.parameters())
    pids = [*servers, *measure.family(os.getppid())]
    seconds: dict[str, list[tuple[float, float]]] = {side: [] for side in configs}
    sums = set()
    for number in range(rounds + 1):
        for turn in range(len(configs)):
            side = list(configs)[(number + turn) % len(configs)]
            for parameter in model.parameters():
                parameter.data.zero_()
            if rank == 0:
                shutil.rmtree(pulled, ignore_errors=True)
                os.sync()
                machine.prime_memory(size)
            torch.distributed.barrier()
            start, cpu = time.perf_counter(), measure.cpu_seconds(pids)
            if side == "hub":
                if rank == 0:
                    huggingface_hub.snapshot_download(run, local_dir=pulled)
                torch.distributed.barrier()
            with set_current_vllm_config(config := configs[side]):
                get_model_loader(config.load_config).load_weights(model, config.model_config)
            torch.distributed.barrier()
            taken = time.perf_counter() - start, measure.cpu_seconds(pids) - cpu
            # The first round fills every server's page cache.
            seconds[side] += [taken] if number else []
            sums.add(
                tuple(zlib.crc32(p.data.view(torch.uint8).numpy()) for p in model.parameters())
            )
    if len(sums) != 1:
        raise RuntimeError("the three ways loaded different values")
    if rank == 0:
        Path(home, "seconds").write_text(json.dumps(seconds))


def main(folder: str, run: str, s3: str, rounds: int, servers: list[int]) -> None:
    ckptd.vllm.register()
    ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)
    with (
        tempfile.TemporaryDirectory(dir=folder) as home,
        multiprocessing.get_context("fork").Pool(RANKS) as pool,
    ):
        work = partial(
            _rank_main, home=home, folder=folder, run=run, s3=s3, rounds=rounds, servers=servers
        )
        # The first failure ends the pool, since the other rank would wait for ever.
        list(pool.imap_unordered(work, range(RANKS)))
        print(Path(home, "seconds").read_text())


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]), [*map(int, sys.argv[5:])])
