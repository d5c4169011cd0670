"""Where a test server keeps its blobs and its index.

With CKPTD_TEST_REMOTE=1, each test process starts an object store and PostgreSQL of its own, and
every server that does not ask for LOCAL uses them.
"""

import atexit
import contextlib
import functools
import os
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Backend:
    flags: list = field(default_factory=list)
    env: dict = field(default_factory=dict)


LOCAL = Backend()


@functools.cache
def shared_services():
    from support.services import Services

    services = Services()
    atexit.register(services.close)
    return services


@contextlib.contextmanager
def fresh():
    """An empty store on the back ends that this run tests."""
    if os.environ.get("CKPTD_TEST_REMOTE"):
        store = shared_services().new_store()
        yield store.backend()
        store.remove()
    else:
        yield LOCAL
