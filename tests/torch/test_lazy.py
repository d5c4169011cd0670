"""Lazy tensors and the queue of their copies, judged by the same operations on ordinary tensors."""

import contextlib
import copy
import math
import pickle
import random

import pytest
import torch

import ckptd
from ckptd.lazy import CopyQueue, LazyTensor, Source, lazy_tensors
from support.relay import Relay

SHAPES = {
    "cube": (6, 8, 40),
    "matrix": (48, 64),
    "odd": (3, 1, 5, 7),
    "row": (90,),
    "scalar": (),
    "empty": (0, 4),
    "large": (512, 256),
}


def numbered(name):
    """No two elements of the model are equal."""
    start = 200_000 * list(SHAPES).index(name)
    return torch.arange(start, start + math.prod(SHAPES[name])).float().reshape(SHAPES[name])


MODEL = {name: numbered(name) for name in SHAPES}
MODEL["bytes"] = torch.arange(120, dtype=torch.uint8).reshape(10, 12).view(torch.float8_e4m3fn)
MODEL["half"] = torch.arange(384, dtype=torch.int16).reshape(4, 96).add(16000).view(torch.bfloat16)


@pytest.fixture(scope="module")
def client(shared_server):
    with ckptd.Client(shared_server.url) as client:
        client.push(MODEL, "lazy/v1")
        yield client


@pytest.fixture
def source(client):
    return Source(client, "lazy/latest")


@pytest.fixture
def lazy(source):
    return dict(lazy_tensors(source))


def bits(tensor):
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
    flat.view(tensor.shape).copy_(tensor)
    return tensor.dtype, tuple(tensor.shape), flat.view(torch.uint8).numpy().tobytes()


def random_shape(rng, count):
    shape = []
    while count > 1 and len(shape) < 3:
        shape.append(rng.choice([size for size in range(1, 100) if count % size == 0]))
        count //= shape[-1]
    return rng.sample([*shape, count], len(shape) + 1)


