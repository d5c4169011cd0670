"""Durable uploads, beside dd on the same disk and beside each other."""

import os
import resource
from collections.abc import Iterator
from dataclasses import replace

from bench import measure
from bench.measure import Comparison, Result, Sample
from bench.servers import Ckptd
from bench.stage import LLAMA, Stage

RUN = "/v1/checkpoints/up"


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _dd(stage: Stage) -> Sample:
    source, target = stage.original, stage.folder / "dd"
    stage.prepare(source)
    command = ["dd", f"if={source}", f"of={target}", "bs=4M", "conv=fsync", "status=none"]
    cpu = _children_cpu()
    seconds = measure.timed(lambda: measure.run_all([command]))
    sample = Sample(seconds, source.stat().st_size, _children_cpu() - cpu)
    target.unlink()
    os.sync()
    return sample


def _blob_files(server: Ckptd) -> int:
    return sum(path.is_file() for path in (server.data / "blobs").rglob("*"))


def uploads(stage: Stage) -> Iterator[Result]:
    other_format = stage.ready_made("model.ckpt", f"{LLAMA}/weights.ckpt")
    ranks = {
        f"{RUN}/v1/files/rank_{rank}/net.safetensors": file
        for rank, file in enumerate(stage.rank_files(8))
    }
    repeats: list[Sample] = []
    written: list[int] = []

    with stage.empty_ckptd() as server:

        def new_then_stored() -> Sample:
            stage.prepare(stage.original, other_format)
            sample = server.upload({f"{RUN}/v1": stage.original})
            before = _blob_files(server)
            repeats.append(server.upload({f"{RUN}/v2": other_format}))
            written.append(_blob_files(server) - before)
            server.forget("up")
            return sample

        def eight_ranks() -> Sample:
            stage.prepare(*ranks.values())
            sample = server.upload(ranks, commit=f"{RUN}/v1/commit?layout=tp8&ranks=8")
            server.forget("up")
            return replace(sample, size=stage.original.stat().st_size)

        new, dd, eight = measure.interleave(
            stage.rounds * 3, new_then_stored, lambda: _dd(stage), eight_ranks
        )
    yield Comparison("a durable upload of new bytes", "dd conv=fsync", 0.8, new, dd)
    note = f"in the other format; {max(written)} blob files were written"
    yield Comparison("an upload of stored tensors", "an upload of new bytes", 2, repeats, new, note)
    yield Comparison("8 ranks uploading at once", "one upload", 1.0, eight, new)
