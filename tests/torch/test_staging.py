"""The copy that dcp.async_save makes through StorageWriter, while training changes the weights."""

import collections
import gc
import io
import threading
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

import ckptd
from ckptd.snapshot import Snapshots
from ckptd.torch import StorageReader, StorageWriter
from support import pages, programs
from support.server import wait_until
from support.tensors import NUMPY_TYPES, assert_identical, patterned, patterned_model

RANKS = Path(__file__).with_name("storage_ranks.py")
SHAPES = {"a": (600, 1000), "b": (7,), "scalar": (), "empty": (0, 3)}
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


class Weights(dict):
    """Tensors that each step changes in place."""

    def reach(self, step):
        for name, value in patterned_model(SHAPES, step=step).items():
            self.setdefault(name, torch.empty(value.shape)).copy_(torch.as_tensor(value))
        return dict(self)


class Slow(ckptd.Client):
    def __init__(self, url):
        super().__init__(url)
        self.go = threading.Event()

    def upload_file(self, *args, **options):
        assert self.go.wait(60)
        return super().upload_file(*args, **options)


@pytest.fixture
def mappings(monkeypatch):
    StorageWriter().close()
    made = pages.watch(monkeypatch)
    gc.disable()  # As many trainers do.
    yield made
    gc.enable()


def save(state, step, client):
    return dcp.async_save(state, storage_writer=StorageWriter(f"r/{step}", client=client))


def assert_stored(server, steps):
    for step in steps:
        assert_identical(server.weights(f"r/{step}"), patterned_model(SHAPES, step=step))


def test_saves_share_one_memory_until_a_writer_is_closed(server, mappings):
    weights, client = Weights(), ckptd.Client(server.url)
    for step in range(4):
        saving = save(weights.reach(step), step, client)
        weights.reach("later")
        saving.result()
        wait_until(lambda: not any("AsyncCheckpoint" in t.name for t in threading.enumerate()))
    assert_stored(server, range(4))
    assert len(mappings) == 1 and mappings[0]()
    StorageWriter().close()
    assert not mappings[0]()


def test_a_slow_save_keeps_its_values_while_later_ones_pass_it(server, mappings):
    weights, slow, client = Weights(), Slow(server.url), ckptd.Client(server.url)
    waiting = save(weights.reach(0), 0, slow)
    for step in (1, 2):
        save(weights.reach(step), step, client).result()
    StorageWriter().close()
    slow.go.set()
    waiting.result()
    assert_stored(server, range(3))
    wait_until(lambda: not any(pages() for pages in mappings))


def test_retries_send_the_values_of_their_own_step(server):
    weights, client = Weights(), ckptd.Client(server.url, retries=30)
    server.stop()
    first = save(weights.reach(0), 0, client)
    second = StorageWriter().stage(weights.reach(1))
    weights.reach("later")
    server.start(server.port)
    first.result()
    dcp.save(second, storage_writer=StorageWriter("r/1", client=client))
    assert_stored(server, range(2))


class Schedule:
    def __init__(self, rates):
        self.rates = rates


def test_nothing_in_the_copy_changes_with_the_state(server):
    def state(step):
        def tensor(name, *shape):
            return torch.tensor(patterned(f"{name}{step}", shape))

        tied, wide = tensor("tied", 5, 3), torch.complex(tensor("re", 4), tensor("im", 4))
        marked = tensor("marked", 3)
        marked.note = "kept"
        model = collections.OrderedDict(
            one=tied, other=tied.detach(), turned=tied.T, row=tied[1], column=tied[:, 1]
        )
        model |= {"wide": wide, "conjugate": wide.conj(), "negative": wide.conj().imag}
        model |= {"bits": tied.view(torch.int32), "marked": marked}
        model["parameter"] = torch.nn.Parameter(tensor("parameter", 2, 2))
        return {
            "model": model,
            "list": [tensor("list", 2), {"inner": tensor("inner", 2)}],
            "pickled": (tensor("pair", 2), Schedule(tensor("rates", 3)), io.BytesIO(b"%d" % step)),
            "numbers": [step, step + 1],
        }

    live, slow = state(1), Slow(server.url)
    saving = save(live, 1, slow)
    pair, schedule, stream = live["pickled"]
    with torch.no_grad():
        for tensor in [*live["model"].values(), live["list"][0], live["list"][1]["inner"]]:
            tensor.zero_()
    pair.zero_(), schedule.rates.zero_(), stream.write(b"x"), live["numbers"].clear()
    slow.go.set()
    saving.result()

    expected, loaded = state(1), state(2)
    loaded["model"] = {
        name: torch.zeros(t.shape, dtype=t.dtype) for name, t in live["model"].items()
    }
    dcp.load(loaded, storage_reader=StorageReader("r/1", client=slow))
    pair, schedule, stream = loaded.pop("pickled")
    assert pair.equal(expected["pickled"][0]) and stream.getvalue() == b"1"
    assert schedule.rates.equal(expected.pop("pickled")[1].rates)
    torch.testing.assert_close(loaded, expected, rtol=0, atol=0)


def test_a_conjugate_keeps_its_sign_wherever_it_stands():
    marked = torch.tensor([1 + 2j]).conj()
    marked.note = True
    copy = StorageWriter("r/v").stage({"marked": marked, "pair": (marked.imag, marked.conj())})
    assert [one.item() for one in (copy["marked"], *copy["pair"])] == [1 - 2j, -2, 1 + 2j]


def test_a_device_that_only_poses_as_cuda_is_not_pinned_for(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    assert StorageWriter("r/v").stage({"w": torch.arange(3)})["w"].tolist() == [0, 1, 2]


def test_tied_weights_are_copied_once():
    weight = torch.arange(6.0)
    staged = StorageWriter().stage({"embedding": weight, "head": weight.detach()})
    assert staged["embedding"].data_ptr() == staged["head"].data_ptr() != weight.data_ptr()


def test_a_snapshot_holds_tensors_of_every_type(server):
    expected = {dtype: patterned(dtype, (3, 4), dtype) for dtype in NUMPY_TYPES}
    client = ckptd.Client(server.url)
    client.push(expected | patterned_model(SHAPES), "r/source")
    live = client.load("r/source", "torch")
    live |= {f"{dtype}.T": live[dtype].T for dtype in NUMPY_TYPES}
    expected |= {f"{dtype}.T": array.T for dtype, array in expected.items()}
    copies, staged = Snapshots().take(live), StorageWriter().stage(live)
    for name in [*NUMPY_TYPES, "a"]:
        live[name].view(torch.uint8).zero_()
    for name, tensors in {"copies": copies, "staged": staged}.items():
        client.push(tensors, f"r/{name}")
        assert_identical(server.weights(f"r/{name}"), expected | patterned_model(SHAPES))


def test_sharded_ranks_save_from_a_thread_and_from_a_process(server, tmp_path):
    programs.run_gloo_ranks(server, tmp_path, 2, RANKS, "save_while_training")
    for step in range(4):
        expected = patterned_model({"rows": (5, 3), "shards": (4, 3)}, step=step)
        assert_identical(server.weights(f"r/{step}"), expected)
