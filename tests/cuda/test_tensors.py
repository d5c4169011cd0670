"""The package with tensors on a CUDA device. It needs one, so CI leaves it out."""

import contextlib
import multiprocessing
import time
import weakref

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import ckptd
from ckptd import arrays
from ckptd.lazy import CopyQueue, Source, lazy_tensors
from ckptd.snapshot import Snapshots
from ckptd.torch import StorageReader, StorageWriter
from support import st
from support.tensors import NUMPY_TYPES, patterned

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.fixture
def client(server):
    with ckptd.Client(server.url) as client:
        yield client


def stored(step):
    """On the CPU, as the safetensors library reads them."""
    model = {dtype: patterned(f"{dtype}{step}", (130, 70), dtype) for dtype in NUMPY_TYPES}
    shapes = {"large": (3000, 1000), "scalar": (), "empty": (0, 4)}
    model |= {name: patterned(f"{name}{step}", shape) for name, shape in shapes.items()}
    return safetensors.torch.load(st.dumps(model))


def with_views(tensors):
    views = {f"{dtype}.T": tensors[dtype].T for dtype in NUMPY_TYPES}
    views |= {f"{dtype}.part": tensors[dtype][3::2, 5:9] for dtype in NUMPY_TYPES}
    views |= {"conjugate": tensors["C64"].conj(), "expanded": tensors["F16"][:1].expand(3, 70)}
    return tensors | views


def on_device(tensors):
    return {name: tensor.cuda() for name, tensor in tensors.items()}


def bits(tensor):
    plain = torch.empty(tensor.numel(), dtype=tensor.dtype)
    plain.view(tensor.shape).copy_(tensor.detach().cpu())
    return tensor.dtype, tensor.shape, plain.view(torch.uint8).numpy().tobytes()


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    assert not [name for name in expected if bits(actual[name]) != bits(expected[name])]


def served(server, reference):
    return safetensors.torch.load(server.get(f"{reference}/weights.safetensors").content)


@contextlib.contextmanager
def late_step(live, step, inside):
    """A side stream writes the step's values, but is busy with other work first. The block runs on
    that stream if `inside`, and otherwise on the default one."""
    values, side = on_device(stored(step)), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(500_000_000)
        for name, value in values.items():
            live[name].copy_(value)
    assert not side.query()
    with torch.cuda.stream(side if inside else None):
        yield
    for tensor in live.values():
        tensor.copy_(torch.zeros(tensor.shape, dtype=tensor.dtype))


def savers(client):
    """Each returns a function that waits for the save."""
    publisher, snapshots = client.publisher("r"), Snapshots()

    def writer(version):
        return StorageWriter(f"r/{version}", client=client)

    def from_snapshot(state, version):
        copies = snapshots.take(state)
        return lambda: client.push(copies, f"r/{version}")

    def blocking(save):
        return lambda state, version: (save(state, version), lambda: None)[1]

    return {
        "push": blocking(lambda state, version: client.push(state, f"r/{version}")),
        "publish": blocking(lambda state, version: publisher.publish(version, state)),
        "save": blocking(lambda state, version: dcp.save(state, storage_writer=writer(version))),
        "async_save": lambda state, v: dcp.async_save(state, storage_writer=writer(v)).result,
        "snapshot": from_snapshot,
    }


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("way", ["push", "publish", "save", "async_save", "snapshot"])
def test_a_save_waits_for_a_stream_that_still_computes(server, client, way, inside):
    live, save = on_device(stored(0)), savers(client)[way]
    for step in (1, 2, 3):
        with late_step(live, step, inside):
            wait = save(with_views(live), f"v{step}")
        wait()
        assert_same(served(server, f"r/v{step}"), with_views(stored(step)))


def test_small_steps_are_published_and_followed(client):
    live, publisher = on_device(stored(0)), client.publisher("r")
    publisher.publish("v0", live)
    versions = client.follow("r/latest", "torch", in_place=True)
    assert_same(on_device(next(versions)[1]), live)
    for step in (1, 2):
        live["large"][::50, step] += 1
        live["BF16"][step, 7] = step
        publisher.publish(f"v{step}", live)
        assert_same(on_device(next(versions)[1]), live)
    assert_same(on_device(client.load("r/latest", "torch")), live)


