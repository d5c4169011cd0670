""".ckpt records of the rarer kinds, put together field by field."""

import numpy as np


def varint(number):
    number %= 1 << 64
    head = bytes([number & 0x7F | 0x80 * (number > 0x7F)])
    return head + varint(number >> 7) if number > 0x7F else head


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def _body(dims, kind, content, packed=False):
    if packed:
        shape = field(1, b"".join(varint(dim) for dim in dims))
    else:
        shape = b"".join(b"\x08" + varint(dim) for dim in dims)
    return shape + field(2, kind.encode()) + field(3, content)


def packed(name, dims, kind, content):
    return field(1, field(1, name.encode()) + field(2, _body(dims, kind, content, packed=True)))


def hash_table(name, keys, values, statuses):
    """One record of a MapParameter. A status is 0 for unchanged, 1 for modified, 2 for erased."""
    arrays = [np.array(keys, "<i4"), values, np.array(statuses, "<i4")]
    parts = [field(1, _body(part.shape, str(part.dtype), part.tobytes())) for part in arrays]
    return field(1, field(1, name.encode()) + field(3, b"".join(parts)))


def head(name, dims, kind, size):
    """A record up to its content, which may then be streamed."""
    body = _body(dims, kind, b"")[:-1] + varint(size)
    value = field(1, name.encode()) + b"\x12" + varint(len(body) + size) + body
    return b"\x0a" + varint(len(value) + size) + value
