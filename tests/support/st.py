"""safetensors files. Reading goes through the official package, which validates the header."""

import json

import numpy as np
import safetensors

from support.tensors import NUMPY_TYPES, dtype_of


def assemble(header, data=b""):
    """A file from any header, given as a dict or as its bytes, with no padding."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def dumps(tensors, metadata=None):
    """Keeps the dict's order, which the official writer does not."""
    entries, data = {} if metadata is None else {"__metadata__": metadata}, bytearray()
    for name, array in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        entries[name] = {"dtype": dtype_of(array), "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    return assemble(entries, bytes(data))


def header(data):
    size = int.from_bytes(data[:8], "little")
    return json.loads(data[8 : 8 + size])


def loads(data):
    tensors = {}
    for name, entry in safetensors.deserialize(data):
        flat = np.frombuffer(entry["data"], NUMPY_TYPES[entry["dtype"]])
        tensors[name] = flat.reshape(entry["shape"])
    return tensors
