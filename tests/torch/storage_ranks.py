"""A gloo rank that saves to ckptd or loads from it: storage_ranks.py FUNCTION"""

import os
import runpy
import signal
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch.distributed._shard import sharded_tensor
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

import ckptd
from ckptd.torch import StorageReader, StorageWriter
from support import gloo
from support.server import ROOT
from support.tensors import patterned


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


def save_while_training():
    rank, mesh = dist.get_rank(), init_device_mesh("cpu", (2,))
    rows, own = distribute_tensor(torch.zeros(5, 3), mesh, [Shard(0)]), torch.zeros(2, 3)
    shard = sharded_tensor.Shard.from_tensor_and_offsets(own, [2 * rank, 0], rank)
    state = {"rows": rows, "shards": sharded_tensor.init_from_local_shards([shard], 4, 3)}
    for step, kind in enumerate([AsyncCheckpointerType.THREAD, AsyncCheckpointerType.PROCESS] * 2):
        for name, count, local in (("rows", 5, rows.to_local()), ("shards", 4, own)):
            local.copy_(torch.tensor(patterned(f"{name}{step}", (count, 3))).chunk(2)[rank])
        writer = StorageWriter(f"r/{step}")
        saving = dcp.async_save(state, storage_writer=writer, async_checkpointer_type=kind)
        rows.zero_(), own.zero_()
        saving.result()


def save_files():
    state = trained_state(seed=1, steps=3)
    tensors = whole_tensors(state)
    if dist.get_rank() == 0:
        save_file(tensors, "expected.safetensors")
    dcp.save(state, checkpoint_id="folder")


class FailingOnce(ckptd.Client):
    failed = False

    def pin(self, reference):
        if not self.failed:
            self.failed = True
            raise ckptd.Unreachable("the network is away")
        return super().pin(reference)


def mishaps():
    """In the last save, only one rank's plan changes."""
    rank = dist.get_rank()
    for step in range(3):
        state = {f"rank{rank}": torch.full((3 if (step, rank) == (2, 1) else 2,), step)}
        planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
        dcp.save(state, storage_writer=StorageWriter(f"r/{step}"), planner=planner)
    reader = StorageReader("r/2", client=FailingOnce() if rank == 1 else None)
    with pytest.raises(dcp.CheckpointException, match="the network is away"):
        dcp.load(state, storage_reader=reader)


class CutOff(ckptd.Client):
    """Its uploads after step 5 find no server."""

    def upload_file(self, source, reference, *args, **options):
        if reference != "r/step-5":
            raise ckptd.Unreachable("the network is away")
        return super().upload_file(source, reference, *args, **options)


def cut_off():
    train = runpy.run_path(str(ROOT / "examples/train_torch.py"))["main"]
    with mock.patch.multiple(
        dist, init_process_group=mock.DEFAULT, destroy_process_group=mock.DEFAULT
    ):
        train("unbroken")
        with mock.patch("ckptd.torch.storage.Client", CutOff if dist.get_rank() else ckptd.Client):
            train("r", "15")
    dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


def save_in_a_helper_process():
    """The test starts the server again when it sees the file."""
    writer = StorageWriter("r", step=1, client=ckptd.Client(retries=0))
    state, kind = {"w": torch.tensor(patterned("w", (3,)))}, AsyncCheckpointerType.PROCESS
    dcp.async_save(state, storage_writer=writer, async_checkpointer_type=kind).result()
    assert {one.step for one in writer.pending()} == {1}
    with pytest.raises(ckptd.SaveError, match="not committed"):
        writer.wait(0)
    open("spooled", "w").close()
    writer.wait()
    assert ckptd.Client().manifest("r/latest")["version"] == "step-1"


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
    gloo.let_threads_finish()
