"""Trains with MindFormers, saving to ckptd. Kill it and run it again: it goes on where it was.

CKPTD_URL=http://127.0.0.1:8570 python train_mindformers.py

MindFormers' own models and training step need an Ascend device, so this brings small ones.
"""

from pathlib import Path
from typing import Any

import numpy
from mindformers.models import PretrainedConfig, PreTrainedModel
from mindspore import dataset, nn, set_seed

from ckptd.mindformers import resume
from mindformers import (
    MindFormerConfig,
    MindFormerModuleType,
    MindFormerRegister,
    Trainer,
    build_context,
)


class Network(PreTrainedModel):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(PretrainedConfig(seq_length=8), auto_prefix=True)
        self.hidden, self.head = nn.Dense(8, 32), nn.Dense(32, 1)

    def construct(self, inputs: Any) -> Any:
        outputs = self.head(self.hidden(inputs).tanh())
        return (outputs - inputs.sum(1, keepdims=True).sin()).square().mean()


@MindFormerRegister.register(MindFormerModuleType.WRAPPER)
class StepOnCpu(nn.TrainOneStepCell):  # type: ignore[misc]
    def __init__(self, network: Any, optimizer: Any, **_: Any) -> None:
        super().__init__(network, optimizer)


def main() -> None:
    config = MindFormerConfig(str(Path(__file__).with_suffix(".yaml")))
    build_context(config)
    resume(config)
    set_seed(1)
    inputs = numpy.random.default_rng(1).standard_normal((64, 8), dtype=numpy.float32)
    batches = dataset.NumpySlicesDataset({"inputs": inputs}, shuffle=False).batch(16)
    Trainer(config, model=Network(), train_dataset=batches).train()


if __name__ == "__main__":
    main()
