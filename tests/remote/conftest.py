import contextlib

import pytest

from support import backends
from support.mocks import Mock
from support.proxies import PostgresProxy, S3Proxy


@pytest.fixture(scope="session")
def services():
    return backends.shared_services()


@pytest.fixture
def store(services):
    return services.new_store()


@pytest.fixture
def replicas(launch, store):
    return [launch(backend=store.backend()) for _ in range(2)]


@pytest.fixture
def s3_proxy(services):
    with contextlib.closing(S3Proxy(services.objects.port)) as proxy:
        yield proxy


@pytest.fixture
def postgres_proxy(services):
    with contextlib.closing(PostgresProxy(services.postgres.port)) as proxy:
        yield proxy


@pytest.fixture
def mock():
    """Starts a `Mock` with the given answer."""
    with contextlib.ExitStack() as stack:
        yield lambda answer: stack.enter_context(contextlib.closing(Mock(answer)))
