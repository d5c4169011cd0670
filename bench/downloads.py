"""Views cut on request, beside nginx sending ready-made files."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bench import machine, measure, models, values
from bench.measure import Comparison, Result, Sample, stated
from bench.servers import Server
from bench.stage import LLAMA, QUICK_ROUNDS, Stage, rank_view

RUNS = 3


def _warm(
    stage: Stage, views: Sequence[str], files: Sequence[Path], times: int, rounds: int
) -> list[list[Sample]]:
    paths = [stage.static_path(file) for file in files]
    sides = (
        lambda: stage.ckptd.download(views, times=times),
        lambda: stage.nginx.download(paths, times=times),
    )
    measure.interleave(1, *sides)
    return measure.interleave(rounds, *sides)


def _in_runs(
    stage: Stage, work: str, reach: float, views: Sequence[str], files: Sequence[Path], times: int
) -> Comparison:
    """Each run has a new ckptd process, and the slowest run is held to the target."""
    result = Comparison(work, "nginx, ready-made", reach, [], [], runs=RUNS)
    for _ in range(RUNS):
        stage.ckptd.restart()
        ours, theirs = _warm(stage, views, files, times, 2 * stage.rounds - 1)
        result.ours += ours
        result.theirs += theirs
    result.note = "by run: " + ", ".join(f"{ratio:.2f}x" for ratio in result.run_ratios())
    return result


def rank_slice(stage: Stage) -> Iterator[Result]:
    file = stage.rank_files(4)[1]
    values.check(file, rank_view(4, 1), stage.model, values.share(4, 1))
    yield _in_runs(stage, "a TP 4 rank slice", 1.1, [rank_view(4, 1)], [file], times=4)


def converted(stage: Stage) -> Iterator[Result]:
    view = f"{LLAMA}/weights.ckpt"
    values.check(stage.ready_made("model.ckpt", view), view, stage.model, values.share(1, 0))
    ours, theirs = _warm(stage, [view], [stage.original], 1, stage.rounds * QUICK_ROUNDS)
    yield Comparison("the whole model as .ckpt", "nginx, the original", 1.0, ours, theirs)


def readers(stage: Stage) -> Iterator[Result]:
    views = [rank_view(4, reader % 4) for reader in range(16)]
    yield _in_runs(stage, "16 readers of rank slices", 0.9, views, stage.rank_files(4) * 4, times=1)


def cast(stage: Stage) -> Iterator[Result]:
    wide = models.llama(stage.gigabytes, "F32")
    stage.ckptd.call("PUT", "/v1/checkpoints/wide/v1", models.safetensors(wide))
    stage.ckptd.settle("/v1/checkpoints/wide/v1")
    view = "/v1/checkpoints/wide/v1/weights.safetensors?dtype=bf16"
    file = stage.ready_made("cast.safetensors", view)
    values.check(file, view, wide, values.as_bf16)
    ours, theirs = _warm(stage, [view], [file], 2, stage.rounds * QUICK_ROUNDS)
    file.unlink()
    stage.ckptd.forget("wide")
    yield Comparison("F32 cast to BF16", "nginx, ready-made", 0.8, ours, theirs)


def _cold(
    stage: Stage, rounds: int, settle: Callable[[], None]
) -> tuple[list[Sample], list[Sample], str]:
    files = stage.rank_files(8)
    stored = stage.ckptd.call("GET", "/v1/status")["stored_bytes"]
    disk_reads: list[int] = []

    def from_disk(server: Server, folder: Path, paths: list[str]) -> Sample:
        machine.evict(folder)
        settle()
        return server.download(paths)

    def ckptd() -> Sample:
        stage.ckptd.restart()
        sample = from_disk(stage.ckptd, stage.ckptd.data, [rank_view(8, r) for r in range(8)])
        disk_reads.append(measure.proc_number(stage.ckptd.process.pid, "io", "read_bytes"))
        return sample

    def nginx() -> Sample:
        return from_disk(stage.nginx, files[0].parents[1], [stage.static_path(f) for f in files])

    ours, theirs = measure.interleave(rounds, ckptd, nginx)
    times = max(disk_reads) / stored
    return ours, theirs, stated(f"each stored byte read {times:.2f} times", 0.95 < times < 1.05)


def cold(stage: Stage) -> Iterator[Result]:
    primed = _cold(stage, 2 * stage.rounds, stage.prepare)
    yield Comparison("all 8 ranks, cold page cache", "nginx, cold", 0.8, *primed)
    idle = _cold(stage, stage.rounds, machine.idle_memory)
    yield Comparison("all 8 ranks, cold, into idle memory", "nginx, cold", 0.8, *idle)


def first_byte(stage: Stage) -> Iterator[Result]:
    model, version = models.tiny(1000, 1024), "/v1/checkpoints/thousand/v1"
    stage.ckptd.call("PUT", version, models.safetensors(model))
    stage.ckptd.settle(version)
    stage.ckptd.call("PUT", "/v1/layouts/thousand", models.strategy(model, 4))
    view = f"{version}/weights.safetensors?layout=thousand&rank=1"
    path = stage.static_path(stage.ready_made("thousand.safetensors", view))

    def sample(server: Server, path: str) -> Sample:
        times = sorted(server.first_byte(path) for _ in range(41))
        return Sample(times[len(times) // 2], 1, 0)

    ours, theirs = measure.interleave(
        stage.rounds * QUICK_ROUNDS,
        lambda: sample(stage.ckptd, view),
        lambda: sample(stage.nginx, path),
    )
    stage.ckptd.forget("thousand")
    yield Comparison("first byte, rank of 1,000 tensors", "nginx, ready-made", 0.25, ours, theirs)
