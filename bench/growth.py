"""The same work at one and at ten times its size."""

import itertools
import os
import random
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from bench import machine, measure, models
from bench.measure import MEMORY, Comparison, Figures, Growth, Result, Sample
from bench.servers import Ckptd, Server
from bench.stage import Stage, rank_view

RUN = "/v1/checkpoints/grow"
VERSION = f"{RUN}/v1"
FIRST_VIEW_SECONDS = 0.5


def _grow(stage: Stage, what: str, small: int, large: int, at: Callable[[int], Figures]) -> Growth:
    few, many = measure.interleave(
        stage.rounds, lambda: at(small), lambda: at(large), patience=stage.patience
    )
    return Growth(what, (small, large), few, many)


def _check_far_end(server: Ckptd, model: models.Model) -> None:
    """The first tensor's last block must be the one that was sent, though it lies past 4 GiB."""
    tensor = model[0]
    last = (tensor.size - 1) // models.BLOCK
    sent = next(itertools.islice(models.stamped(model), 1 + last, None))
    row = last * models.BLOCK * tensor.shape[0] // tensor.size
    if b"".join(server.stream(f"{VERSION}/tensors/{tensor.name}?slice={row}:")) != sent:
        raise RuntimeError(f"the end of {tensor.name} has wrong values")


def model_size(stage: Stage) -> Iterator[Result]:
    """At 20 GB the embedding and the head have 4.4 GB each.

    No memory can be primed for that much, so both sizes fill idle memory.
    """

    def at(megabytes: int) -> Figures:
        model = models.llama(megabytes / 1000, embedding_share=0.22)
        size = len(models.safetensors_header(model)) + models.size_of(model)
        rank = [rank_view(4, 1, version=VERSION)]
        with stage.empty_ckptd() as server:

            def cold() -> None:
                server.restart()
                machine.evict(server.data)
                machine.idle_memory()

            def put() -> int:
                return int(server.call("PUT", VERSION, models.stamped(model), size)["bytes"])

            os.sync()
            machine.idle_memory()
            upload = measure.observe(server.pids(), put)
            server.settle(VERSION)
            cold()
            bare = measure.timed(lambda: machine.cache(server.data))
            cold()
            whole = server.download([f"{VERSION}/weights.ckpt"])
            server.download(rank)
            slices = [server.download(rank) for _ in range(5)]
            _check_far_end(server, model)
        return {
            "upload": upload.seconds,
            "all of it as .ckpt, cold": whole.seconds,
            "peer: a plain read of its blobs, cold": bare,
            "a TP 4 rank slice, warm": statistics.median(sample.seconds for sample in slices),
            "CPU time per GB of that": statistics.median(sample.cpu_per_gb for sample in slices),
            MEMORY: max(sample.memory for sample in (upload, whole, *slices)),
        }

    small = max(1, round(stage.gigabytes * 1000))
    yield _grow(stage, "model, MB", small, 10 * small, at)


def reader_count(stage: Stage) -> Iterator[Result]:
    views = [rank_view(4, rank) for rank in range(4)]
    paths = [stage.static_path(file) for file in stage.rank_files(4)]

    def at(count: int) -> Figures:
        def crowd(server: Server, choices: list[str]) -> Sample:
            server.download(choices)
            return server.download([choices[reader % 4] for reader in range(count)])

        stage.ckptd.restart()
        ours, theirs = crowd(stage.ckptd, views), crowd(stage.nginx, paths)
        return {
            "all get a TP 4 rank slice": ours.seconds,
            "CPU time per GB of that": ours.cpu_per_gb,
            "peer: nginx, ready-made": theirs.seconds,
            MEMORY: ours.memory,
        }

    yield _grow(stage, "readers", 6, 64, at)


def _after_restart(server: Ckptd, view: str) -> Figures:
    server.stop()
    return {
        "start-up": measure.timed(server.start),
        "first byte after start-up": server.first_byte(view),
        "first byte": statistics.median(server.first_byte(view) for _ in range(5)),
    }


def _list_all(server: Ckptd, path: str) -> None:
    page = server.call("GET", path)
    while page["next"] is not None:
        page = server.call("GET", f"{path}?after={quote(str(page['next']))}")


