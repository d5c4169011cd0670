"""Fixtures that start servers, and check after each test that they exit cleanly."""

import contextlib
import itertools

import pytest

pytest.register_assert_rewrite("support")

from support import backends  # noqa: E402
from support.server import Server  # noqa: E402


@contextlib.contextmanager
def _launcher(folder):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def launch(*flags, home=None, env=None, backend=None):
            """A test that looks inside the data folder passes backend=backends.LOCAL."""
            backend = backend or stack.enter_context(backends.fresh())
            home = home or folder / f"server-{next(numbers)}"
            server = Server(home, *flags, env=env, backend=backend)
            stack.callback(server.stop)
            return server

        yield launch


@pytest.fixture
def launch(tmp_path):
    """Starts a server with the given flags on an empty store."""
    with _launcher(tmp_path) as start:
        yield start


@pytest.fixture
def server(launch):
    return launch()


@pytest.fixture
def local_server(launch):
    """A server on a data folder and SQLite, whichever back ends the run tests."""
    return launch(backend=backends.LOCAL)


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """One server for a whole file of tests that keep to their own runs."""
    with _launcher(tmp_path_factory.mktemp("shared")) as start:
        yield start()
