"""The `vllm` command, made to start without the kernels that the wheel lacks. It only loads."""

import engine
import torch
from vllm import ModelRegistry, envs
from vllm.entrypoints.cli.main import main
from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM
from vllm.v1.worker.cpu_worker import CPUWorker

from ckptd.errors import Unreachable
from ckptd.lazy import Source

FETCH = Source.fetch


class IdleWorker(CPUWorker):
    def __init__(self, *args, **kwargs):
        torch.ops._C.init_cpu_memory_env = lambda nodes: None
        super().__init__(*args, **kwargs)

    def digests(self):
        return engine.digests(self.model_runner.get_model())

    def lose_server(self, rank, references):
        """On that rank, the last layer's attention can no longer be fetched from those versions."""

        def fetch(source, slices, buffer):
            lost = any("layers.1.self_attn.v_proj" in part.tensor for part in slices)
            if lost and source.reference in references.split():
                raise Unreachable("the server has gone")
            return FETCH(source, slices, buffer)

        Source.fetch = fetch if self.rank == int(rank) else FETCH


if __name__ == "__main__":
    # Otherwise four more processes would each import vLLM.
    ModelRegistry.register_model("Qwen3ForCausalLM", Qwen3ForCausalLM)
    envs.VLLM_WORKER_MULTIPROC_METHOD = "fork"
    main()
