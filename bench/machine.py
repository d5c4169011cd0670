"""The whole machine: how busy it is, and the state of its memory before a sample."""

import mmap
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# A virtual machine may hand its free pages to the host, in passes that are two seconds apart. The
# first touch of such a page then costs more than filling it, and which sample pays is chance.
HAND_BACK_SECONDS = 2


@dataclass
class Busy:
    """Shares of the time, from 0 to 1."""

    cores: float
    disk: float  # The busiest one.


def _core_ticks() -> tuple[int, int]:
    """Those spent idle or waiting for a disk, and all."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[3] + ticks[4], sum(ticks)


def _disk_seconds() -> dict[str, float]:
    lines = (line.split() for line in Path("/proc/diskstats").read_text().splitlines())
    return {words[2]: int(words[12]) / 1000 for words in lines}


class BusyWatch:
    """Counts from when it is made."""

    def __init__(self) -> None:
        self._start, self._ticks, self._disks = time.perf_counter(), _core_ticks(), _disk_seconds()

    def read(self) -> Busy:
        idle, total = (now - then for now, then in zip(_core_ticks(), self._ticks, strict=True))
        disks = [now - self._disks.get(name, now) for name, now in _disk_seconds().items()]
        seconds = time.perf_counter() - self._start
        return Busy(1 - idle / total if total else 0, min(1, max(disks, default=0) / seconds))


def evict(folder: Path) -> None:
    """Drops a folder's files from the page cache. Pages that a process has mapped would stay."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cache(*sources: Path) -> None:
    """Reads files, or folders of them, into the page cache."""
    for source in sources:
        for path in source.rglob("*") if source.is_dir() else [source]:
            if path.is_file():
                with path.open("rb") as file, Path(os.devnull).open("wb") as sink:
                    while os.sendfile(sink.fileno(), file.fileno(), None, 1 << 30):
                        pass


def prime_memory(size: int, meanwhile: Callable[[], None] = lambda: None) -> None:
    """Makes the next `size` bytes that anyone takes as cheap to touch as on a real machine."""
    passed = time.monotonic() + HAND_BACK_SECONDS * 1.1
    with mmap.mmap(-1, size * 3 // 2, flags=mmap.MAP_PRIVATE) as memory:
        with suppress(OSError):  # A kernel may have no huge pages.
            memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1
        meanwhile()
        time.sleep(max(0, passed - time.monotonic()))  # So that no pass is due when these go.


def idle_memory() -> None:
    """The opposite: waits until the host has what was freed lately."""
    time.sleep(HAND_BACK_SECONDS * 4)
