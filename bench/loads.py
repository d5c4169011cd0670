"""The Python client filling tensors, beside curl throwing the same view away."""

import json
import subprocess
from collections.abc import Iterator

from bench import measure
from bench.checkout import ENV
from bench.machine import BusyWatch
from bench.measure import Comparison, Result, Sample
from bench.stage import LLAMA, Stage


def into_torch(stage: Stage) -> Iterator[Result]:
    """CPU time is that of the client and the server together, and of the server alone for curl."""
    server, view = stage.ckptd, f"{LLAMA}/weights.safetensors"
    command = [str(stage.torch), "-m", "bench.torch_load", server.url(""), str(stage.original)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=ENV, text=True) as loader:

        def ask(request: str) -> list[float]:
            assert loader.stdin and loader.stdout
            print(request, file=loader.stdin, flush=True)
            return list(json.loads(loader.stdout.readline()))

        def load() -> Sample:
            stage.prepare(server.data)
            pids = [loader.pid, *server.pids()]
            machine, cpu = BusyWatch(), measure.cpu_seconds(pids)
            seconds, size = ask("load")
            cpu, busy = measure.cpu_seconds(pids) - cpu, machine.read()
            memory = measure.proc_number(loader.pid, "status", "RssAnon") << 10
            ask("check")
            return Sample(seconds, int(size), cpu, memory, busy)

        def discard() -> Sample:
            stage.prepare(server.data)
            return server.download([view])

        ask("check")
        server.download([view])
        ours, theirs = measure.interleave(stage.rounds, load, discard)
    work, note = "`Client.load` into torch tensors, verified", "the client's memory; both ends' CPU"
    yield Comparison(work, "curl, discarding", 0.6, ours, theirs, note)
