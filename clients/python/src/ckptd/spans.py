"""Reading a payload at any place, and finding the tensors of a safetensors file or a zip."""

import bisect
import contextlib
import io
import itertools
import json
import math
import os
import struct
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ckptd.errors import Error
from ckptd.payload import FilePayload, MemoryPayload, Payload

Read = Callable[[int, int], Sequence[bytes | memoryview]]
"""Gets an offset and a size, and returns those bytes in blocks. Threads may share it."""

_LARGEST_HEADER = 100_000_000
# What stands before an entry of a zip: a mark, and at the end the sizes of two fields that follow.
_ZIP_HEAD, _ZIP_MARK = struct.Struct("<26xHH"), b"PK\3\4"


class Span(NamedTuple):
    start: int
    size: int
    width: int = 1  # Of its elements, as far as that is 1, 2, 4 or 8 bytes.


def blocks_between(payload: Payload, start: int, end: int) -> Iterator[memoryview]:
    left = end - start
    for block in payload.blocks(start) if left > 0 else ():
        yield block[:left]
        left -= block.nbytes
        if left <= 0:
            return


class JoinedPayload:
    """Parts of payloads end to end. Each is given by its payload and its start and end there."""

    def __init__(self, parts: Sequence[tuple[Payload, int, int]]) -> None:
        self.parts, self.size = parts, sum(end - first for _, first, end in parts)

    def blocks(self, start: int = 0) -> Iterator[memoryview]:
        for payload, first, end in self.parts:
            yield from blocks_between(payload, first + start, end)
            start = max(start - (end - first), 0)


def _joined(parts: Sequence[tuple[Read, int, int]]) -> Read:
    starts = [0, *itertools.accumulate(end - first for _, first, end in parts)]

    def read(start: int, size: int) -> list[bytes | memoryview]:
        blocks: list[bytes | memoryview] = []
        at, stop = bisect.bisect_right(starts, start) - 1, min(start + size, starts[-1])
        while start < stop:
            source, first, _ = parts[at]
            step = min(stop, starts[at + 1]) - start
            blocks += source(first + start - starts[at], step)
            start, at = start + step, at + 1
        return blocks

    return read


def _in_memory(block: memoryview) -> Read:
    return lambda start, size: [block[start : start + size]]


@contextlib.contextmanager
def reading(payload: Payload) -> Iterator[Read]:
    if isinstance(payload, FilePayload):
        try:
            with payload.path.open("rb", buffering=0) as file:
                yield lambda start, size: [os.pread(file.fileno(), size, start)]
        except OSError as cause:
            raise Error(f"cannot read {payload.path}: {cause.strerror}") from cause
    elif isinstance(payload, MemoryPayload):
        yield _joined([(_in_memory(block), 0, block.nbytes) for block in payload.blocks()])
    elif isinstance(payload, JoinedPayload):
        with contextlib.ExitStack() as stack:
            sources = {source for source, _, _ in payload.parts}
            reads = {source: stack.enter_context(reading(source)) for source in sources}
            yield _joined([(reads[source], first, end) for source, first, end in payload.parts])
    else:
        yield lambda start, size: list(map(bytes, blocks_between(payload, start, start + size)))


def safetensors_spans(read: Read, size: int) -> dict[str | None, Span]:
    """Each tensor's bytes, and under None the header's. It is empty for a file of another kind,
    which the server judges."""
    length = int.from_bytes(b"".join(read(0, 8)), "little")
    if length > min(size - 8, _LARGEST_HEADER):
        return {}
    spans: dict[str | None, Span] = {None: Span(0, 8 + length)}
    try:
        for name, entry in json.loads(b"".join(read(8, length))).items():
            if name == "__metadata__":
                continue
            first, end = map(int, entry["data_offsets"])
            if not 0 <= first <= end <= size - 8 - length:
                return {}
            width = math.gcd((end - first) // max(math.prod(map(int, entry["shape"])), 1) or 1, 8)
            spans[name] = Span(8 + length + first, end - first, width)
    except (ArithmeticError, AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return {}
    return spans


class _File(io.RawIOBase):
    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("before the start")
        self._position = position
        return position

    def readinto(self, room: Any) -> int:
        data = b"".join(self._read(self._position, len(room)))
        room[: len(data)] = data
        self._position += len(data)
        return len(data)


def zip_spans(read: Read, size: int) -> list[Span]:
    """Each entry's bytes, which for torch.save are those of one storage. It is empty for a file of
    another kind."""
    if b"".join(read(0, len(_ZIP_MARK))) != _ZIP_MARK:
        return []
    spans = []
    try:
        with zipfile.ZipFile(_File(read, size)) as archive:
            entries = archive.infolist()
        for entry in entries:
            if not 0 <= entry.header_offset < size:
                return []
            fields = _ZIP_HEAD.unpack(b"".join(read(entry.header_offset, _ZIP_HEAD.size)))
            spans.append(
                Span(entry.header_offset + _ZIP_HEAD.size + sum(fields), entry.compress_size)
            )
    except (NotImplementedError, OSError, ValueError, struct.error, zipfile.BadZipFile):
        return []
    return [span for span in spans if span.start + span.size <= size]
