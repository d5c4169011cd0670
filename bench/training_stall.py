"""Run by a Python that has MindSpore: training_stall.py URL LAYERS ROUNDS

Prints, as JSON, how long each way of saving holds up its caller. A layer is 8 MiB.
"""

import json
import sys
import time
from collections.abc import Callable

import mindspore
import numpy as np
from mindspore.train.callback._checkpoint import _wait_async_save_ckpt

import ckptd
from ckptd.mindspore import Checkpoint


def main(url: str, layers: int, rounds: int) -> None:
    rng, network = np.random.default_rng(1), mindspore.nn.Cell()
    network.weights = mindspore.ParameterTuple(
        mindspore.Parameter(mindspore.Tensor(rng.random((2048, 1024), np.float32)), f"w{layer}")
        for layer in range(layers)
    )
    checkpoint = Checkpoint("stall", client=ckptd.Client(url), network=network)

    def own(mode: str) -> Callable[[int], object]:
        return lambda _step: mindspore.save_checkpoint(network, "own.ckpt", async_save=mode)

    savers = {"ckptd": checkpoint.save, "thread": own("thread"), "process": own("process")}
    stalls: dict[str, list[float]] = {name: [] for name in savers}
    for step in range(1, rounds + 1):
        for name, save in savers.items():
            start = time.perf_counter()
            save(step)
            stalls[name].append(time.perf_counter() - start)
            if name == "ckptd":
                checkpoint.wait()
            else:
                _wait_async_save_ckpt(name)
    print(json.dumps(stalls))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
