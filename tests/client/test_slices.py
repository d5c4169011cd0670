from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ckptd
from support.tensors import patterned_model

MODEL = patterned_model({"a": (1024, 1024), "b": (300, 7), "one": ()})
PARTS = [("a", ":,:256", np.s_[:, :256]), ("b", "5:5", np.s_[5:5]), ("a", None, ...)]
ODD_PARTS = [("one", None, ...), *PARTS, ("b", "-3", -3)]


def read(client, parts):
    rooms = [np.zeros_like(MODEL[name][index]) for name, _, index in parts]
    client.slices("r/v", [(*part[:2], room) for part, room in zip(parts, rooms, strict=True)])
    for (name, _, index), room in zip(parts, rooms, strict=True):
        assert room.tobytes() == MODEL[name][index].tobytes()


@pytest.mark.parametrize("verify", [True, False])
def test_threads_fill_their_buffers(server, verify):
    with ckptd.Client(server.url, verify=verify) as client, ThreadPoolExecutor(3) as pool:
        client.push(MODEL, "r/v")
        list(pool.map(lambda parts: read(client, parts), [PARTS, ODD_PARTS, PARTS[1:2], []] * 2))


def test_a_lost_connection_is_continued_from_its_block(client, relay):
    client.push(MODEL, "r/v")
    relay.faults["down"] += [(3_300_000, "cut"), (1_200_000, "cut")]
    read(ckptd.Client(relay.url), ODD_PARTS)
    assert not relay.faults["down"] and relay.carried["down"] < 6 << 20


def test_a_changed_byte_is_noticed(client, relay):
    client.push(MODEL, "r/v")
    relay.faults["down"].append((2_000_000, "flip"))
    with pytest.raises(ckptd.VerificationError):
        read(ckptd.Client(relay.url), PARTS)


def test_buffers_that_do_not_fit_are_refused_by_name(client):
    client.push(MODEL, "r/v")
    with pytest.raises(ckptd.ServerError, match='tensor "b"'):
        client.slices("r/v", [("b", "0", bytearray(32)), ("a", "0,:8", bytearray(28))])
    with pytest.raises(ValueError, match="'b' must be writable"):
        client.slices("r/v", [("b", "0", bytes(28))])
