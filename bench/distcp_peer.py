"""Run by a Python that has PyTorch, as a script: distcp_peer.py save|convert SOURCE TARGET

`save` cuts a safetensors file by rows, as FSDP2 does, and has PyTorch write it as four ranks would.
`convert` times dcp_to_torch_save.
"""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch.distributed.checkpoint.default_planner import create_default_global_save_plan
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType

RANKS = 4


def save(source: str, target: str) -> None:
    plans, chunks = [dcp.SavePlan([]) for _ in range(RANKS)], {}
    for name, tensor in load_file(source).items():
        row = 0
        for plan, chunk in zip(plans, tensor.chunk(RANKS), strict=True):
            index = MetadataIndex(name, torch.Size([row, *[0] * (tensor.ndim - 1)]))
            place = dcp.ChunkStorageMetadata(index.offset, chunk.shape)
            data = TensorWriteData(place, TensorProperties(tensor.dtype), tensor.shape)
            plan.items.append(dcp.WriteItem(index, WriteItemType.SHARD, tensor_data=data))
            chunks[index] = chunk
            row += len(chunk)
    plans, metadata = create_default_global_save_plan(plans)
    writer = dcp.FileSystemWriter(target)
    planner = SimpleNamespace(resolve_data=lambda item: chunks[item.index].clone())
    plans = writer.prepare_global_plan([writer.prepare_local_plan(plan) for plan in plans])
    writer.finish(metadata, [writer.write_data(plan, planner).wait() for plan in plans])


def convert(source: str, target: str) -> None:
    print("ready", flush=True)
    sys.stdin.read()  # The caller closes it once the machine is prepared.
    cpu, start = time.process_time(), time.perf_counter()
    dcp_to_torch_save(source, Path(target, "model.pt"))
    print(json.dumps({"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu}))


if __name__ == "__main__":
    {"save": save, "convert": convert}[sys.argv[1]](*sys.argv[2:])
