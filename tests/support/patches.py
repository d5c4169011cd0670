"""Patches as the manual describes them, worked out with numpy."""

import json
import zlib

import numpy as np

from support import st
from support.tensors import assert_identical

BLOCK = 256 << 10


def bits(array):
    return array.reshape(-1).view(f"u{array.itemsize}")


def stepped(tensors, share, seed=0):
    """A training step: about that share of the elements move to a neighbouring value."""
    chance, moved = np.random.default_rng(seed), {}
    for name, array in tensors.items():
        flips = (chance.random(array.size) < share).astype(bits(array).dtype)
        moved[name] = (bits(array) ^ flips).view(array.dtype).reshape(array.shape)
    return moved


def assert_is_patch(data, old, new):
    """Checks each entry, so also that it has the smallest form."""
    entries, sums = {}, {}
    for name, array in new.items():
        if name not in old or (old[name].dtype, old[name].shape) != (array.dtype, array.shape):
            entries[f"whole/{name}"] = array
        elif (places := np.flatnonzero(bits(old[name]) != bits(array))).size:
            gaps = np.diff(places, prepend=0)
            gaps = gaps.astype(np.min_scalar_type(gaps.max()))
            values, raw = array.reshape(-1)[places], array.tobytes()
            if gaps.nbytes + values.nbytes >= array.nbytes:
                entries[f"whole/{name}"] = array
                continue
            entries |= {f"gaps/{name}": gaps, f"values/{name}": values}
            starts = np.unique(places * array.itemsize // BLOCK) * BLOCK
            sums[f"crc32/{name}"] = str(zlib.crc32(b"".join(raw[s : s + BLOCK] for s in starts)))
    assert_identical(st.loads(data), entries)
    metadata = st.header(data)["__metadata__"]
    assert {key: value for key, value in metadata.items() if "/" in key} == sums
    assert json.loads(metadata["removed"]) == sorted(set(old) - set(new))
