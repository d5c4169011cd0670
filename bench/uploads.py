"""Durable uploads, beside dd on the same disk and beside each other."""

import os
import resource
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import measure, models, torch_file
from bench.measure import Comparison, Result, Sample, stated
from bench.stage import LLAMA, Stage

RUN = "/v1/checkpoints/up"
WRITTEN = "ckptd_blob_written_bytes_total"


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


def torch_upload(stage: Stage) -> Iterator[Result]:
    archive = torch_file.write(stage.folder / "model.pt", stage.model)

    with stage.empty_ckptd() as server:

        def upload(source: Path) -> Sample:
            stage.prepare(source)
            sample = server.upload({f"{RUN}/v1": source})
            if server.call("GET", f"{RUN}/v1")["tensor_count"] != len(stage.model):
                raise RuntimeError(f"the tensors of {source.name} were not read")
            server.forget("up")
            return sample

        ours, plain = measure.interleave(
            stage.rounds * 3, lambda: upload(archive), lambda: upload(stage.original)
        )
    archive.unlink()
    yield Comparison("uploading a `.pt`", "a safetensors upload", 0.9, ours, plain)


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
            before = server.metric(WRITTEN)
            repeats.append(server.upload({f"{RUN}/v2": other_format}))
            written.append(server.metric(WRITTEN) - before)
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
    framing = other_format.stat().st_size - models.size_of(stage.model)
    note = f"as .ckpt, with {framing:,} bytes of new framing; {max(written):,} bytes written"
    note = stated(note, max(written) <= framing)
    yield Comparison("an upload of stored tensors", "an upload of new bytes", 2, repeats, new, note)
    yield Comparison("8 ranks uploading at once", "one upload", 1.0, eight, new)
