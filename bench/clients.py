"""The Python client beside curl."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench import measure
from bench.checkout import ENV
from bench.machine import BusyWatch
from bench.measure import Comparison, MemoryWatch, Result, Sample
from bench.servers import CURL
from bench.stage import LLAMA, Stage


def run_client(command: measure.Command, size: int) -> Sample:
    """CPU time and memory are the client's own."""
    machine, process = BusyWatch(), subprocess.Popen(command, stdout=subprocess.DEVNULL, env=ENV)
    with MemoryWatch(lambda: measure.proc_number(process.pid, "status", "RssAnon") << 10) as watch:
        ending = []
        seconds = measure.timed(lambda: ending.append(os.wait4(process.pid, 0)))
    [(_, process.returncode, usage)] = ending
    if process.returncode:
        raise RuntimeError(f"{command!r} failed")
    return Sample(seconds, size, usage.ru_utime + usage.ru_stime, watch.peak, machine.read())


def ckptctl(url: str, *words: str | Path) -> measure.Command:
    return [sys.executable, "-m", "ckptd", "--url", url, *words]


def transfers(stage: Stage) -> Iterator[Result]:
    folder, size = stage.folder / "pulled", stage.original.stat().st_size
    folder.mkdir()

    def pull(command: measure.Command) -> Sample:
        stage.prepare(stage.ckptd.data)
        sample = run_client(command, size)
        for path in folder.iterdir():
            path.unlink()
        return sample

    url, view = stage.ckptd.url(""), stage.ckptd.url(f"{LLAMA}/weights.safetensors")
    ours = ckptctl(url, "pull", "llama/v1", folder, "--format", "safetensors")
    small = pull([*ours, "--layout", "tp8", "--rank", "0"])
    checked, unchecked, curl = measure.interleave(
        stage.rounds,
        lambda: pull(ours),
        lambda: pull([*ours, "--no-verify"]),
        lambda: pull([*CURL, "-o", folder / "model", view]),
    )
    note = f"the client's memory and CPU; {small.memory >> 20} MiB for an eighth of the size"
    yield Comparison("ckptctl pull, unchecked", "curl", 0.7, unchecked, curl, note)
    yield Comparison("ckptctl pull, checked", "curl, unchecked", 0.7, checked, curl)
