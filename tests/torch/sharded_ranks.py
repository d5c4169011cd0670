"""A gloo rank, one of four, that saves with PyTorch's own safetensors writer."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

from support import gloo

dist.init_process_group("gloo")
line, square = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
PLACES = {
    "uneven": (line, [Shard(0)]),
    "short": (line, [Shard(0)]),
    "single": (line, [Shard(0)]),
    "columns": (line, [Shard(1)]),
    "grid": (square, [Shard(1), Shard(0)]),
    "halves": (square, [Replicate(), Shard(0)]),
    "copied": (line, [Replicate()]),
}
state = {
    name: distribute_tensor(value, *PLACES[name]) if name in PLACES else value
    for name, value in load_file("whole.safetensors").items()
}
own = {name: v.to_local() if isinstance(v, DTensor) else v for name, v in state.items()}
save_file({name: torch.clone(v) for name, v in own.items()}, f"own_{dist.get_rank()}.safetensors")

numbers = {name: 1 + index % 2 for index, name in enumerate(sorted(state))}
for folder, mapping in (("one_file", None), ("two_files", numbers)):
    writer = dcp.HuggingFaceStorageWriter(folder, mapping, save_distributed=True)
    dcp.save(state, storage_writer=writer)
dist.destroy_process_group()
gloo.let_threads_finish()
