"""Loading a view into arrays over several connections."""

import random
import threading

import pytest

import ckptd
from ckptd import blocks
from ckptd.transport import Transport
from support import st
from support.server import wait_until
from support.tensors import assert_identical, patterned_model

MIB = 1 << 20
SHAPES = {"a": (9 * MIB + 5,), "b": (3,), "c": (0,), "d": (MIB,), "e": (14 * MIB - 77,)}
MODEL = patterned_model(SHAPES, "U8")


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    monkeypatch.setattr(blocks, "SHORTEST_STRETCH", 1)


def helpers_at_work():
    return [thread for thread in threading.enumerate() if thread.name == "ckptd-load"]


@pytest.fixture
def helpers_first(monkeypatch):
    """The caller's connection waits, so that the others surely get their stretches."""
    receive = blocks.Spread._receive

    def late(*args):
        if threading.current_thread() is threading.main_thread():
            wait_until(lambda: not helpers_at_work())
        receive(*args)

    monkeypatch.setattr(blocks.Spread, "_receive", late)


@pytest.fixture
def ranges(monkeypatch):
    asked, open_ = [], Transport.open

    def watched(self, method, path, params=None, headers=None, body=None):
        asked.extend(value for name, value in (headers or {}).items() if name == "Range")
        return open_(self, method, path, params, headers, body)

    monkeypatch.setattr(Transport, "open", watched)
    return asked


@pytest.mark.parametrize("verify", [True, False])
def test_each_connection_brings_its_own_stretch(server, helpers_first, ranges, verify):
    server.put("r/v", st.dumps(MODEL))
    seen = []
    loaded = ckptd.Client(server.url, verify=verify).load("r/v", progress=lambda *p: seen.append(p))
    assert_identical(loaded, MODEL)
    assert all(array.flags.writeable for array in loaded.values())
    assert len(ranges) == 3 and not any(span.endswith("-") for span in ranges)
    assert seen == sorted(set(seen)) and seen[-1][0] == seen[-1][1]


@pytest.mark.parametrize("verify", [True, False])
def test_tensors_and_views_may_end_anywhere_in_a_block(server, helpers_first, verify):
    rng, client = random.Random(1), ckptd.Client(server.url, verify=verify, jobs=8)
    for number, excess in enumerate([0, 1, -1, 0, MIB // 2]):
        sizes = [rng.choice([0, 1, 1000, MIB - 1, MIB, MIB + 1]) for _ in range(4)]
        shapes = {f"t{at}": (size,) for at, size in enumerate([*sizes, 3 * MIB])}
        client.push(patterned_model(shapes, "U8"), f"r/probe{number}")
        size = int(server.head(f"r/probe{number}/weights.safetensors").headers["Content-Length"])
        shapes["t4"] = (3 * MIB + (excess - size) % MIB,)
        model = patterned_model(shapes, "U8", number)
        client.push(model, f"r/{number}")
        assert len(server.get(f"r/{number}/weights.safetensors").content) % MIB == excess % MIB
        assert_identical(client.load(f"r/{number}"), model)


@pytest.mark.parametrize("offset", [MIB + MIB // 2, 5 * MIB])
def test_a_further_connection_that_breaks_is_continued(server, relay, helpers_first, offset):
    server.put("r/v", st.dumps(MODEL))
    relay.faults["down"] = [(offset, "cut"), (offset, "cut")]
    assert_identical(ckptd.Client(relay.url).load("r/v"), MODEL)
    assert not relay.faults["down"]


@pytest.mark.parametrize("block", [1, 7, 8, 24])
def test_a_changed_byte_is_noticed_on_every_connection(server, helpers_first, monkeypatch, block):
    server.put("r/v", st.dumps(MODEL))
    try_once = blocks.Connection.try_once

    def changing(self, number, rooms):
        checksum = try_once(self, number, rooms)
        if number == block:
            rooms[-1][-1] ^= 1
        return checksum

    monkeypatch.setattr(blocks.Connection, "try_once", changing)
    with pytest.raises(ckptd.VerificationError):
        ckptd.Client(server.url).load("r/v")


def test_a_proxy_that_ignores_ranges_leaves_one_connection(server, helpers_first, monkeypatch):
    server.put("r/v", st.dumps(MODEL))
    open_ = Transport.open

    def without_range(self, method, path, params=None, headers=None, body=None):
        headers = {name: value for name, value in (headers or {}).items() if name != "Range"}
        return open_(self, method, path, params, headers, body)

    monkeypatch.setattr(Transport, "open", without_range)
    assert_identical(ckptd.Client(server.url).load("r/v"), MODEL)


def test_a_load_does_not_wait_for_connections_that_get_no_turn(server, monkeypatch):
    server.put("r/v", st.dumps(MODEL))
    open_, turn = Transport.open, threading.Event()

    def in_line(*args):
        if threading.current_thread() is not threading.main_thread():
            turn.wait(60)
        return open_(*args)

    monkeypatch.setattr(Transport, "open", in_line)
    loaded = ckptd.Client(server.url).load("r/v")
    assert len(helpers_at_work()) == 3
    assert_identical(loaded, MODEL)
    for array in loaded.values():
        array[:] = 0
    turn.set()
    wait_until(lambda: not helpers_at_work())
    assert not any(array.any() for array in loaded.values())


def test_one_place_at_the_server_is_enough(launch):
    server = launch("--max-downloads", "1")
    server.put("r/v", st.dumps(MODEL))
    assert_identical(ckptd.Client(server.url).load("r/v"), MODEL)
    wait_until(lambda: not helpers_at_work())


def test_an_unknown_framework_is_refused_before_the_download(server, relay):
    server.put("r/v", st.dumps(MODEL))
    with pytest.raises(ValueError, match="numpy, torch, mindspore"):
        ckptd.Client(relay.url).load("r/v", "jax")
    assert not relay.carried["down"]
