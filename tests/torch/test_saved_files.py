"""PyTorch writes seeded random states with torch.save, and judges what ckptd makes of them."""

import argparse
import collections
import io
import math
import random
import zlib

import pytest
import safetensors.torch
import torch

from support import tar

LEGACY_DTYPES = [
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.complex64),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
]
DTYPES = [*LEGACY_DTYPES, torch.float8_e4m3fn, torch.float8_e5m2, torch.uint16, torch.uint32]


def filled(name, count, dtype):
    """Its bytes follow from its name and their position."""
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    limit = 2 if dtype == torch.bool else 256
    data = torch.randint(limit, (count * dtype.itemsize,), generator=generator, dtype=torch.uint8)
    return data.view(dtype)


class Maker:
    def __init__(self, seed, dtypes):
        self.random, self.dtypes = random.Random(seed), dtypes
        self.storages, self.expected = [], {}

    def tensor(self, name):
        """Dense, permuted, gapped, overlapping or expanded, and often on an earlier storage."""
        rng = self.random
        shape = [
            rng.choice([0, 1, 1, 2, 3, 5, 17, 40]) for _ in range(rng.choice([0, 1, 2, 2, 3, 4]))
        ]
        order = rng.sample(range(len(shape)), len(shape))
        strides = rng.choice(
            [
                [math.prod(shape[dim + 1 :]) for dim in range(len(shape))],
                [
                    math.prod(shape[k] for k in order[: order.index(dim)])
                    for dim in range(len(shape))
                ],
                [rng.choice([0, 1, 2, 3, 7, 50]) for _ in shape],
            ]
        )
        reach = 1 + sum(max(size - 1, 0) * step for size, step in zip(shape, strides, strict=True))
        roomy = [storage for storage in self.storages if len(storage) >= reach]
        if roomy and rng.random() < 0.4:
            storage = rng.choice(roomy)
        else:
            storage = filled(name, reach + rng.choice([0, 0, 3, 5000]), rng.choice(self.dtypes))
            self.storages.append(storage)
        tensor = storage.as_strided(shape, strides, rng.randint(0, len(storage) - reach))
        self.expected[name] = tensor
        return torch.nn.Parameter(tensor, False) if rng.random() < 0.2 else tensor

    def value(self, name, depth):
        rng = self.random
        kind = rng.choice(["tensor"] * 4 + ["other"] + ["dict", "list"] * (depth < 3))
        if kind == "tensor":
            return self.tensor(name)
        if kind == "other":
            return rng.choice([7, 2**70, 0.5, "é", None, b"PK\7\10", {1}, argparse.Namespace(a=1)])
        if kind == "list":
            items = [self.value(f"{name}.{i}", depth + 1) for i in range(rng.randrange(4))]
            return rng.choice([list, tuple])(items)
        keys = rng.sample([0, 1, "weight", "größe", "a b"], rng.randrange(4))
        items = [(key, self.value(f"{name}.{key}", depth + 1)) for key in keys]
        return rng.choice([dict, collections.OrderedDict])(items)


def saved(state, **options):
    stream = io.BytesIO()
    torch.save(state, stream, **options)
    return stream.getvalue()


def bits(tensor):
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor).reshape(-1)
    return flat.view(torch.uint8) if flat.numel() else torch.empty(0, dtype=torch.uint8)


def assert_served(server, version, expected):
    served = safetensors.torch.load(server.get(f"{version}/weights.safetensors").content)
    assert served.keys() == expected.keys()
    for name, want in expected.items():
        assert (served[name].dtype, served[name].shape) == (want.dtype, want.shape), name
        assert torch.equal(bits(served[name]), bits(want)), name


@pytest.mark.parametrize("seed", range(24))
def test_a_random_state_is_served_as_pytorch_holds_it(shared_server, seed):
    is_zip = seed % 3 > 0
    maker = Maker(seed, DTYPES if is_zip else LEGACY_DTYPES)
    state = {f"k{i}": maker.value(f"k{i}", 0) for i in range(20)}
    data = saved(state, _use_new_zipfile_serialization=is_zip, pickle_protocol=2 + seed % 4)
    manifest = shared_server.put(f"random/v{seed}", data, 201).json()
    assert (manifest["files"][0]["format"], manifest["warnings"]) == ("torch", [])
    assert shared_server.get(f"random/v{seed}/files/model.pt").content == data
    assert_served(shared_server, f"random/v{seed}", maker.expected)


def test_views_that_cross_blobs_and_a_tensor_that_holds_an_archive(server):
    large = filled("large", 1500 * 1000, torch.int32).reshape(1500, 1000)
    inner = torch.frombuffer(bytearray(saved({"w": large[0].clone()})), dtype=torch.uint8)
    image = filled("image", 2 * 3 * 50 * 60, torch.int16).reshape(2, 3, 50, 60)
    state = {
        "inner": inner,
        "turned": large.T,
        "tail": large[1040:],
        "last": large[-1, -1],
        "image": image.contiguous(memory_format=torch.channels_last),
    }
    server.put("r/v", saved(state), 201)
    assert_served(server, "r/v", state)


def test_a_bare_tensor_with_no_crc_is_read(server):
    tensor = filled("bare", 2000, torch.float32)
    torch.serialization.set_crc32_options(False)
    try:
        server.put("r/v", saved(tensor), 201)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_served(server, "r/v", {"tensor": tensor})


def scripted():
    stream = io.BytesIO()
    torch.jit.save(torch.jit.script(torch.nn.Linear(3, 2)), stream)
    return stream.getvalue()


NOT_PLAIN = {
    "sparse": lambda: saved({"w": torch.eye(3).to_sparse()}),
    "meta": lambda: saved({"w": torch.empty(3, device="meta")}),
    "negated": lambda: saved({"w": torch.ones(3)._neg_view()}),
    "conjugated": lambda: saved({"w": torch.full((3,), 1j).conj()}),
    "script": scripted,
}


@pytest.mark.parametrize("kind", NOT_PLAIN)
def test_what_is_no_plain_tensor_is_kept_and_not_served(shared_server, kind):
    data = NOT_PLAIN[kind]()
    manifest = shared_server.put(f"odd/{kind}", tar.dumps({"model.pt": data}), 201).json()
    assert [warning["code"] for warning in manifest["warnings"]] == ["not_read_as_weights"]
    assert shared_server.get(f"odd/{kind}/files/model.pt").content == data
    shared_server.get(f"odd/{kind}/weights.safetensors", 409)
