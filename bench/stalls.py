"""How long a save holds up training, beside the framework's own asynchronous save."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.checkout import ENV
from bench.measure import Comparison, Result, Sample
from bench.stage import Stage

WORK = "the stall of a training step that saves, from the second save on"


def _stalls(stage: Stage, python: Path, framework: str) -> dict[str, list[list[Sample]]]:
    with stage.empty_ckptd() as server:
        arguments = [framework, server.url(""), str(stage.scaled(64)), str(stage.rounds)]
        command = [str(python.absolute()), "-m", "bench.training_stall", *arguments]
        printed = subprocess.check_output(command, cwd=server.home, env=ENV, text=True)
    return {
        peer: [[Sample(seconds, 1, 0) for seconds in side] for side in sides]
        for peer, sides in json.loads(printed.splitlines()[-1]).items()
    }


def mindspore(stage: Stage) -> Iterator[Result]:
    stalls = _stalls(stage, stage.mindspore, "mindspore")
    for mode, reach in (("thread", 2.0), ("process", 1.0)):
        ours, theirs = stalls[mode]
        yield Comparison(WORK, f"MindSpore's async_save='{mode}'", reach, ours, theirs)


def torch(stage: Stage) -> Iterator[Result]:
    [(device, (ours, theirs))] = _stalls(stage, stage.torch, "torch").items()
    peer, note = "dcp.async_save to local disk", f"weights on {device.upper()}"
    yield Comparison("the same through PyTorch", peer, 1.0, ours, theirs, note)
