"""Casts against PyTorch, bit for bit.

The bits of a NaN are not compared: PyTorch's own differ between its vector and scalar loops.
"""

import itertools

import numpy as np
import pytest
import torch

from support import st
from support.tensors import NUMPY_TYPES

TYPES = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def edge_values(dtype):
    """Every pattern of the top 16 bits, over low bits on and around each type's ties."""
    width = NUMPY_TYPES[dtype].itemsize * 8
    kind, low_bits = np.dtype(f"<u{width // 8}"), width - 16
    tops = np.arange(1 << 16, dtype=kind) << kind.type(low_bits)
    # The highest bit that BF16, F16, subnormal F16 and F32 drop.
    halves = {16: [], 32: [15, 12, 13, 14], 64: [44, 41, 42, 43, 28]}[width]
    lows = {0, (1 << low_bits) - 1}
    lows |= {(odd << bit) + step for bit in halves for odd in (1, 3) for step in (-1, 0, 1)}
    columns = [tops | kind.type(low % (1 << low_bits)) for low in sorted(lows)]
    columns.append(np.random.default_rng(5).integers(0, 1 << width, (1 << 16) + 3, kind))
    return np.concatenate(columns).view(NUMPY_TYPES[dtype])


def as_torch(array, dtype):
    return torch.frombuffer(bytearray(array.tobytes()), dtype=TYPES[dtype])


@pytest.fixture(scope="module")
def stored(shared_server):
    tensors = {dtype: edge_values(dtype) for dtype in TYPES}
    shared_server.put("casts/v", st.dumps(tensors))
    return tensors


@pytest.mark.parametrize("source, target", list(itertools.permutations(TYPES, 2)))
def test_a_cast_gives_the_bits_of_pytorch(shared_server, stored, source, target):
    view = shared_server.weights("casts/v", f"include={source}&dtype={target}")[source]
    assert view.dtype == NUMPY_TYPES[target]
    ours, theirs = as_torch(view, target), as_torch(stored[source], source).to(TYPES[target])
    is_nan = theirs.isnan()
    assert is_nan.any() and theirs.isinf().any()
    assert torch.equal(ours.isnan(), is_nan)
    assert torch.equal(ours[~is_nan].view(torch.uint8), theirs[~is_nan].view(torch.uint8))
