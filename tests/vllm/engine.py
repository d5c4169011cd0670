"""As much of vLLM as runs on a CPU without its kernels: the config, the ranks and the loaders."""

import contextlib
import hashlib
import json
import sys
import traceback
from pathlib import Path

import ranks
import torch
from vllm import ModelRegistry
from vllm.config import set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.kernels import linear
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.utils.torch_utils import set_default_torch_dtype


def arguments(job, **options):
    return EngineArgs(
        tensor_parallel_size=job["tp"],
        pipeline_parallel_size=job["pp"],
        enable_expert_parallel=job.get("ep", False),
        distributed_executor_backend="mp",
        enforce_eager=True,
        skip_tokenizer_init=True,
        max_model_len=128,
        **options,
    )


def stock_config(job, folder=None):
    model = folder or job["folder"]
    return arguments(job, model=model, load_format="safetensors").create_engine_config()


def plugin_config(job, **options):
    options |= {"model": job["run"], "revision": job.get("revision"), "load_format": "ckptd"}
    extra = job.get("extra", {})
    return arguments(job, model_loader_extra_config=extra, **options).create_engine_config()


@contextlib.contextmanager
def current(config):
    with set_current_vllm_config(config), set_default_torch_dtype(config.model_config.dtype):
        yield


def build(config):
    """Whatever is not loaded afterwards is the same in every model."""
    with current(config):
        model = initialize_model(vllm_config=config)
    for parameter in model.parameters():
        if not parameter.is_meta:
            parameter.untyped_storage().fill_(0x3A)
    return model


def load(config, model):
    """Not load_model, whose last step repacks the weights for this machine's kernels."""
    with current(config):
        get_model_loader(config.load_config).load_weights(model, config.model_config)
    return model


def digests(model):
    def digest(tensor):
        data = tensor.data.flatten().clone().view(torch.uint8).numpy()
        return f"{tensor.dtype} {list(tensor.shape)} {hashlib.sha256(data).hexdigest()}"

    return {name: digest(tensor) for name, tensor in model.state_dict().items()}


def _prepare(jobs):
    for job in jobs:
        [name] = json.loads(Path(job["folder"], "config.json").read_text())["architectures"]
        # vLLM would start a process to look at each class, and every rank would import it.
        ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())
    # A quantized layer is built only if some kernel could run it, and the wheel has none for a CPU.
    for name, kernel in vars(linear).items():
        if name.startswith("CPU") and hasattr(kernel, "is_supported"):
            kernel.is_supported = classmethod(lambda *_, **__: (True, None))


def main(do_job):
    """Writes what `do_job(rank, job)` returns or raises, for each job of the file in argv."""

    def rank_main(rank, store, jobs):
        # The expert group exists only if the groups are made under a model that has experts.
        first = max(jobs, key=lambda job: job.get("ep", False))
        with set_current_vllm_config(stock_config(first)):
            init_distributed_environment(first["tp"] * first["pp"], rank, store, rank, "gloo")
            initialize_model_parallel(first["tp"], first["pp"])
        for job in jobs:
            try:
                result = do_job(rank, job)
            except Exception as error:
                result = {"error": f"{type(error).__name__}: {error}", "at": traceback.format_exc()}
            Path(job["out"], f"{rank}.json").write_text(json.dumps(result))

    _prepare(json.loads(Path(sys.argv[1]).read_text()))
    ranks.run(rank_main)
