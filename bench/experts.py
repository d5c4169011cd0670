"""A mixture of experts with very many tensors, read and planned by a crowd at once."""

import itertools
import json
import socket
import tarfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection, HTTPResponse

from bench import measure, models
from bench.measure import Bounded, Result
from bench.servers import Ckptd
from bench.stage import Stage

VERSION = "/v1/checkpoints/crowd/v1"
TENSORS, RANKS, READERS, PLANS, TP = 272_000, 256, 512, 64, 8
BUDGET, PER_CONNECTION = 1 << 30, 1 << 20
STATES = ("", "adam_m.", "adam_v.")


def _tensors(stems: Iterator[str], count: int) -> models.Model:
    names = (f"{state}{stem}.weight" for stem in stems for state in STATES)
    return [models.Tensor(name, (TP, 8), 0, "F32") for name in itertools.islice(names, count)]


def _upload(server: Ckptd, count: int) -> list[models.Model]:
    """Each rank saves one expert of every layer, and the dense weights that all ranks share."""
    own = count * 992 // 1000 // RANKS
    dense = _tensors(
        (f"model.layers.{n // 6}.attn.w{n % 6}" for n in range(count)), count - own * RANKS
    )
    shared = list(models.safetensors(dense))[1:]
    saved = []
    for rank in range(RANKS):
        experts = _tensors(
            (f"model.layers.{n // 3}.mlp.experts.{rank}.w{n % 3}" for n in range(own)), own
        )
        saved.append(dense + experts)
        blocks = [models.safetensors_header(saved[-1]), *shared]
        blocks += itertools.islice(models.safetensors(experts), 1, None)
        server.call("PUT", f"{VERSION}/files/rank_{rank}/m.safetensors", b"".join(blocks))
    rules = [{"match": f"*.experts.{rank}.*", "stage": rank} for rank in range(RANKS)]
    source = {"mesh": [["dp", 1]], "stages": RANKS, "rules": [*rules, {"match": "*"}]}
    target = {"mesh": [["tp", TP]], "rules": [{"match": "*", "split": ["tp"]}]}
    server.call("PUT", "/v1/layouts/experts", json.dumps(source).encode())
    server.call("PUT", "/v1/layouts/rows", json.dumps(target).encode())
    server.call("POST", f"{VERSION}/commit?layout=experts&ranks={RANKS}")
    return saved


def _ask(server: Ckptd, path: str, stack: ExitStack) -> HTTPConnection:
    """With a small window, so that no reply disappears into the kernel's buffers."""
    connection = HTTPConnection("127.0.0.1", server.port)
    stack.callback(connection.close)
    connection.sock = socket.socket()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 << 10)
    connection.sock.connect(("127.0.0.1", server.port))
    connection.request("GET", path)
    return connection


def _crowd(server: Ckptd, count: int) -> None:
    """The readers dawdle until every download has begun and every plan has come.

    One reader of each rank then goes on to the end; all of them would move 50 GB.
    """
    views = [f"layout=rows&rank={n % TP}" for n in range(READERS)]
    answered, everyone = itertools.count(1), threading.Event()

    def begin(connection: HTTPConnection) -> HTTPResponse:
        reply = connection.getresponse()
        if next(answered) == READERS + PLANS or reply.status != 200:
            everyone.set()
        if reply.status != 200:
            raise RuntimeError(f"the crowd got {reply.status}: {reply.read()!r}")
        return reply

    def read(connection: HTTPConnection) -> None:
        reply = begin(connection)
        while not everyone.wait(10):
            reply.read(256 << 10)
        if connection not in connections[:TP]:
            return
        while reply.read(1 << 20):
            pass
        if reply.length:
            raise RuntimeError("a download was cut off")

    def plan(connection: HTTPConnection) -> None:
        if json.load(begin(connection))["tensor_count"] != count:
            raise RuntimeError("a plan lacks tensors")

    with ExitStack() as stack, ThreadPoolExecutor(READERS + PLANS) as pool:
        paths = [(read, f"weights.safetensors?{view}") for view in views]
        paths += [(plan, f"plan?{view}&limit=1") for view in views[:PLANS]]
        connections = [_ask(server, f"{VERSION}/{path}", stack) for _, path in paths]
        jobs = [pool.submit(job, own) for (job, _), own in zip(paths, connections, strict=True)]
        for job in jobs:
            job.result()


def _pack(server: Ckptd, saved: list[models.Model]) -> None:
    """Each member must have the rank's own tensors; the values of its last one are compared."""
    with ExitStack() as stack:
        reply = _ask(server, f"{VERSION}/weights.tar?pack=ranks&layout=source", stack).getresponse()
        if reply.status != 200:
            raise RuntimeError(f"pack=ranks: {reply.status} {reply.read()!r}")
        archive = stack.enter_context(tarfile.open(fileobj=reply, mode="r|"))
        for member, model in zip(archive, saved, strict=True):
            file = archive.extractfile(member)
            assert file
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            values = file.read()[slice(*header[model[-1].name]["data_offsets"])]
            names = {tensor.name for tensor in model}
            if header.keys() != names or values != models.elements(model[-1]).tobytes():
                raise RuntimeError(f"{member.name} is wrong")


def crowd(stage: Stage) -> Iterator[Result]:
    count = stage.scaled(TENSORS, 8 * RANKS)
    with stage.empty_ckptd() as server:

        def bounded(work: str, connections: int, run: Callable[[], None]) -> Bounded:
            def sized() -> int:
                run()
                return count

            server.restart()
            sample = measure.observe(server.pids(), sized)
            return Bounded(work, sample, BUDGET + connections * PER_CONNECTION)

        saved = _upload(server, count)
        yield bounded(
            f"{READERS} readers and {PLANS} plans of TP {TP} ranks, of {count:,} tensors",
            READERS + PLANS,
            lambda: _crowd(server, count),
        )
        yield bounded(f"its {RANKS} source ranks as `pack=ranks`", 1, lambda: _pack(server, saved))
