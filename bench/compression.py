"""What real training runs take on disk, and what it costs to read their compressed versions."""

import os
import statistics
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from bench import measure, models, saves
from bench.measure import Comparison, Result, Sample, Share
from bench.saves import FINE_10, FINE_50, PRETRAINING, RL, WEIGHTS, Series
from bench.servers import Ckptd
from bench.stage import QUICK_ROUNDS, Stage, rank_view

RUN = "/v1/checkpoints/run"
RANKS = 4
DISK_TARGETS = [
    (RL, WEIGHTS, 0.22),
    (FINE_10, WEIGHTS, 0.35),
    (FINE_50, WEIGHTS, 0.42),
    (PRETRAINING, WEIGHTS, 0.63),
    (FINE_10, "", 0.72),
    (FINE_50, "", 0.72),
]


def _repeated(save: Path, prefix: str, copies: int) -> models.Model:
    """Each tensor stacked on itself, which gives it the full blobs of a large model."""
    tensors = saves.tensors_of(save, prefix)
    return [replace(t, shape=(t.shape[0] * copies, *t.shape[1:])) for t in tensors]


def _file(save: Path, prefix: str, copies: int = 1) -> Iterator[bytes]:
    """The tensors that have the prefix. Each copy is rotated further, so that no two match."""
    content = save.read_bytes()
    yield models.safetensors_header(_repeated(save, prefix, copies))
    for tensor, start in saves.tensors_of(save, prefix).items():
        for number in range(copies):
            cut = start + number * models.WIDTHS[tensor.dtype] % tensor.size
            yield content[cut : start + tensor.size] + content[start:cut]


def _upload(server: Ckptd, files: Sequence[Path], prefix: str, copies: int = 1) -> list[str]:
    versions = [f"{RUN}/{file.stem}" for file in files]
    for version, file in zip(versions, files, strict=True):
        server.call("PUT", version, _file(file, prefix, copies))
    return versions


def _checksum(blocks: Iterable[bytes]) -> int:
    checksum = 0
    for block in blocks:
        checksum = zlib.crc32(block, checksum)
    return checksum


def _on_disk(stage: Stage, zipnn: saves.ZipNN, series: Series, prefix: str, most: float) -> Share:
    files = series.saves(stage)
    with stage.empty_ckptd() as server:
        versions = _upload(server, files, prefix)
        seconds = measure.timed(lambda: server.call("POST", "/v1/admin/compress"))
        server.call("POST", "/v1/admin/gc")
        status = server.call("GET", "/v1/status")
        for version, file in zip(versions, files, strict=True):
            served = server.stream(f"{version}/files/model.safetensors")
            if _checksum(served) != _checksum(_file(file, prefix)):
                raise RuntimeError(f"{file} came back changed")
    plain = status["logical_bytes"]
    peer = sum(zipnn.measure([file], prefix, 1)["size"] for file in files) / plain
    work = f"nine saves of {'BF16' if prefix else 'the whole state'}, {series.name}"
    note = f"{plain / 1e6:.0f} MB, compressed in {seconds:.1f} s"
    return Share(work, status["stored_bytes"] / plain, most, {"ZipNN on each": peer}, note=note)


def disk(stage: Stage) -> Iterator[Result]:
    with saves.zipnn(stage) as zipnn:
        for target in DISK_TARGETS:
            yield _on_disk(stage, zipnn, *target)


def _ranks(version: str) -> list[str]:
    return [rank_view(RANKS, rank, version=version) for rank in range(RANKS)]


def _compress_under_load(stage: Stage, server: Ckptd, raw: str, work: str) -> Comparison:
    """A pass cannot be paused, so the idle samples come before and after it, in turn."""
    rounds, busy = stage.rounds * QUICK_ROUNDS, list[Sample]()
    before = [server.download(_ranks(raw)) for _ in range(rounds + 1)][1:]
    with ThreadPoolExecutor(1) as pool:
        compressing = pool.submit(server.call, "POST", "/v1/admin/compress")
        while len(busy) < rounds:
            sample = server.download(_ranks(raw))
            if compressing.done():
                break
            busy.append(sample)
        compressing.result()
    if not busy:
        raise RuntimeError("compression ended before one download did; raise --scale")
    server.call("POST", "/v1/admin/gc")
    os.sync()
    idle = [server.download(_ranks(raw)) if n % 2 else before[n] for n in range(len(busy))]
    return Comparison(work, "the same, idle", 0.8, busy, idle)


def _read(stage: Stage, series: Series) -> Iterator[Result]:
    """Of three saves, the first becomes planes, the second a difference; the third stays raw."""
    files = series.saves(stage)[-3:]
    copies = max(
        1, round(stage.gigabytes / 4 * 1e9 / models.size_of(_repeated(files[0], WEIGHTS, 1)))
    )
    model = _repeated(files[0], WEIGHTS, copies)
    with stage.empty_ckptd() as server:
        server.call("DELETE", f"/v1/layouts/tp{RANKS}")
        server.call("PUT", f"/v1/layouts/tp{RANKS}", models.rules(model, RANKS))
        *_, old, raw = versions = _upload(server, files, WEIGHTS, copies)
        for version in versions:
            server.settle(version)
        expected = [_checksum(server.stream(view)) for view in _ranks(old)]
        yield _compress_under_load(
            stage, server, raw, f"all 4 ranks while compressing {series.name}"
        )

        def twice(version: str) -> tuple[Sample, Sample]:
            server.restart()
            stage.prepare(server.data)
            return server.download(_ranks(version)), server.download(_ranks(version))

        ours, theirs = measure.interleave(stage.rounds, lambda: twice(old), lambda: twice(raw))
        if [_checksum(server.stream(view)) for view in _ranks(old)] != expected:
            raise RuntimeError(f"{old} came back changed")
        if server.metric("ckptd_decoded_bytes_total") == 0:
            raise RuntimeError(f"{old} was not compressed")
    (first, again), (raw_first, raw_again) = (
        map(list, zip(*side, strict=True)) for side in (ours, theirs)
    )
    warm = statistics.median(measure.ratios(first, raw_again))
    note = f"{models.size_of(model) / 1e9:.1f} GB; {warm:.2f}x of a raw version's second time"
    work = f"all 4 ranks of a compressed version, {series.name}"
    yield Comparison(work, "a raw version's first time", 0.5, first, raw_first, note)
    yield Comparison(
        "the same, a second time", "a raw version's second time", 0.9, again, raw_again
    )


def read(stage: Stage) -> Iterator[Result]:
    for series in (RL, FINE_50):
        yield from _read(stage, series)
