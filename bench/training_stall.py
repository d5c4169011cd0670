"""Run by a Python that has the framework: training_stall.py mindspore|torch URL LAYERS ROUNDS

Prints, as JSON, how long each way of saving holds up its caller, from its second save on. A layer
is 8 MiB. PyTorch's weights lie on the GPU if there is one.
"""

import itertools
import json
import shutil
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ckptd
from bench import machine, measure

SHAPE = (2048, 1024)
# Begins the save of a step, and returns a function that waits for its end.
Save = Callable[[int], Callable[[], object]]
Stalls = dict[str, list[list[float]]]  # By peer: ours and theirs.

steps = itertools.count(1)


def compare(ours: Save, theirs: Save, layers: int, rounds: int) -> list[list[float]]:
    def stall(save: Save) -> float:
        machine.prime_memory(layers << 23)
        start = time.perf_counter()
        wait = save(next(steps))
        seconds = time.perf_counter() - start
        wait()
        return seconds

    for save in (theirs, ours):
        save(next(steps))()
    return measure.interleave(rounds, lambda: stall(ours), lambda: stall(theirs))


def in_mindspore(client: ckptd.Client, weights: list[Any], rounds: int) -> Stalls:
    import mindspore
    from mindspore.train.callback._checkpoint import _wait_async_save_ckpt

    from ckptd.mindspore import Checkpoint

    network = mindspore.nn.Cell()
    network.weights = mindspore.ParameterTuple(
        mindspore.Parameter(mindspore.Tensor(weight), f"w{layer}")
        for layer, weight in enumerate(weights)
    )
    checkpoint = Checkpoint("stall", client=client, network=network)

    def ours(step: int) -> Callable[[], object]:
        checkpoint.save(step)
        return checkpoint.wait

    def own(mode: str) -> Save:
        def save(_step: int) -> Callable[[], object]:
            mindspore.save_checkpoint(network, "own.ckpt", async_save=mode)
            return lambda: _wait_async_save_ckpt(mode)

        return save

    # After a fork, the first write to each page faults, so 'process' has rounds of its own.
    return {
        mode: compare(ours, own(mode), len(weights), count)
        for mode, count in (("thread", rounds), ("process", max(1, rounds // 3)))
    }


def in_torch(client: ckptd.Client, weights: list[Any], rounds: int) -> Stalls:
    import torch
    import torch.distributed.checkpoint as dcp

    from ckptd.torch import StorageWriter

    device = "cuda" if torch.cuda.is_available() else "cpu"
    state = {f"w{layer}": torch.tensor(one, device=device) for layer, one in enumerate(weights)}

    def ours(step: int) -> Any:
        writer = StorageWriter(f"stall/step-{step}", client=client)
        return dcp.async_save(state, storage_writer=writer).result

    def own(step: int) -> Callable[[], object]:
        saving = dcp.async_save(state, checkpoint_id=f"step-{step}")

        def wait() -> None:
            saving.result()
            shutil.rmtree(f"step-{step}")

        return wait

    return {device: compare(ours, own, len(weights), rounds)}


def main(framework: str, url: str, layers: str, rounds: str) -> None:
    rng, run = np.random.default_rng(1), {"mindspore": in_mindspore, "torch": in_torch}[framework]
    weights = [rng.random(SHAPE, np.float32) for _ in range(int(layers))]
    print(json.dumps(run(ckptd.Client(url), weights, int(rounds))))


if __name__ == "__main__":
    main(*sys.argv[1:])
