"""A gloo rank that saves to ckptd or loads from it: storage_ranks.py save|load"""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

from ckptd.torch import StorageReader, StorageWriter


def trained_state(seed, steps):
    """The sizes divide by none of 2, 3 and 4, and one layer leaves some ranks empty."""
    torch.manual_seed(seed)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = torch.nn.Sequential(torch.nn.Linear(7, 11), torch.nn.Linear(11, 5))
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=seed / 100)
    for _ in range(steps):
        model(torch.randn(4, 7)).square().mean().backward()
        optimizer.step()
    weights, moments = get_state_dict(model, optimizer)
    columns = distribute_tensor(torch.randn(3, 13).bfloat16(), mesh, [Shard(1)])
    return {"model": weights, "optim": moments, "columns": columns, "loader": {"seed": seed}}


def whole_tensors(state, prefix=""):
    tensors = {}
    for key, value in state.items():
        if isinstance(value, dict):
            tensors |= whole_tensors(value, f"{prefix}{key}.")
        elif isinstance(value, torch.Tensor):
            whole = value.full_tensor() if isinstance(value, DTensor) else value
            tensors[prefix + key] = whole.clone().contiguous()
    return tensors


def save():
    state = trained_state(seed=1, steps=3)
    tensors = whole_tensors(state)
    if dist.get_rank() == 0:
        save_file(tensors, "expected.safetensors")
    dcp.save(state, storage_writer=StorageWriter("r/sync", metadata={"step": 3}))
    saving = dcp.async_save(state, checkpoint_id="r/async", storage_writer=StorageWriter())
    state["columns"].zero_()
    saving.result()


def load():
    expected = load_file("expected.safetensors")
    for reference in ("r/sync", "r/latest"):
        state = trained_state(seed=2, steps=1)
        dcp.load(state, storage_reader=StorageReader(reference))
        torch.testing.assert_close(whole_tensors(state), expected, rtol=0, atol=0)
        assert state["loader"] == {"seed": 1}
        assert state["optim"]["param_groups"][0]["lr"] == 0.01


if __name__ == "__main__":
    dist.init_process_group("gloo")
    globals()[sys.argv[1]]()
    dist.barrier()
    dist.destroy_process_group()
