"""MindSpore's .ckpt files, written and read by Google's protobuf library."""

import zlib

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from support.tensors import NUMPY_TYPES, dtype_of

_SCHEMA = """
name: "ckpt_for_tests.proto" package: "tests"
message_type { name: "Tensor"
  field { name: "dims" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
  field { name: "kind" number: 2 label: LABEL_REQUIRED type: TYPE_STRING }
  field { name: "content" number: 3 label: LABEL_REQUIRED type: TYPE_BYTES } }
message_type { name: "Value"
  field { name: "tag" number: 1 label: LABEL_REQUIRED type: TYPE_STRING }
  field { name: "tensor" number: 2 label: LABEL_OPTIONAL type_name: ".tests.Tensor" } }
message_type { name: "File"
  field { name: "values" number: 1 label: LABEL_REPEATED type_name: ".tests.Value" } }
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
_File = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("tests.File"))

TYPE_STRINGS = {
    "BOOL": "Bool",
    "BF16": "BFloat16",
    "C64": "Complex64",
    "F8_E4M3": "Float8E4M3FN",
    "F8_E5M2": "Float8E5M2",
    **{f"U{bits}": f"UInt{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"Float{bits}" for bits in (16, 32, 64)},
}
_ARRAY_TYPES = {string: NUMPY_TYPES[dtype] for dtype, string in TYPE_STRINGS.items()}
_ARRAY_TYPES["Int4"] = NUMPY_TYPES["I8"]
_TRAILER_SIZE = 17


def record(name, dims, kind, content):
    """One record, exactly as told, whether or not it makes sense."""
    value = {"tag": name, "tensor": {"dims": dims, "kind": kind, "content": content}}
    return _File(values=[value]).SerializeToString()


def trailer(records):
    return b"crc_num" + zlib.crc32(records).to_bytes(10, "big")


def dumps(tensors, crc=False):
    records = []
    for name, value in tensors.items():
        if isinstance(value, str):
            records.append(record(name, [0], "str", (value or "\0").encode("utf-32-le")))
        else:
            kind = TYPE_STRINGS[dtype_of(value)]
            records.append(record(name, value.shape, kind, value.tobytes()))
    data = b"".join(records)
    return data + trailer(data) if crc else data


def loads(data):
    """Joins split tensors, and checks a CRC trailer if there is one."""
    if data[-_TRAILER_SIZE:].startswith(b"crc_num"):
        data, found = data[:-_TRAILER_SIZE], data[-_TRAILER_SIZE:]
        assert found == trailer(data)
    parts = {}
    for value in _File.FromString(data).values:
        parts.setdefault(value.tag, []).append(value.tensor)
    return {name: _joined(records) for name, records in parts.items()}


def _joined(records):
    content, last = b"".join(part.content for part in records), records[-1]
    if last.kind == "str":
        return content.decode("utf-32-le").rstrip("\0")
    shape = [] if last.dims == [0] else list(last.dims)
    return np.frombuffer(content, _ARRAY_TYPES[last.kind]).reshape(shape)
