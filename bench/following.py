"""What a running engine needs: many slices at once, patches, and word of a new version."""

import http.client
import itertools
import json
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import measure, models
from bench.measure import Comparison, Result, Sample, stated
from bench.servers import CURL, Ckptd
from bench.stage import QUICK_ROUNDS, Stage

RUN = "/v1/checkpoints/followed"
SLICE_ROWS, SLICES_PER_TENSOR = 8, 100  # Eight rows of 2,048 BF16 are 32 KiB.
# The spread of a large model's weights, and of their steps under Adam at a learning rate of 1e-6.
WEIGHT_SPREAD, STEP_SPREAD = 0.02, 2.3e-7
PATCH_SHARE, PATCH_RATE, WAKE_SECONDS = 0.02, 2e9, 0.05

Bits = NDArray[np.uint16]


def slices(stage: Stage) -> Iterator[Result]:
    shape = (SLICE_ROWS * SLICES_PER_TENSOR, models.HIDDEN)
    model = [
        models.Tensor(f"model.layers.{n:03}.weight", shape, 0) for n in range(stage.scaled(100))
    ]
    items = [
        {"tensor": tensor.name, "slice": f"{row}:{row + SLICE_ROWS},:"}
        for tensor in model
        for row in range(0, shape[0], SLICE_ROWS)
    ]
    body = models.write(stage.folder / "slices.json", [json.dumps({"slices": items}).encode()])
    got = stage.folder / "slices.bin"
    with stage.empty_ckptd() as server:
        server.call("PUT", f"{RUN}/v1", models.safetensors(model))
        server.settle(f"{RUN}/v1")
        post = [*CURL, "-H", "Expect:", "--data-binary", f"@{body}", server.url(f"{RUN}/v1/slices")]
        measure.run_all([[*post, "-o", got]])
        with got.open("rb") as file:
            if any(file.read(t.size) != models.elements(t).tobytes() for t in model):
                raise RuntimeError("the slices are wrong")
        got.unlink()

        def fetch() -> int:
            return int(measure.run_all([[*post, "-o", "/dev/null", "-w", "%{size_download}"]])[0])

        ours, theirs = measure.interleave(
            stage.rounds * QUICK_ROUNDS,
            lambda: measure.observe(server.pids(), fetch),
            lambda: server.download([f"{RUN}/v1/weights.safetensors"]),
        )
    yield Comparison(f"{len(items):,} slices of 32 KiB", "one view of them", 0.8, ours, theirs)


def step_of_training() -> tuple[Bits, Bits]:
    """F32 master weights before and after one step, each rounded to BF16."""
    chance, count = np.random.default_rng(0), 8 << 20
    master = chance.standard_normal(count, np.float32) * np.float32(WEIGHT_SPREAD)
    moved = master + chance.standard_normal(count, np.float32) * np.float32(STEP_SPREAD)
    return models.rounded_to_bf16(master), models.rounded_to_bf16(moved)


def _file(model: models.Model, weights: Bits) -> Iterator[bytes]:
    """Each tensor is the weights turned by another amount, so that no two blobs are equal."""
    yield models.safetensors_header(model)
    for number in range(len(model)):
        yield np.roll(weights, number).tobytes()


def _check_patch(patch: bytes, model: models.Model, before: Bits, after: Bits) -> None:
    start = 8 + int.from_bytes(patch[:8], "little")
    header = json.loads(patch[8:start])

    def entry(name: str) -> NDArray[Any]:
        (first, end), (count,) = header[name]["data_offsets"], header[name]["shape"]
        return np.frombuffer(patch, f"<u{(end - first) // count}", count, start + first)

    for number, tensor in enumerate(model):
        patched = np.roll(before, number)
        patched[entry(f"gaps/{tensor.name}").cumsum(dtype=np.int64)] = entry(
            f"values/{tensor.name}"
        )
        if not np.array_equal(patched, np.roll(after, number)):
            raise RuntimeError(f"the patch of {tensor.name} is wrong")


def patches(stage: Stage) -> Iterator[Result]:
    (before, after), numbers = step_of_training(), itertools.count()
    model = [models.Tensor(f"w{n}", before.shape, 0) for n in range(stage.scaled(60))]
    size, path = models.size_of(model), f"{RUN}/new/patch.safetensors?against=followed/old"
    with stage.empty_ckptd() as server:
        for name, weights in (("old", before), ("new", after)):
            server.call("PUT", f"{RUN}/{name}", _file(model, weights))
            server.settle(f"{RUN}/{name}")
        patch = b"".join(server.stream(path))
        _check_patch(patch, model, before, after)

        def fetch(path: str, checked: bool) -> Sample:
            if not checked:
                server.restart()
            # A filter that matches nothing makes it another patch, which no cache has.
            sample = server.download([f"{path}exclude=nothing-{next(numbers)}"])
            sample.size = size
            return sample

        for checked in (True, False):
            ours, theirs = measure.interleave(
                stage.rounds * QUICK_ROUNDS,
                partial(fetch, f"{path}&", checked),
                partial(fetch, f"{RUN}/new/weights.safetensors?", checked),
            )
            rate, share = statistics.median(sample.rate for sample in ours), len(patch) / size
            notes = [
                stated(f"made at {rate / 1e9:.1f} GB/s of weights", rate >= PATCH_RATE),
                stated(f"{share:.2%} of their size", share <= PATCH_SHARE),
                f"{np.mean(before != after):.2%} of the elements changed",
            ]
            work = f"a step's patch, {'blobs already checked' if checked else 'checking each blob'}"
            yield Comparison(work, "the whole view", None, ours, theirs, "; ".join(notes))


def _heard_at(server: Ckptd, known: str) -> float:
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("GET", f"{RUN}/prod?known={known}&wait=30")
        if json.loads(connection.getresponse().read())["id"] == known:
            raise RuntimeError("a waiter heard of no change")
        return time.perf_counter()


def waiters(stage: Stage) -> Iterator[Result]:
    count = 16
    with stage.empty_ckptd() as server, ThreadPoolExecutor(count) as pool:
        for name in "ab":
            server.call("PUT", f"{RUN}/{name}", models.safetensors(models.tiny(10, 4), name))

        def move_tag(name: str) -> None:
            server.call("PUT", "/v1/tags/followed/prod", json.dumps({"version": name}).encode())

        def last_to_hear() -> Sample:
            move_tag("a")
            known = server.call("GET", f"{RUN}/a")["id"]
            heard = [pool.submit(_heard_at, server, known) for _ in range(count)]
            time.sleep(0.3)
            start = time.perf_counter()
            move_tag("b")
            return Sample(max(moment.result() for moment in heard) - start, 1, 0)

        ours, theirs = measure.interleave(
            stage.rounds * QUICK_ROUNDS,
            last_to_hear,
            lambda: Sample(measure.timed(lambda: move_tag("a")), 1, 0),
        )
    slowest = max(sample.seconds for sample in ours)
    note = stated(f"{slowest * 1000:.0f} ms in the slowest round", slowest <= WAKE_SECONDS)
    work = f"moving a tag until {count} waiters have heard"
    yield Comparison(work, "moving it alone", None, ours, theirs, note)