def tensor_count(stage: Stage) -> Iterator[Result]:
    def at(count: int) -> Figures:
        model = models.tiny(count, 16)
        data = b"".join(models.safetensors(model))
        with stage.empty_ckptd() as server:
            rule = b'{"mesh": [["tp", 4]], "rules": [{"match": "*", "split": ["tp"]}]}'
            server.call("PUT", "/v1/layouts/rows", rule)
            return {
                "upload": measure.timed(
                    lambda: server.call("PUT", f"{VERSION}/files/m.safetensors", data)
                ),
                "commit": measure.timed(lambda: server.call("POST", f"{VERSION}/commit")),
                "list every tensor": measure.timed(lambda: _list_all(server, f"{VERSION}/tensors")),
                **_after_restart(server, f"{VERSION}/weights.safetensors?layout=rows&rank=1"),
            }

    yield _grow(stage, "tensors", stage.scaled(20_000), stage.scaled(200_000), at)


def _side_by_side(work: Callable[[int], object], count: int) -> None:
    with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as pool:
        list(pool.map(work, range(count)))


def _many_ranks(stage: Stage, ranks: int) -> Figures:
    """Every rank holds its own slice of each of 1,000 tensors; the target has half the ranks."""
    model = models.tiny(1000, 2 * ranks)
    share = models.share(model, ranks)
    header, size = models.safetensors_header(share), models.size_of(share)
    query = f"layout=half&rank={ranks // 2 - 1}"

    with stage.empty_ckptd() as server:

        def upload(rank: int) -> None:
            data = header + random.Random(rank).randbytes(size)
            server.call("PUT", f"{VERSION}/files/rank_{rank}/m.safetensors", data)

        def repeated(method: str, path: str) -> float:
            return measure.median_time(lambda: server.call(method, f"{VERSION}/{path}"))

        server.call("PUT", "/v1/layouts/half", models.strategy(model, ranks // 2))
        layout, commit = models.strategy(model, ranks), f"{VERSION}/commit?layout=all&ranks={ranks}"
        return {
            "store the layout": measure.timed(
                lambda: server.call("PUT", "/v1/layouts/all", layout)
            ),
            "upload": measure.timed(lambda: _side_by_side(upload, ranks)),
            "commit": measure.timed(lambda: server.call("POST", commit)),
            "list every tensor": repeated("GET", "tensors"),
            "plan of a rank": repeated("GET", f"plan?layout=all&rank={ranks - 1}"),
            "HEAD of a rank": repeated("HEAD", f"weights.ckpt?layout=all&rank={ranks - 1}"),
            **_after_restart(server, f"{VERSION}/weights.safetensors?{query}"),
        }


def rank_count(stage: Stage) -> Iterator[Result]:
    small, large = stage.scaled(64, 2), stage.scaled(640, 2)
    yield _grow(
        stage, "ranks of 1,000 tensors", small, large, lambda ranks: _many_ranks(stage, ranks)
    )


def large_job(stage: Stage) -> Iterator[Result]:
    small, large = stage.scaled(410, 2), stage.scaled(4096, 2)
    growth = _grow(
        stage, "ranks of a large job", small, large, lambda ranks: _many_ranks(stage, ranks)
    )
    yield growth
    ours = [Sample(each["first byte after start-up"], 1, 0) for each in growth.large]
    allowed = [Sample(max(FIRST_VIEW_SECONDS, each["commit"] / 4), 1, 0) for each in growth.large]
    work = f"the first view of {large:,} ranks after a restart"
    yield Comparison(work, f"{FIRST_VIEW_SECONDS} s, or a quarter of its commit", 1, ours, allowed)


def version_count(stage: Stage) -> Iterator[Result]:
    """Each figure but the listing is for one more version, so it should not grow at all."""
    model = models.tiny(10, 16)

    def data(name: str) -> bytes:
        return b"".join(models.safetensors(model, name))

    def at(count: int) -> Figures:
        with stage.empty_ckptd() as server:
            _side_by_side(lambda n: server.call("PUT", f"{RUN}/v{n}", data(str(n))), count)
            uploads, commits = iter(range(5)), iter(range(5))
            return {
                "one more upload": measure.median_time(
                    lambda: server.call(
                        "PUT", f"{RUN}/w{(n := next(uploads))}/files/m.safetensors", data(f"w{n}")
                    )
                ),
                "one more commit": measure.median_time(
                    lambda: server.call("POST", f"{RUN}/w{next(commits)}/commit")
                ),
                "list every version": measure.timed(lambda: _list_all(server, RUN)),
                **_after_restart(server, f"{RUN}/latest/weights.ckpt"),
            }

    yield _grow(stage, "stored versions", stage.scaled(1000), stage.scaled(10_000), at)
