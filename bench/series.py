"""Run by a Python that has PyTorch and transformers, as a script: series.py FOLDER

Trains the last two layers of a released model with AdamW, in three ways, and saves the whole state
as FOLDER/SERIES/step-NNNN.safetensors. Each parameter has four tensors: model.NAME in BF16, and
master.NAME, exp_avg.NAME and exp_avg_sq.NAME in F32. It takes a few minutes and 3.4 GB.
"""

import copy
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 128
# This model's weights are about 8 times those of a large one, so the same step would change fewer
# of their bits. AdamW's step does not depend on their scale, so a larger rate makes up for that.
BOOST = 8


class Schedule(NamedTuple):
    rate: float
    beta2: float
    decay: float
    last: int
    strides: tuple[int, ...]  # For each, nine saves that far apart end at the last step.
    rewarded: bool = False  # As in RL, a random advantage weighs each batch.


SCHEDULES = {
    "rl": Schedule(1e-6, 0.999, 0.01, 108, (1,), rewarded=True),
    "finetune": Schedule(2e-5, 0.999, 0.01, 430, (10, 50)),
    "pretrain": Schedule(3e-4, 0.95, 0.1, 430, (50,)),
}


class Task:
    """Predicting the next token of Python's manual, from the output of the frozen layers."""

    def __init__(self, steps: int) -> None:
        words = AutoTokenizer.from_pretrained(MODEL).encode(
            " ".join(topics.values()), verbose=False
        )
        starts = torch.randperm((len(words) - 1) // TOKENS)[:steps] * TOKENS
        batches = torch.tensor(words)[starts[:, None] + torch.arange(TOKENS + 1)]
        whole = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
        whole.requires_grad_(False)
        # Tokens that never occur are left out of the head, which would otherwise take most time.
        used, self.answers = torch.unique(batches[:, 1:], return_inverse=True)
        self.head = whole.lm_head.weight[used]

        body = whole.model
        self.top = copy.deepcopy(body)
        del self.top.layers[:-2], self.top.embed_tokens, body.layers[-2:]
        body.norm = torch.nn.Identity()
        self.inputs = [body(batch[None, :-1], use_cache=False)[0] for batch in batches]

    def fresh_layers(self) -> Any:
        """Late in a real run, a master lies anywhere among the values that round to its BF16."""
        layers = copy.deepcopy(self.top).float()
        for master in layers.parameters():
            master += torch.ldexp(torch.rand_like(master) - 0.5, master.frexp().exponent - 8)
        return layers.requires_grad_()

    def loss(self, layers: Any, batch: int) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            hidden = layers(inputs_embeds=self.inputs[batch].float(), use_cache=False)[0]
            scores = torch.nn.functional.linear(hidden[0], self.head)
        return torch.nn.functional.cross_entropy(scores.float(), self.answers[batch])


def state_of(layers: Any, optimizer: Any) -> dict[str, Any]:
    return {
        f"{part}.{name}": tensor.detach()
        for name, master in layers.named_parameters()
        for part, tensor in [
            ("model", master.bfloat16()),
            ("master", master),
            *optimizer.state[master].items(),
        ]
        if part != "step"
    }


def run(task: Task, schedule: Schedule, folder: Path) -> None:
    saves = {schedule.last - back * stride for stride in schedule.strides for back in range(9)}
    layers = task.fresh_layers()
    optimizer = torch.optim.AdamW(
        layers.parameters(),
        lr=schedule.rate * BOOST,
        betas=(0.9, schedule.beta2),
        weight_decay=schedule.decay / BOOST,
        fused=True,
    )
    folder.mkdir(parents=True, exist_ok=True)
    for step in range(1, schedule.last + 1):
        optimizer.zero_grad()
        task.loss(layers, step - 1).backward(torch.randn(()) if schedule.rewarded else None)
        optimizer.step()
        if step in saves:
            save_file(state_of(layers, optimizer), folder / f"step-{step:04}.safetensors")


def main(folder: Path) -> None:
    torch.manual_seed(0)
    task = Task(max(schedule.last for schedule in SCHEDULES.values()))
    for name, schedule in SCHEDULES.items():
        run(task, schedule, folder / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