def test_packed_four_bit_floats_come_back(client):
    packed = torch.tensor(patterned("f4", (6, 8), "U8")).cuda()
    state = {
        "w": packed.view(torch.float4_e2m1fn_x2),
        "turned": packed.view(torch.float4_e2m1fn_x2).T,
    }
    dcp.async_save(state, storage_writer=StorageWriter("r/async", client=client)).result()
    client.push(state, "r/push")
    for version in ("async", "push"):
        found = {k: t.view(torch.uint8) for k, t in client.load(f"r/{version}", "torch").items()}
        assert_same(found, {"w": packed, "turned": packed.T})


def test_the_memory_is_pinned_once_outlives_a_fork_and_is_freed(monkeypatch):
    made, new_pages = [], arrays.new_pages

    def watched(size):
        made.append(weakref.ref(pages := new_pages(size)))
        return pages

    writer, workers = StorageWriter(), []
    writer.close()
    monkeypatch.setattr(arrays, "new_pages", watched)
    for step in range(3):
        staged = writer.stage(on_device(stored(step)) | {"cpu": stored(step)["F32"]})
        assert staged["large"].is_pinned()
        assert_same(staged, stored(step) | {"cpu": stored(step)["F32"]})
        del staged
        # As a data loader starts its workers.
        workers.append(multiprocessing.get_context("fork").Process(target=time.sleep, args=[60]))
        workers[-1].start()
    for worker in workers:
        worker.kill()
        worker.join()
    writer.close()
    assert len(made) == 1 and not made[0]()
    assert torch.ones(2, device="cuda").sum().item() == 2


@pytest.mark.parametrize("inside", [True, False])
def test_a_load_is_not_overtaken_by_earlier_work(client, inside):
    client.push(stored(1), "r/v")
    live = on_device(stored(0))
    live["large"] = live["large"].T.contiguous().T
    with late_step(live, 2, inside):
        dcp.load(live, storage_reader=StorageReader("r/v", client=client))
        torch.cuda.synchronize()
        assert_same(live, stored(1))


@pytest.mark.parametrize("queued", [True, False])
def test_lazy_tensors_are_copied_to_the_device(client, queued):
    model = stored(1)
    client.push(model, "r/v")
    cuts = {dtype: lambda t, dtype=dtype: t[dtype][10:90, 3:40] for dtype in NUMPY_TYPES}
    cuts |= {
        "turned": lambda t: t["large"].T.chunk(2)[1],
        "cast": lambda t: t["large"][5:].bfloat16(),
        "moved": lambda t: t["large"].cuda()[100:200].half(),
        "joined": lambda t: torch.cat([t["F32"].cuda()[:4], t["F32"].cuda()[9:]]),
        "picked": lambda t: t["F16"].cuda().index_select(0, torch.tensor([7, 2]).cuda()),
        "scalar": lambda t: t["scalar"],
    }
    expected = {name: cut(model) for name, cut in cuts.items()}
    targets = on_device({name: torch.zeros(t.shape, dtype=t.dtype) for name, t in expected.items()})
    lazy = dict(lazy_tensors(Source(client, "r/v")))
    torch.cuda.synchronize()
    with CopyQueue(2, 1 << 20) if queued else contextlib.nullcontext():
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            targets["turned"].fill_(5)
            for name, cut in cuts.items():
                targets[name].copy_(cut(lazy))
            doubled = targets["cast"] * 2
        torch.cuda.synchronize()
    assert_same(targets | {"doubled": doubled}, expected | {"doubled": expected["cast"] * 2})


def test_a_sharded_model_trains_on_while_it_is_saved_and_resumes(server, client):
    dist.init_process_group("cpu:gloo,cuda:nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        model = torch.nn.Sequential(torch.nn.Linear(700, 1100), torch.nn.Linear(1100, 5)).cuda()
        fully_shard(model, mesh=init_device_mesh("cuda", (1,)))
        optimizer, seen, saving = torch.optim.AdamW(model.parameters()), [], None

        def local():
            return {name: tensor.to_local().clone() for name, tensor in model.state_dict().items()}

        for step in range(3):
            model(torch.randn(4, 700, device="cuda")).square().mean().backward()
            optimizer.step()
            seen.append(local())
            if saving:
                saving.result()
            writer = StorageWriter(f"r/{step}", client=client)
            saving = dcp.async_save(model.state_dict(), storage_writer=writer)
        saving.result()
        for step, expected in enumerate(seen):
            assert_same(served(server, f"r/{step}"), expected)
        dcp.load(model.state_dict(), storage_reader=StorageReader("r/0", client=client))
        assert_same(local(), seen[0])
    finally:
        dist.destroy_process_group()
