"""Resharding, merging and converting, beside the framework's own function for each."""

import json
import shutil
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory

from bench import machine, measure, models, values
from bench.measure import Comparison, Result, Sample, stated
from bench.servers import Ckptd
from bench.stage import LLAMA, Stage, rank_view

VERSION = "/v1/checkpoints/job/v1"


@dataclass
class Job:
    name: str  # As the peer's script knows it.
    work: str
    function: str
    reach: float
    views: list[str]  # One for each rank of the output.
    memory_reach: float = 0  # How many times less memory ckptd should need.


def _mindspore(stage: Stage, job: Job, source: Path, target: Path) -> measure.Command:
    strategies = [
        models.write(stage.folder / f"tp{ranks}.json", [models.strategy(stage.model, ranks)])
        for ranks in (4, 2)
    ]
    script = Path(__file__).with_name("mindspore_peer.py")
    return [stage.mindspore, "-I", script, job.name, source, target, *strategies]


def _distcp(stage: Stage, job: Job, source: Path, target: Path) -> measure.Command:
    return [stage.torch, "-I", Path(__file__).with_name("distcp_peer.py"), job.name, source, target]


def _zero(stage: Stage, job: Job, source: Path, target: Path) -> measure.Command:
    return [stage.torch, "-I", Path(__file__).with_name("zero_peer.py"), job.name, source, target]


def _run_peer(
    stage: Stage, job: Job, command: measure.Command, source: Path, target: Path
) -> Sample:
    """The import is left out of the time, but not of the memory."""
    with (stage.folder / "peer.log").open("w+") as log:
        process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=log, text=True)
        assert process.stdout
        if "ready\n" in process.stdout:
            stage.prepare(source)
        with measure.MemoryWatch(lambda: _largest_process(process.pid)) as watch:
            output = process.communicate()[0]
        made = sum(path.stat().st_size for path in target.rglob("*") if path.is_file())
        if process.returncode or made < models.size_of(stage.model):
            log.seek(0)
            raise RuntimeError(
                f"{job.function} failed; see --mindspore and --torch\n{log.read()[-3000:]}"
            )
    figures = json.loads(output.splitlines()[-1])
    return Sample(figures["seconds"], models.size_of(stage.model), figures["cpu"], watch.peak)


def _largest_process(pid: int) -> int:
    """A sum would count what forks share twice, and reading their Pss would hold them up."""
    sizes = (measure.proc_number(member, "status", "RssAnon") for member in measure.family(pid))
    return max(sizes, default=0) << 10


@dataclass
class Source:
    """The input of a job: as the peer is given it, and as ckptd is."""

    path: Path
    files: dict[str, Path]
    commit: str = ""


@dataclass
class Round:
    first: Sample
    repeated: Sample
    filed: Sample


def _ckptd(stage: Stage, server: Ckptd, job: Job, target: Path) -> Round:
    """Each first download meets a new process, so it checks every blob that it reads."""
    server.restart()
    machine.cache(server.data)
    first, repeated = server.download(job.views), server.download(job.views)
    server.restart()
    stage.prepare(server.data)
    filed = server.download(job.views, into=target)
    if not first.size == repeated.size == filed.size:
        raise RuntimeError(f"{job.work}: the replies differ in size")
    size = models.size_of(stage.model)
    return Round(*(replace(sample, size=size) for sample in (first, repeated, filed)))


def _check(stage: Stage, job: Job, target: Path) -> None:
    for rank, view in enumerate(job.views):
        values.check(target / str(rank), view, stage.model, values.share(len(job.views), rank))


