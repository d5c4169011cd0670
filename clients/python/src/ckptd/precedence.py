"""Keeps a process's commits in the order in which its program made them.

A hook's save is committed in the background, and cannot be if the run gets a newer commit first.
A commit that the program makes itself, such as a push after training, therefore waits for it.
"""

import os
from collections.abc import Callable

from ckptd import names

# Each function returns once its saves are out of the way. A forked process inherits no uploads.
_waits: dict[Callable[[], None], tuple[int, str]] = {}


def _key(run: str) -> tuple[int, str]:
    return os.getpid(), names.run_segment(run)


def register(run: str, wait: Callable[[], None]) -> None:
    _waits[wait] = _key(run)


def unregister(wait: Callable[[], None]) -> None:
    _waits.pop(wait, None)


def wait_for_saves(run: str) -> None:
    for wait, key in _waits.copy().items():
        if key == _key(run):
            wait()
