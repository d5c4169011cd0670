"""Trains a sharded network, saving to ckptd. Run it again on any number of ranks: it goes on.

CKPTD_URL=http://127.0.0.1:8570 torchrun --nproc-per-node 2 train_torch.py [RUN [LAST_STEP]]
"""

import sys
import time

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from ckptd.torch import StorageReader, StorageWriter, resume

SAVE_EVERY = 5


def main(run: str = "example-torch", last_step: str = "20") -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    inputs = torch.randn(64, 8)

    def state(step: int) -> dict[str, object]:
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "step": step}

    saved = state(0)
    if start := resume(run):
        dcp.load(saved, storage_reader=StorageReader(start))
        set_state_dict(
            model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
        )

    for step in range(int(str(saved["step"])) + 1, int(last_step) + 1):
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True).sin())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % SAVE_EVERY == 0:
            dcp.save(state(step), storage_writer=StorageWriter(run, step=step))
            if dist.get_rank() == 0:
                print(f"step {step}: loss {loss.item():.4f}, saved")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
    time.sleep(0.3)  # Gloo's threads abort the process if they free a tensor while Python exits.
