"""Timing, CPU time and memory of processes, and the results that rows give."""

import math
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from bench.machine import Busy, BusyWatch

Command = Sequence[str | Path]
Figures = dict[str, float]  # By name: seconds, or bytes for MEMORY.
T = TypeVar("T")


@dataclass
class Sample:
    seconds: float
    size: int  # Bytes of work done.
    cpu: float  # Seconds, of the server or the peer; never of curl.
    memory: int = 0  # Peak anonymous bytes.
    busy: Busy | None = None

    @property
    def rate(self) -> float:
        return self.size / self.seconds

    @property
    def cpu_per_gb(self) -> float:
        return self.cpu / self.size * 1e9


@dataclass
class Comparison:
    """ckptd beside a peer. A ratio above 1 means that ckptd is faster."""

    work: str
    peer: str
    reach: float | None
    ours: list[Sample]
    theirs: list[Sample]
    note: str = ""
    runs: int = 1  # The rounds fall into this many runs, and each must meet the target.

    def ratios(self) -> list[float]:
        return ratios(self.ours, self.theirs)

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios())

    def run_ratios(self) -> list[float]:
        each, size = self.ratios(), len(self.ours) // self.runs
        return [statistics.median(each[at : at + size]) for at in range(0, len(each), size)]


def ratios(ours: Sequence[Sample], theirs: Sequence[Sample]) -> list[float]:
    """Each sample of ours against the peer's of the same round."""
    return [our.rate / their.rate for our, their in zip(ours, theirs, strict=True)]


@dataclass
class Growth:
    """The figures of each round, at a small and at a large amount."""

    what: str
    amounts: tuple[int, int]
    small: list[Figures]
    large: list[Figures]
    most: float | None = None  # The target, for figures that should not grow with the amount.


@dataclass
class Bounded:
    """Work whose memory has a bound in bytes, and no peer."""

    work: str
    sample: Sample
    bound: int


@dataclass
class Share:
    """Compressed bytes as a share of the plain ones, from 0 to 1."""

    work: str
    ours: float
    most: float
    peers: dict[str, float]
    most_of_peers: float | None = None  # The target for our bytes over each peer's.
    note: str = ""


Result = Comparison | Growth | Bounded | Share
MEMORY = "anonymous memory"
MEMORY_LIMIT = 256 << 20


def stated(figure: str, met: bool) -> str:
    """For a note about a target other than speed."""
    return figure if met else f"{figure}, missed"


def cpu_seconds(pids: Iterable[int]) -> float:
    """Reads each process's CPU clock, which counts its ended threads too."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def proc_number(pid: int, file: str, key: str) -> int:
    """0 once the process has ended."""
    try:
        lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return next((int(line.split()[1]) for line in lines if line.startswith(f"{key}:")), 0)


def family(pid: int) -> list[int]:
    """The process and its descendants."""
    try:
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [pid] + [p for text in lists for child in text.split() for p in family(int(child))]


class MemoryWatch:
    """The peak anonymous memory of some processes while a `with` block runs."""

    def __init__(self, read: Callable[[], int], period: float = 0.05) -> None:
        self.read, self.period, self.peak = read, period, 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def _watch(self) -> None:
        while not self._done.wait(self.period):
            self.peak = max(self.peak, self.read())

    def __enter__(self) -> "MemoryWatch":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self.peak = max(self.peak, self.read())


def observe(pids: Sequence[int], work: Callable[[], int]) -> Sample:
    """Runs `work`, which returns its size, and watches the server that does it."""
    with MemoryWatch(lambda: sum(proc_number(p, "status", "RssAnon") for p in pids) << 10) as watch:
        machine, cpu, start = BusyWatch(), cpu_seconds(pids), time.perf_counter()
        size = work()
        seconds, cpu, busy = time.perf_counter() - start, cpu_seconds(pids) - cpu, machine.read()
    return Sample(seconds, size, cpu, watch.peak, busy)


def run_all(commands: Iterable[Command]) -> list[str]:
    """Runs the commands side by side and returns what each printed. A failure raises."""
    running = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    outputs = [process.communicate()[0] for process in running]
    for process, output in zip(running, outputs, strict=True):
        if process.returncode:
            raise RuntimeError(f"{process.args!r} failed: {output}")
    return outputs


def interleave(rounds: int, *sides: Callable[[], T], patience: float = math.inf) -> list[list[T]]:
    """Samples each side once a round. The order turns, so that no side always runs first.

    No further round begins after `patience` seconds.
    """
    samples: list[list[T]] = [[] for _ in sides]
    deadline = time.monotonic() + patience
    for number in range(rounds):
        for turn in range(len(sides)):
            side = (number + turn) % len(sides)
            samples[side].append(sides[side]())
        if time.monotonic() > deadline:
            break
    return samples


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_time(work: Callable[[], object], count: int = 5) -> float:
    return statistics.median(timed(work) for _ in range(count))
