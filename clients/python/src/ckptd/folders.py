"""Local folders as the files of a version, and moving several files side by side."""

import contextlib
import hashlib
import os
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ckptd.errors import Error
from ckptd.payload import FilePayload
from ckptd.upload import Progress

T = TypeVar("T")
R = TypeVar("R")

OWN_PREFIX = ".ckptd-"
"""Begins the names of what downloads keep for themselves, which is never part of a model."""


def is_own(path: str) -> bool:
    return Path(path).name.startswith(OWN_PREFIX)


def _raise(error: OSError) -> None:
    raise error


def scan(source: Path) -> dict[str, FilePayload]:
    """Follows symbolic links, as Hugging Face caches need. A `.git` folder is left out."""
    if source.is_file():
        return {source.name: FilePayload(source)}
    files = {}
    for folder, children, leaves in os.walk(source, onerror=_raise, followlinks=True):
        here = Path(folder)
        above = here.relative_to(source).parents
        if any(here.samefile(source / parent) for parent in above):
            raise Error(f"{here} links to a folder that holds it")
        children[:] = sorted(child for child in children if child != ".git")
        for path in sorted(here / leaf for leaf in leaves if not is_own(leaf)):
            if not path.is_file():
                raise Error(f"{path} is a broken link or no regular file")
            files[path.relative_to(source).as_posix()] = FilePayload(path)
    if not files:
        raise Error(f"{source} holds no files")
    return files


def attempt_for(source: Path, files: Mapping[str, FilePayload]) -> str:
    """The same while the files are unchanged, so that a second push continues the first."""
    stamps = [(path, file.stamp, file.changed_at) for path, file in files.items()]
    identity = repr((socket.gethostname(), source.resolve(), stamps))
    return "push-" + hashlib.sha256(identity.encode()).hexdigest()[:24]


def inside(folder: Path, path: str) -> Path:
    if Path(path).is_absolute() or ".." in Path(path).parts:
        raise Error(f"the server named a file outside the folder: {path!r}")
    return folder / path


class Tally:
    """Adds up the progress of several transfers."""

    def __init__(self, total: int, progress: Progress | None) -> None:
        self._total, self._progress = total, progress
        self._done, self._lock = 0, threading.Lock()

    def part(self) -> Progress:
        last = 0

        def advance(done: int, _total: int) -> None:
            nonlocal last
            with self._lock:
                self._done, last = self._done + done - last, done
                if self._progress:
                    self._progress(self._done, self._total)

        return advance


def side_by_side(action: Callable[[T], R], items: Iterable[T], jobs: int) -> list[R]:
    """The results, in order. After a failure, what has not begun is left undone."""
    pool, items = ThreadPoolExecutor(jobs), list(items)
    begun: list[Future[R]] = []
    try:
        # A pool takes no work once Python has begun to exit, which is when a job's last save goes.
        with contextlib.suppress(RuntimeError):
            for item in items:
                begun.append(pool.submit(action, item))
        return [future.result() for future in begun] + list(map(action, items[len(begun) :]))
    finally:
        pool.shutdown(cancel_futures=True)
