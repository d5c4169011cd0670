"""Run by a Python that has DeepSpeed, as a script: zero_peer.py save|convert SOURCE TARGET

`save` lays a safetensors file out as four ranks of ZeRO stage 3 do. It leaves out the optimizer's
moments, which neither side reads. `convert` times zero_to_fp32.py.
"""

import json
import sys
import time
from pathlib import Path

import torch
from deepspeed.utils.zero_to_fp32 import convert_zero_checkpoint_to_fp32_state_dict
from safetensors.torch import load_file

RANKS, TAG = 4, "global_step1"


def save(source: str, target: str) -> None:
    tensors, folder = load_file(source), Path(target, TAG)
    folder.mkdir(parents=True)
    Path(target, "latest").write_text(TAG)
    model = {
        "module": {name: torch.empty(0) for name in tensors},
        "buffer_names": [],
        "param_shapes": [{name: tensor.shape for name, tensor in tensors.items()}],
        "shared_params": {},
    }
    for rank in range(RANKS):
        flat = torch.cat([tensor.view(RANKS, -1)[rank] for tensor in tensors.values()])
        state = {"zero_stage": 3, "partition_count": RANKS, "fp32_flat_groups": [flat]}
        stem = f"zero_pp_rank_{rank}_mp_rank_00"
        torch.save({"optimizer_state_dict": state}, folder / f"{stem}_optim_states.pt")
        torch.save(model, folder / f"{stem}_model_states.pt")


def convert(source: str, target: str) -> None:
    print("ready", flush=True)
    sys.stdin.read()  # The caller closes it once the machine is prepared.
    cpu, start = time.process_time(), time.perf_counter()
    convert_zero_checkpoint_to_fp32_state_dict(source, target, safe_serialization=True)
    print(json.dumps({"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu}))


if __name__ == "__main__":
    {"save": save, "convert": convert}[sys.argv[1]](*sys.argv[2:])
