"""Taking turns at a file with other processes, such as the ranks that share a folder."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def _is_at(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def locked(path: Path) -> Iterator[tuple[BinaryIO, bool]]:
    """The file, created if need be and open for appending, and whether it is locked: some file
    systems have no locks. The holder may rename or remove it."""
    while True:
        with path.open("a+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                alone = True
            except OSError:
                alone = False
            if not alone or _is_at(file, path):
                yield file, alone
                return
