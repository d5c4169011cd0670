import contextlib

import pytest

import ckptd
from support.relay import Relay


@pytest.fixture
def client(server):
    with ckptd.Client(server.url) as client:
        yield client


@pytest.fixture
def relay(server):
    with contextlib.closing(Relay(server.port)) as relay:
        yield relay
