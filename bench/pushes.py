"""The Python client's uploads: beside curl, and with a base beside themselves without one."""

import compileall
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench import measure, models
from bench.checkout import CLIENT_SOURCE, ENV
from bench.clients import ckptctl, run_client
from bench.measure import Comparison, Result, Sample, stated
from bench.servers import CURL
from bench.stage import Stage

RECEIVED = "ckptd_http_received_bytes_total"
FROZEN_SHARE, STEP_SHARE = 1.05, 0.025
TRAINED_ONE_IN = 8


def beside_curl(stage: Stage) -> Iterator[Result]:
    # As pip does, so that the command does not compile its modules at every start.
    compileall.compile_dir(CLIENT_SOURCE, quiet=1)
    with stage.empty_ckptd() as server:

        def push(command: measure.Command) -> Sample:
            stage.prepare(stage.original)
            sample = run_client(command, stage.original.stat().st_size)
            server.forget("up")
            return sample

        ours = ckptctl(server.url(""), "push", stage.original, "up/v1")
        checked, curl = measure.interleave(
            stage.rounds * 3,
            lambda: push(ours),
            lambda: push([*CURL, "-T", stage.original, server.url("/v1/checkpoints/up/v1")]),
        )
    yield Comparison("`ckptctl push`, verified", "curl, unchecked", 0.9, checked, curl)


def _save(path: Path, model: models.Model, trained: models.Model) -> Path:
    def blocks() -> Iterator[bytes]:
        yield models.safetensors_header(model)
        for tensor in model:
            yield from models.blocks_of(tensor, "trained" if tensor in trained else "")

    return models.write(path, blocks())


def with_a_base(stage: Stage) -> Iterator[Result]:
    model, path = stage.model, stage.folder / "saved/model.safetensors"
    sent: list[int] = []
    with stage.empty_ckptd() as server:
        server.upload({"/v1/checkpoints/up/v1": stage.original})
        server.settle("/v1/checkpoints/up/v1")

        def push(*flags: str) -> Sample:
            stage.prepare(path)
            before = server.metric(RECEIVED)
            command = ckptctl(server.url(""), "push", path, "up/v2", *flags)
            sample = run_client(command, path.stat().st_size)
            if not flags:
                sent.append(server.metric(RECEIVED) - before)
            server.call("DELETE", "/v1/checkpoints/up/v2")
            server.call("POST", "/v1/admin/gc")
            os.sync()
            return sample

        _save(path, model, model)
        ours, whole = measure.interleave(stage.rounds * 3, push, lambda: push("--no-base"))
        yield Comparison("a save in which everything changed", "`base=None`", 0.91, ours, whole)

        trained = model[-max(len(model) // TRAINED_ONE_IN, 9) :]
        _save(path, model, trained)
        ours, whole = measure.interleave(stage.rounds, push, lambda: push("--no-base"))
    path.unlink()
    share = sent[-1] / models.size_of(trained)
    note = stated(f"sends {share:.3f}x its changed tensors", share <= FROZEN_SHARE)
    yield Comparison("a save with frozen layers", "`base=None`", None, ours, whole, note)


def published(stage: Stage) -> Iterator[Result]:
    with stage.empty_ckptd() as server:
        arguments = [server.url(""), str(stage.scaled(60)), str(stage.rounds)]
        printed = subprocess.check_output(
            [sys.executable, "-m", "bench.publishing", *arguments], env=ENV
        )
    steps, pushes = json.loads(printed)
    size = pushes[0][1]
    share = max(sent for _, sent in steps) / size
    ours, whole = ([Sample(seconds, size, 0) for seconds, _ in side] for side in (steps, pushes))
    note = stated(f"sends {share:.2%} of the weights", share <= STEP_SHARE)
    yield Comparison("publishing an RL step", "`base=None`", None, ours, whole, note)
