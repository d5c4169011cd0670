"""The server's CPU time for the statistics that follow a commit."""

import json
import math
import time
from collections.abc import Iterator

import numpy as np

from bench import measure, models
from bench.measure import Comparison, Result, Sample
from bench.stage import Stage

VERSION, TARGET = "/v1/checkpoints/measured/v1", 4e9
TYPES = {"F32": "<f4", "F16": "<f2"}


def _compare(stage: Stage, dtype: str, checked: bool) -> Comparison:
    values = np.random.default_rng(0).standard_normal(stage.scaled(1 << 27), np.float32)
    values = values.astype(TYPES[dtype])
    header = models.safetensors_header([models.Tensor("w", values.shape, 0, dtype)])
    file = models.write(stage.folder / "measured.safetensors", [header, values.tobytes()])
    parts = np.array_split(values, 1024)

    def norm() -> float:
        return math.hypot(*(np.linalg.norm(part.astype(np.float64)) for part in parts))

    def ours() -> Sample:
        with stage.empty_ckptd() as server:
            server.upload({f"{VERSION}/files/model.safetensors": file})
            if checked:
                server.download([f"{VERSION}/files/model.safetensors"])
            before = measure.cpu_seconds(server.pids())
            server.call("POST", f"{VERSION}/commit")
            reply = json.loads(b"".join(server.stream(f"{VERSION}/stats")))
            cpu = measure.cpu_seconds(server.pids()) - before
        if not math.isclose(reply["tensors"][0]["norm"], norm(), rel_tol=1e-6):
            raise RuntimeError("the norm is wrong")
        return Sample(cpu, values.nbytes, cpu)

    def theirs() -> Sample:
        before = time.thread_time()
        norm()
        cpu = time.thread_time() - before
        return Sample(cpu, values.nbytes, cpu)

    mine, numpy = measure.interleave(stage.rounds, ours, theirs)
    rate = float(np.median([sample.rate for sample in mine]))
    note = measure.stated(f"{rate / 1e9:.1f} GB/s a core", rate >= TARGET)
    blobs = "blobs already checked" if checked else "checking each blob"
    return Comparison(f"Statistics of {dtype}, {blobs}", "NumPy", None, mine, numpy, note)


def statistics(stage: Stage) -> Iterator[Result]:
    for dtype in TYPES:
        for checked in (True, False):
            yield _compare(stage, dtype, checked)
