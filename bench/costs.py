"""The server's CPU time for one request, as the tensors around it grow in number."""

import http.client
import json
import statistics
from collections.abc import Iterator
from contextlib import closing

from bench import measure, models
from bench.measure import Figures, Growth, Result
from bench.servers import Ckptd
from bench.stage import Stage

VERSION = "/v1/checkpoints/experts/v1"
RANGE_BYTES, REQUESTS, BATCHES = 1024, 100, 5
PROJECTIONS = ("gate", "up", "down")


def _experts(count: int) -> models.Model:
    """A mixture of experts with that many tensors, each of 1 KiB."""
    return [
        models.Tensor(
            f"{_expert(number // 3)}.{PROJECTIONS[number % 3]}.weight", (16, 16), 0, "F32"
        )
        for number in range(count)
    ]


def _expert(number: int) -> str:
    return f"layers.{number // 100}.experts.{number % 100}"


def _layout(patterns: list[str]) -> bytes:
    rules = [{"match": pattern, "split": ["tp"]} for pattern in patterns]
    return json.dumps({"mesh": [["tp", 4]], "rules": rules}).encode()


def _cpu_of_range(server: Ckptd, path: str) -> float:
    """Per request, for a range in the middle of the reply, which is checked against all of it."""
    whole = b"".join(server.stream(path))
    start = max(0, len(whole) // 2 - RANGE_BYTES)
    expected = whole[start : start + RANGE_BYTES]
    headers = {"Range": f"bytes={start}-{start + len(expected) - 1}"}

    def batch(connection: http.client.HTTPConnection) -> float:
        before = measure.cpu_seconds(server.pids())
        for _ in range(REQUESTS):
            connection.request("GET", path, headers=headers)
            if connection.getresponse().read() != expected:
                raise RuntimeError(f"a range of {path} has wrong bytes")
        return (measure.cpu_seconds(server.pids()) - before) / REQUESTS

    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        return statistics.median(batch(connection) for _ in range(BATCHES))


def small_ranges(stage: Stage) -> Iterator[Result]:
    def at(count: int) -> Figures:
        model = _experts(count)
        renamed = model[count // 2].name.replace("layers", "blocks")
        paths = {
            "the whole model": f"{VERSION}/weights.safetensors",
            "a rank, cast, as .ckpt": f"{VERSION}/weights.ckpt?layout=rows&rank=1&dtype=bf16",
            "a pack of ranks": f"{VERSION}/weights.tar?layout=rows",
            "the uploaded file": f"{VERSION}/files/model.safetensors",
            "that file through the hub": "/hub/experts/resolve/v1/model.safetensors",
            "one tensor under name_map=": f"{VERSION}/tensors/{renamed}?name_map=blocks",
        }
        with stage.empty_ckptd() as server:
            server.call("PUT", VERSION, b"".join(models.safetensors(model)))
            server.call("PUT", "/v1/layouts/rows", _layout(["*"]))
            server.call("PUT", "/v1/name-maps/blocks", b'{"layers.*": "blocks.*"}')
            server.settle(VERSION)
            return {f"1 KiB of {name}": _cpu_of_range(server, path) for name, path in paths.items()}

    amounts = stage.scaled(900, 3), stage.scaled(90_000, 3)
    rounds = measure.interleave(stage.rounds, lambda: at(amounts[0]), lambda: at(amounts[1]))
    yield Growth("tensors, for one range", amounts, rounds[0], rounds[1], most=2)


def rules_per_expert(stage: Stage) -> Iterator[Result]:
    """Each figure is for the first request, which parses the document and compiles the view."""

    def at(count: int) -> Figures:
        model, experts = _experts(count), [_expert(number) for number in range(count // 3)]
        names = {f"{expert}.*": f"moe.{expert}.*" for expert in experts}
        last = model[-1]
        with stage.empty_ckptd() as server:

            def first_request(query: str, name: str, expected: bytes) -> float:
                before = measure.cpu_seconds(server.pids())
                server.call("HEAD", f"{VERSION}/weights.safetensors?{query}")
                spent = measure.cpu_seconds(server.pids()) - before
                if b"".join(server.stream(f"{VERSION}/tensors/{name}?{query}")) != expected:
                    raise RuntimeError(f"{query} gives wrong values")
                return spent

            server.call("PUT", VERSION, b"".join(models.safetensors(model)))
            server.call("PUT", "/v1/layouts/each", _layout([f"{expert}.*" for expert in experts]))
            server.call("PUT", "/v1/name-maps/each", json.dumps(names).encode())
            values = models.elements(last)
            return {
                "compiling under a rule for each": first_request(
                    "layout=each&rank=1", last.name, values[4:8].tobytes()
                ),
                "compiling under a name-map key for each": first_request(
                    "name_map=each", f"moe.{last.name}", values.tobytes()
                ),
            }

    amounts = stage.scaled(9000, 3), stage.scaled(90_000, 3)
    rounds = measure.interleave(stage.rounds, lambda: at(amounts[0]), lambda: at(amounts[1]))
    yield Growth("tensors, three to an expert", amounts, rounds[0], rounds[1])
