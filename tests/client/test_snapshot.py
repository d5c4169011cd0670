"""Snapshots keep their values for as long as anything reads them, in memory that is used again."""

import gc
import sys
import threading
from unittest import mock

import numpy as np
import pytest

from ckptd import snapshot
from ckptd.arrays import from_raw
from ckptd.errors import SaveError
from ckptd.payload import tensors_payload
from ckptd.snapshot import Snapshots
from support import pages, programs
from support.tensors import NUMPY_TYPES, assert_identical, patterned, patterned_model

SHAPES = {"a": (301, 1000), "b": (7,), "scalar": (), "empty": (0, 3)}


def model(step):
    return patterned_model(SHAPES, step=step)


def values(copies):
    return {name: from_raw(raw, "numpy") for name, raw in copies.items()}


@pytest.fixture
def mappings(monkeypatch):
    """Weak references to all memory that snapshots have taken."""
    return pages.watch(monkeypatch)


def test_every_type_and_order_is_copied_in_pieces_on_threads(monkeypatch):
    monkeypatch.setattr(snapshot, "_PIECE_SIZE", 1000)
    monkeypatch.setattr(snapshot, "_BATCH_SIZE", 50_000)
    live = {dtype: patterned(dtype, (37, 101), dtype) for dtype in NUMPY_TYPES} | model(1)
    live["turned"] = patterned("turned", (50, 300)).T
    expected = {name: np.array(value, order="C") for name, value in live.items()}
    live["swapped"], expected["swapped"] = expected["a"].astype(">f4"), expected["a"]
    copies = Snapshots().take(live | {"number": 3})
    for value in live.values():
        value[...] = 0
    assert_identical(values(copies), expected | {"number": np.array(3)})


def test_one_memory_serves_every_save_until_it_is_closed(mappings):
    snapshots = Snapshots()
    for step in range(4):
        assert_identical(values(snapshots.take(model(step))), model(step))
    assert len(mappings) == 1
    larger = patterned_model({"a": (400, 1000)})
    assert_identical(values(snapshots.take(larger)), larger)
    assert [bool(pages()) for pages in mappings] == [False, True]
    snapshots.close()
    assert not any(pages() for pages in mappings)


@pytest.mark.parametrize(
    "hold",
    [
        lambda copies: copies["a"].data[5:],
        lambda copies: values(copies)["a"][3].view("u1")[8:],
        lambda copies: list(tensors_payload(copies).blocks())[1],
    ],
)
def test_any_part_that_is_still_held_keeps_its_values(mappings, hold):
    snapshots = Snapshots()
    held = hold(snapshots.take(model(0)))
    before = bytes(held)
    for step in (1, 2, 3):
        gc.collect()
        assert_identical(values(snapshots.take(model(step))), model(step))
    snapshots.close()
    assert bytes(held) == before and before in model(0)["a"].tobytes()
    assert [bool(pages()) for pages in mappings] == [True, False]
    del held
    assert not mappings[0]()


def test_a_snapshot_that_only_garbage_holds_is_taken_back(mappings):
    snapshots = Snapshots()
    gc.disable()
    try:
        for step in range(3):
            cycle = [snapshots.take(model(step))]
            cycle.append(cycle)
            gc.collect(step)  # Ages it.
            del cycle
        snapshots.close()
    finally:
        gc.enable()
    assert len(mappings) == 1 and not mappings[0]()


def test_threads_that_share_it_each_get_their_own_values():
    snapshots, wrong = Snapshots(), []

    def work(name):
        for step in range(20):
            live = model(f"{name}{step}")
            if bytes(snapshots.take(live)["a"].data) != live["a"].tobytes():
                wrong.append((name, step))

    threads = [threading.Thread(target=work, args=[name]) for name in "xyz"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_a_refused_tensor_is_named_and_costs_no_memory(mappings):
    snapshots = Snapshots()
    with pytest.raises(TypeError, match="'text'"):
        snapshots.take(model(0) | {"text": np.array(["a"])})
    assert_identical(values(snapshots.take(model(1))), model(1))
    assert len(mappings) == 1


PINNED = """
import os, sys, types, numpy
from unittest import mock
from ckptd.snapshot import Snapshots

def save(step):
    copy = snapshots.take({"w": numpy.full(1 << 20, step, "i4")})["w"].data
    assert set(numpy.frombuffer(copy, "i4").tolist()) == {step}

cuda, snapshots = mock.MagicMock(), Snapshots()
sys.modules["torch"], unpin = types.SimpleNamespace(cuda=cuda), cuda.cudart().cudaHostUnregister
save(1)
snapshots._memory.pin("device")
if not (child := os.fork()):
    save(2)
    os._exit(unpin.call_count)
assert os.waitpid(child, 0)[1] == 0
save(3)
snapshots.close()
print(unpin.call_count)
"""


def test_a_forked_process_leaves_pinned_memory_to_its_parent(server, tmp_path):
    assert programs.run(server, tmp_path, "-W", "ignore", "-c", PINNED) == "1\n"


def test_memory_that_cuda_will_not_pin_is_an_error_that_says_so(monkeypatch):
    snapshots, cuda = Snapshots(), mock.MagicMock()
    snapshots.take(model(0))
    cuda.check_error.side_effect = RuntimeError("out of memory")
    monkeypatch.setitem(sys.modules, "torch", mock.Mock(cuda=cuda))
    with pytest.raises(SaveError, match=r"cannot pin \d+ bytes.*out of memory"):
        snapshots._memory.pin("device")


AT_EXIT = """
import atexit, numpy, ckptd
from ckptd.snapshot import Snapshots

def last_save():
    second = snapshots.take({"w": numpy.full(10 << 20, 2, "i4")})
    ckptd.Client().upload_file({"first": first["w"], "second": second["w"]}, "r/v", "m.safetensors")
    ckptd.Client().commit("r/v")
    print({name: set(numpy.unique(a).tolist()) for name, a in ckptd.Client().load("r/v").items()})

atexit.register(last_save)
snapshots = Snapshots()
first = snapshots.take({"w": numpy.full(10 << 20, 1, "i4")})
"""


def test_a_snapshot_at_exit_leaves_the_one_before_alone(server, tmp_path):
    assert programs.run(server, tmp_path, "-c", AT_EXIT) == "{'first': {1}, 'second': {2}}\n"
