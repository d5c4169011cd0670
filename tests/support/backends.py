"""Where a test server keeps its blobs and its index."""

import contextlib
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Backend:
    flags: list = field(default_factory=list)
    env: dict = field(default_factory=dict)


LOCAL = Backend()


@contextlib.contextmanager
def fresh():
    """An empty store on the back ends that this run tests."""
    yield LOCAL
