"""Tensors whose every element is made from the tensor's name and the element's position."""

import hashlib
import math

import ml_dtypes
import numpy as np

NUMPY_TYPES = {
    "BOOL": np.dtype(bool),
    "U8": np.dtype("u1"),
    "I8": np.dtype("i1"),
    "U16": np.dtype("<u2"),
    "I16": np.dtype("<i2"),
    "U32": np.dtype("<u4"),
    "I32": np.dtype("<i4"),
    "U64": np.dtype("<u8"),
    "I64": np.dtype("<i8"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F32": np.dtype("<f4"),
    "F64": np.dtype("<f8"),
    "C64": np.dtype("<c8"),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
}


def dtype_of(array):
    """The array's type as safetensors spells it."""
    return next(name for name, kind in NUMPY_TYPES.items() if kind == array.dtype)


def _scrambled_positions(name, count):
    start = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")
    bits = np.arange(count, dtype=np.uint64) + np.uint64(start)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def patterned(name, shape, dtype="F32"):
    """Integers use all their bits; floats are finite and lie between -1 and 1."""
    bits, kind = _scrambled_positions(name, math.prod(shape)), NUMPY_TYPES[dtype]
    if dtype == "BOOL":
        values = bits % np.uint64(2) == 1
    elif dtype[0] in "IU":
        values = bits.astype(kind)
    else:
        values = (bits.view(np.int64) / 2.0**63).astype(kind)
    return values.reshape(shape)


def patterned_model(shapes, dtype="F32", step=""):
    """A dict of tensors. Another `step` gives the same names other values."""
    return {name: patterned(f"{name}{step}", shape, dtype) for name, shape in shapes.items()}


def assert_identical(actual, expected):
    """Compares two dicts of arrays and strings by name, type, shape and bits."""
    assert set(actual) == set(expected)
    for name, want in expected.items():
        got = actual[name]
        if isinstance(want, str):
            assert isinstance(got, str) and got == want, name
        else:
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            same_bits = got.tobytes() == want.tobytes()
            assert same_bits, f"{name} has other values"