def _compare(
    stage: Stage,
    job: Job,
    source: Source,
    peer: Callable[[Stage, Job, Path, Path], measure.Command] = _mindspore,
) -> Iterator[Result]:
    rounds, theirs = list[Round](), list[Sample]()

    def ckptd() -> None:
        with TemporaryDirectory(dir=stage.folder) as target:
            rounds.append(_ckptd(stage, server, job, Path(target)))
            if len(rounds) == 1:
                _check(stage, job, Path(target))

    def framework() -> None:
        with TemporaryDirectory(dir=stage.folder) as target:
            command = peer(stage, job, source.path, Path(target))
            theirs.append(_run_peer(stage, job, command, source.path, Path(target)))

    def ratio(ours: list[Sample]) -> str:
        return f"{statistics.median(measure.ratios(ours, theirs)):.1f}x"

    with stage.empty_ckptd() as server:
        stage.prepare(source.path)
        upload = server.upload(source.files, source.commit).seconds
        server.settle(VERSION)
        measure.interleave(stage.rounds, ckptd, framework, patience=stage.patience)
    first = [r.first for r in rounds]
    memory = max(sample.memory for sample in theirs) / max(sample.memory for sample in first)
    note = stated(f"in 1/{memory:.0f} of its memory", memory >= job.memory_reach)
    note += f"; a repeat is {ratio([r.repeated for r in rounds])}"
    yield Comparison(job.work, job.function, job.reach, first, theirs, note)

    both = [replace(r.filed, seconds=upload + r.filed.seconds) for r in rounds]
    note = f"the upload before it took {upload:.1f} s; counting that too, {ratio(both)}"
    filed = [r.filed for r in rounds]
    yield Comparison("the same, into files", job.function, None, filed, theirs, note)


def _four_ranks(stage: Stage, form: str) -> Source:
    files = stage.rank_files(4, form)
    paths = {f"{VERSION}/files/rank_{r}/net.{form}": file for r, file in enumerate(files)}
    return Source(files[0].parents[1], paths, f"{VERSION}/commit?layout=tp4&ranks=4")


def _halves(form: str) -> list[str]:
    return [rank_view(2, rank, form, VERSION) for rank in range(2)]


def reshard_ckpt(stage: Stage) -> Iterator[Result]:
    work, source = ".ckpt ranks, TP 4 to TP 2", _four_ranks(stage, "ckpt")
    job = Job("reshard-ckpt", work, "convert_checkpoints", 10, _halves("ckpt"), 30)
    yield from _compare(stage, job, source)
    shutil.rmtree(source.path)


def reshard_safetensors(stage: Stage) -> Iterator[Result]:
    work = "safetensors ranks, TP 4 to TP 2"
    job = Job("reshard-safetensors", work, "convert_checkpoints", 4, _halves("safetensors"))
    yield from _compare(stage, job, _four_ranks(stage, "safetensors"))


def merge(stage: Stage) -> Iterator[Result]:
    views = [f"{VERSION}/weights.tar?pack=unified"]
    job = Job("merge", "merging 4 ranks", "unified_safetensors", 4, views)
    yield from _compare(stage, job, _four_ranks(stage, "safetensors"))


def formats(stage: Stage) -> Iterator[Result]:
    as_ckpt = stage.ready_made("model.ckpt", f"{LLAMA}/weights.ckpt")
    for file, form in ((as_ckpt, "safetensors"), (stage.original, "ckpt")):
        old = file.suffix.removeprefix(".")
        views = [f"{VERSION}/weights.{form}"]
        job = Job(f"to-{form}", f"{old} to {form}", f"{old}_to_{form}", 4, views)
        yield from _compare(stage, job, Source(file, {VERSION: file}))


def distcp(stage: Stage) -> Iterator[Result]:
    views, folder = [f"{VERSION}/weights.safetensors"], stage.folder / "distcp"
    job = Job("convert", "DCP of 4 ranks to safetensors", "dcp_to_torch_save", 4, views, 20)
    measure.run_all([_distcp(stage, replace(job, name="save"), stage.original, folder)])
    files = {f"{VERSION}/files/{file.name}": file for file in folder.iterdir()}
    yield from _compare(stage, job, Source(folder, files, f"{VERSION}/commit"), _distcp)
    shutil.rmtree(folder)


def zero(stage: Stage) -> Iterator[Result]:
    stage = replace(stage)
    stage.model = models.llama(stage.gigabytes, "F32")  # The type that ZeRO keeps its weights in.
    views, folder = [f"{VERSION}/weights.safetensors"], stage.folder / "zero"
    job = Job("convert", "ZeRO-3 of 4 ranks to safetensors", "zero_to_fp32.py", 4, views, 20)
    whole = models.write(stage.folder / "zero.safetensors", models.safetensors(stage.model))
    measure.run_all([_zero(stage, replace(job, name="save"), whole, folder)])
    whole.unlink()
    files = {f"{VERSION}/files/{file.name}": file for file in folder.rglob("*.pt")}
    yield from _compare(stage, job, Source(folder, files, f"{VERSION}/commit"), _zero)
    shutil.rmtree(folder)
