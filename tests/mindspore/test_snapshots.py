"""The callback's copy of the weights, which training changes in place while the save goes on."""

import errno
import gc
import time

import mindspore
import numpy as np
import pytest

import ckptd
from ckptd import spool
from ckptd.mindspore import Checkpoint
from support import pages
from support.server import wait_until
from support.tensors import assert_identical, patterned

FORMS = {"F32": (600, 1000), "BF16": (300, 77), "F16": (5,), "I32": (), "BOOL": (9,), "I8": (2, 3)}


def weights(step):
    return {dtype: patterned(f"{dtype}{step}", shape, dtype) for dtype, shape in FORMS.items()}


class Network(mindspore.nn.Cell):
    def __init__(self):
        super().__init__()
        self.held = mindspore.ParameterTuple(
            mindspore.Parameter(mindspore.Tensor(value), name) for name, value in weights(0).items()
        )

    def reach(self, step):
        """Writes into the parameters' own memory, as an optimizer does."""
        for parameter, value in zip(self.held, weights(step).values(), strict=True):
            parameter.asnumpy().reshape(-1).view("u1")[:] = value.reshape(-1).view("u1")
            assert parameter.get_bytes() == value.tobytes()


@pytest.fixture
def mappings(monkeypatch):
    return pages.watch(monkeypatch)


@pytest.fixture
def checkpoint(server, tmp_path):
    return Checkpoint("r", client=ckptd.Client(server.url, retries=0), spool_dir=tmp_path / "spool")


def save(checkpoint, network, step):
    network.reach(step)
    checkpoint.save(step, network)
    network.reach("later")


def assert_stored(server, steps):
    for step in steps:
        expected = weights(step) | {"step_num": np.array(step)}
        assert_identical(server.weights(f"r/step-{step}"), expected)


def test_one_memory_serves_a_slow_disk_and_an_absent_server(
    server, checkpoint, mappings, monkeypatch
):
    write, network = spool._write, Network()
    monkeypatch.setattr(spool, "_write", lambda *args: time.sleep(0.1) or write(*args))
    server.stop()
    for step in (1, 2, 3):
        save(checkpoint, network, step)
    server.start(server.port)
    checkpoint.wait(60)
    assert len(mappings) == 1 and mappings[0]()
    checkpoint.close(60)
    assert not mappings[0]()
    assert_stored(server, (1, 2, 3))
    with pytest.raises(ValueError, match="closed"):
        checkpoint.save(4, network)


def test_a_save_that_waits_in_memory_is_not_overwritten(
    server, checkpoint, mappings, monkeypatch, caplog
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    network, upload_file, uploads = Network(), ckptd.Client.upload_file, []

    def slow(*args, **options):
        uploads.append(args[2])
        wait_until(lambda: len(checkpoint.pending()) == 2 or len(uploads) > 1)
        return upload_file(*args, **options)

    caplog.set_level("ERROR", "ckptd")  # A kept warning would hold the save, through its error.
    monkeypatch.setattr(spool, "_write", full)
    monkeypatch.setattr(ckptd.Client, "upload_file", slow)
    save(checkpoint, network, 1)
    wait_until(lambda: uploads)
    save(checkpoint, network, 2)
    checkpoint.close(60)
    assert_stored(server, (1, 2))
    wait_until(lambda: gc.collect() >= 0 and not any(pages() for pages in mappings))


def test_the_memory_is_freed_when_training_ends(checkpoint, mappings):
    with checkpoint:
        save(checkpoint, Network(), 1)
    checkpoint.wait(60)
    assert len(mappings) == 1 and not mappings[0]()


def test_int4_stays_int4(server, checkpoint):
    network, packed = mindspore.nn.Cell(), patterned("packed", (3, 5), "I8")
    network.packed = mindspore.Parameter(
        mindspore.Tensor(packed, dtype=mindspore.qint4x2), "packed"
    )
    checkpoint.save(1, network)
    checkpoint.close(60)
    found = ckptd.Client(server.url).load("r/step-1", "mindspore")["packed"]
    assert (found.dtype, found.get_bytes()) == (mindspore.qint4x2, packed.tobytes())