def random_step(rng, tensor):
    """An operation that suits the tensor, as source text."""
    steps = ["t.contiguous()", "t.clone()", "t.detach()", "t.data", "t.squeeze()", "t[None]"]
    steps += [f"t.reshape({random_shape(rng, tensor.numel())})"] * 3
    steps += ["t.flatten()", "t.expand(2, *t.shape)", "t.to(torch.float64)", "t.to(torch.float32)"]
    steps += ["t.view(torch.uint8)", "t.float().view(torch.int32)", "t.float() * 2", "t.cpu()"]
    if tensor.dim():
        axis, other = rng.randrange(tensor.dim()), rng.randrange(tensor.dim())
        size, lead = tensor.shape[axis], ":, " * axis
        start = rng.randrange(size // 2 + 1)
        stop = rng.randint((size + 1) // 2, size)
        picks = [rng.randrange(size) for _ in range(rng.randint(1, 6))] if size else []
        steps += [f"t.narrow({axis}, {start}, {stop - start})", f"t.transpose({axis}, {other})"] * 3
        steps += [
            f"t[{lead}{start}:{stop}:{rng.randint(1, 3)}]",
            f"t.select({axis}, {start})",
            f"t.chunk(3, {axis})[-1]",
            f"t.split([{start}, {size - start}], {axis})[1]",
            f"t.unbind({axis})[-1]",
            f"t.permute({rng.sample(range(tensor.dim()), tensor.dim())})",
            f"t.index_select({axis}, torch.tensor({picks}))",
            f"t[{lead}{[pick - size * rng.randrange(2) for pick in picks]}]",
            f"t[{lead}torch.arange({size}) % 3 > 0]",
            f"torch.cat([t[{lead}{start}:], t[{lead}:{stop}]], {axis})",
            f"t.unfold({axis}, 2, {rng.randint(1, 3)})",
            f"t.diagonal(0, {axis}, {other})",
            f"t.flip({axis})",
            f"t.detach().transpose_({axis}, {other})",
        ]
    return rng.choice(steps)


def random_chain(rng):
    """A tensor's name, the steps, and what PyTorch makes of them."""
    name = rng.choice([name for name in MODEL if name != "large"])
    tensor, steps = MODEL[name], []
    for _ in range(rng.randint(1, 7)):
        step = random_step(rng, tensor)
        with contextlib.suppress(RuntimeError, IndexError):
            tensor = eval(step, {"t": tensor, "torch": torch})
            steps.append(step)
    return name, steps, tensor


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("queued", [False, True])
def test_random_chains_of_operations_give_what_pytorch_gives(source, mode, queued):
    rng, results = random.Random(f"{mode.__name__} {queued}"), []
    chains = [(*random_chain(rng), dict(lazy_tensors(source))) for _ in range(300)]
    with mode(), CopyQueue(3, batch_bytes=2000) if queued else contextlib.nullcontext():
        for name, steps, _, tensors in chains:
            tensor = tensors[name]
            for step in steps:
                tensor = eval(step, {"t": tensor, "torch": torch})
            results.append(torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor))
    for (name, steps, expected, _), result in zip(chains, results, strict=True):
        assert bits(result) == bits(expected), (name, steps)


@pytest.mark.parametrize(
    "cut",
    [
        "t.narrow(0, 128, 64)",
        "t[:, 64:128]",
        "t.t().contiguous()[:32]",
        "t.to(torch.float64).narrow(1, 0, 16)",
        "t.view(8, 2, 32, 256)[:, 1].reshape(256, 256)[64:192]",
        "t.view(8, 64, 256)[torch.tensor([6, 1, 2])].transpose(1, 2)[:, :128]",
        "t.index_select(0, torch.tensor([500, 3, 77]))",
        "t[::2]",
        "torch.cat(t.chunk(4)[::-1]).chunk(2)[0]",
        "t.view(torch.int32).flatten()[512:1024]",
    ],
)
def test_only_the_elements_that_are_used_are_fetched(source, lazy, cut):
    tensor, expected = (eval(cut, {"t": t["large"], "torch": torch}) for t in (lazy, MODEL))
    assert isinstance(tensor, LazyTensor) and source.requests == 0
    assert bits(tensor) == bits(expected)
    assert (source.requests, source.fetched["large"]) == (1, expected.numel() * 4)


def test_shapes_and_copies_into_meta_tensors_fetch_nothing(source, lazy):
    with CopyQueue(2):
        torch.empty(48, 64, device="meta").copy_(lazy["matrix"])
        assert lazy["matrix"].to("meta").is_meta
        assert torch.zeros_like(lazy["row"]).tolist() == [0] * 90
    assert source.requests == 0


@pytest.mark.parametrize(
    "write",
    ["t.zero_()", "t[2:].mul_(2)", "t.t()[0] = 1", "torch.ones(48, 64, out=t)", "t.data = t + 1"],
)
def test_a_write_into_a_stored_tensor_raises(lazy, write):
    with pytest.raises(RuntimeError, match="'matrix'"):
        exec(write, {"t": lazy["matrix"], "torch": torch})


def test_a_write_into_a_copy_reaches_its_views_and_nothing_else(lazy):
    def work(tensor):
        own = tensor.t().double()
        row, earlier, early_target = own[3], own.clone(), torch.empty(64, 48)
        early_target.copy_(own)
        own[2:5] += 1
        own[10].copy_(tensor[:, 0])
        own.view(torch.int64)[0, 0] = 7
        return own, row, earlier, early_target, own[10] * 1, tensor

    with CopyQueue(2):
        results = work(lazy["matrix"])
    assert [*map(bits, results)] == [*map(bits, work(MODEL["matrix"]))]


@pytest.mark.parametrize(
    "use",
    [
        "t.tolist()",
        "t.numpy().tolist()",
        "t[1, 2].item()",
        "t.sum(0).tolist()",
        "f'{t[1, 2]:.1f}'",
        "t.as_strided((3, 5), (2, 7)).tolist()",
        "pickle.loads(pickle.dumps(t)).tolist()",
        "copy.deepcopy(t).tolist()",
        "torch.from_dlpack(t).tolist()",
        "list(t.untyped_storage()[:40])",
        "t.reshape(-1).tolist()",
        "torch.stack([t, t]).tolist()",
        "torch.tensor([t[0, 1], t[2, 2]]).tolist()",
    ],
)
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_every_way_of_reading_sees_the_values(lazy, use, mode):
    def read(tensor):
        return eval(use, {"t": tensor, "torch": torch, "pickle": pickle, "copy": copy})

    expected = read(MODEL["matrix"].t())
    with mode(), CopyQueue(2):
        assert read(lazy["matrix"].t()) == expected
        assert read(torch.zeros(48, 64).copy_(lazy["matrix"]).t()) == expected


def test_a_destination_can_be_printed_shared_and_replaced(lazy):
    printed, shared = torch.zeros(90), torch.zeros(90)
    array, parameter = shared.numpy(), torch.nn.Parameter(torch.zeros(90))
    replaced, turned = torch.nn.Parameter(torch.zeros(90)), torch.zeros(48, 64)
    with torch.no_grad(), CopyQueue(2):
        assert repr(printed.copy_(lazy["row"])) == repr(MODEL["row"])
        shared.copy_(lazy["row"])
        assert array.tolist() == MODEL["row"].tolist()
        parameter.data = lazy["matrix"][3]
        replaced.copy_(lazy["cube"].flatten()[:90])
        replaced.data = torch.ones(90)
        turned.copy_(lazy["large"][:48, :64]).t_()
    assert parameter.tolist() == MODEL["matrix"][3].tolist()
    assert replaced.tolist() == [1] * 90
    assert torch.equal(turned, MODEL["large"][:48, :64].t())


@pytest.mark.parametrize("seed", range(6))
def test_late_copies_keep_their_place_among_reads_and_writes(lazy, seed):
    def work(tensors):
        rng, seen = random.Random(seed), []
        targets = [torch.zeros(24, 32, dtype=dtype) for dtype in (torch.float32, torch.float64)] * 2
        targets += [torch.zeros(32, 24, dtype=torch.int32).t()]
        for _ in range(200):
            rows, columns = rng.randint(1, 12), rng.randint(1, 16)

            def part(tensor, rows=rows, columns=columns):
                top, left = rng.randint(0, 12), rng.randint(0, 16)
                return tensor[top : top + rows, left : left + columns]

            target, stored = part(rng.choice(targets)), part(tensors["matrix"])
            match rng.randrange(12):
                case 0:
                    target.fill_(rng.randrange(9))
                case 1:
                    target.add_(1)
                case 2:
                    seen.append(target.sum().item())
                case 3:
                    target.copy_(torch.empty(rows, columns).copy_(stored).neg())
                case 4:
                    target.copy_(part(rng.choice(targets)).clone())
                case 5:
                    target[:] = stored[0]
                case _:
                    target.copy_(stored)
        return seen, targets

    with CopyQueue(2, batch_bytes=1500):
        seen, targets = work(lazy)
    expected_seen, expected = work(MODEL)
    assert seen == expected_seen and [*map(bits, targets)] == [*map(bits, expected)]


def test_many_copies_share_a_request_while_other_memory_is_used(source, lazy):
    target, other = torch.empty(520, 256), torch.arange(512)
    with CopyQueue(2):
        for row in range(512):
            target[other[row].item()].copy_(lazy["large"][row])
        target[512:].zero_()
    assert torch.equal(target[:512], MODEL["large"]) and source.requests == 1


def test_a_large_copy_is_cut_into_batches_and_only_a_few_are_held(source, lazy, monkeypatch):
    buffers, fetch = [], source.fetch
    monkeypatch.setattr(source, "fetch", lambda s, room: buffers.append(room) or fetch(s, room))
    target = torch.empty(256, 512, dtype=torch.float64)
    with CopyQueue(3, batch_bytes=16384):
        target.copy_(lazy["large"].t())
    assert torch.equal(target, MODEL["large"].t().double())
    assert source.requests == 32 and source.fetched["large"] == MODEL["large"].nbytes
    assert sum(map(len, {id(buffer): buffer for buffer in buffers}.values())) <= 4 * 16384


def test_a_failed_copy_raises_even_if_the_caller_caught_it(client):
    client.push({"row": MODEL["row"]}, "gone/v1")
    [(_, tensor)] = lazy_tensors(Source(client, "gone/v1"))
    client.delete_run("gone")
    with pytest.raises(ckptd.ServerError), CopyQueue(2):
        target = torch.zeros(90).copy_(tensor)
        with contextlib.suppress(ckptd.ServerError):
            target.sum()


def test_a_moved_name_and_a_lost_connection_change_nothing(client, shared_server):
    client.push({"large": MODEL["large"]}, "moving/v1")
    with contextlib.closing(Relay(shared_server.port)) as relay:
        [(_, tensor)] = lazy_tensors(Source(ckptd.Client(relay.url), "moving/latest"))
        client.push({"large": -MODEL["large"]}, "moving/v2")
        relay.faults["down"].append((300_000, "cut"))
        with CopyQueue(2):
            target = torch.empty(512, 256).copy_(tensor)
    assert torch.equal(target, MODEL["large"]) and not relay.faults["down"]
