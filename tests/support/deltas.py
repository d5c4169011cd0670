"""The instructions of a delta, written from the manual and apart from the client."""

import xxhash


def _number(value, size):
    return value.to_bytes(size, "little")


def literal(data):
    return b"L" + _number(len(data), 8) + data


def file(path):
    return b"F" + _number(len(path.encode()), 4) + path.encode()


def copy(offset, size):
    return b"C" + _number(offset, 8) + _number(size, 8)


def change(offset, size, width, gaps, values):
    counts = _number(len(gaps), 4) + _number(len(values), 4)
    return b"X" + _number(offset, 8) + _number(size, 4) + bytes([width]) + counts + gaps + values


def end(whole):
    return b"E" + bytes.fromhex(xxhash.xxh128_hexdigest(whole))
