"""Resharding, merging and converting, beside MindSpore's own function for each."""

import json
import os
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bench import measure, models
from bench.measure import Comparison, Result, Sample
from bench.servers import Ckptd
from bench.stage import LLAMA, Stage, rank_view

VERSION = "/v1/checkpoints/job/v1"
PEER_ROUNDS = 1  # It takes up to a minute.


@dataclass
class Job:
    name: str  # As mindspore_peer.py knows it.
    work: str
    function: str
    reach: float
    views: list[str]


def _mindspore(stage: Stage, job: Job, source: Path, target: Path) -> Sample:
    """The import is left out of the time. Memory is proportional, so forks share theirs."""
    strategies = [
        models.write(stage.folder / f"tp{ranks}.json", [models.strategy(stage.model, ranks)])
        for ranks in (4, 2)
    ]
    script = Path(__file__).with_name("mindspore_peer.py")
    command: measure.Command = [
        stage.mindspore,
        "-I",
        script,
        job.name,
        source,
        target,
        *strategies,
    ]
    with (stage.folder / "mindspore.log").open("w+") as log:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        with measure.MemoryWatch(lambda: _shared_memory(process.pid), 0.25) as watch:
            output = process.communicate()[0]
        made = sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
        if process.returncode or made < models.size_of(stage.model):
            log.seek(0)
            raise RuntimeError(f"{job.function} failed; see --mindspore\n{log.read()[-3000:]}")
    figures = json.loads(output.splitlines()[-1])
    return Sample(figures["seconds"], models.size_of(stage.model), figures["cpu"], watch.peak)


def _shared_memory(pid: int) -> int:
    return (
        sum(measure.proc_number(p, "smaps_rollup", "Pss_Anon") for p in measure.family(pid)) << 10
    )


def _empty(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()
    return folder


def _compare(
    stage: Stage, server: Ckptd, job: Job, source: Path, upload: Sample
) -> Iterator[Result]:
    out, size = stage.folder / "out", models.size_of(stage.model)
    discarded, filed, theirs = list[Sample](), list[Sample](), list[Sample]()
    for number in range(stage.rounds):
        _empty(out)
        discarded.append(replace(server.download(job.views), size=size))
        filed.append(replace(server.download(job.views, into=out), size=size))
        if number < PEER_ROUNDS:
            theirs.append(_mindspore(stage, job, source, _empty(out)))
    shutil.rmtree(out)
    memory = max(sample.memory for sample in theirs) / max(sample.memory for sample in discarded)
    with_upload = statistics.median(s.seconds for s in theirs) / (
        upload.seconds + statistics.median(s.seconds for s in filed)
    )
    yield Comparison(
        job.work, job.function, job.reach, discarded, theirs, f"in 1/{memory:.0f} of its memory"
    )
    note = (
        f"the upload before it took {upload.seconds:.1f} s; counting that too, {with_upload:.1f}x"
    )
    yield Comparison("the same, into files", job.function, None, filed, theirs, note)


def _from_ranks(stage: Stage, form: str, jobs: list[Job]) -> Iterator[Result]:
    files = stage.rank_files(4, form)
    with stage.empty_ckptd() as server:
        paths = {f"{VERSION}/files/rank_{r}/net.{form}": file for r, file in enumerate(files)}
        upload = server.upload(paths, commit=f"{VERSION}/commit?layout=tp4&ranks=4")
        server.stop()  # So that the upload's buffers do not count as the conversion's memory.
        server.start()
        for job in jobs:
            yield from _compare(stage, server, job, files[0].parents[1], upload)


def _halves(form: str) -> list[str]:
    return [rank_view(2, rank, form, VERSION) for rank in range(2)]


def reshard_ckpt(stage: Stage) -> Iterator[Result]:
    job = Job(
        "reshard-ckpt", ".ckpt ranks, TP 4 to TP 2", "convert_checkpoints", 10, _halves("ckpt")
    )
    yield from _from_ranks(stage, "ckpt", [job])
    shutil.rmtree(stage.static / "tp4-ckpt")


def reshard_safetensors(stage: Stage) -> Iterator[Result]:
    work, merged = "safetensors ranks, TP 4 to TP 2", [f"{VERSION}/weights.tar?pack=unified"]
    jobs = [
        Job("reshard-safetensors", work, "convert_checkpoints", 4, _halves("safetensors")),
        Job("merge", "merging 4 ranks", "unified_safetensors", 4, merged),
    ]
    yield from _from_ranks(stage, "safetensors", jobs)


def formats(stage: Stage) -> Iterator[Result]:
    as_ckpt = stage.ready_made("model.ckpt", f"{LLAMA}/weights.ckpt")
    for file, form in ((as_ckpt, "safetensors"), (stage.original, "ckpt")):
        old = file.suffix.removeprefix(".")
        views = [f"{VERSION}/weights.{form}"]
        job = Job(f"to-{form}", f"{old} to {form}", f"{old}_to_{form}", 4, views)
        with stage.empty_ckptd() as server:
            upload = server.upload({VERSION: file})
            server.stop()
            server.start()
            yield from _compare(stage, server, job, file, upload)
