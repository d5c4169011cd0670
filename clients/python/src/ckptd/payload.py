"""Bodies to upload, which can be read again from any offset: a file, or tensors in memory."""

import json
import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from ckptd.arrays import RawTensor, to_raw
from ckptd.errors import Error

BLOCK_SIZE = 1 << 20


class Payload(Protocol):
    size: int

    def blocks(self, start: int = 0) -> Iterator[memoryview]:
        """Each block lasts until the next is asked for."""


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _file_blocks(
    path: Path, open_file: Callable[[], int], stamp: tuple[int, int], start: int
) -> Iterator[memoryview]:
    room, size = memoryview(bytearray(BLOCK_SIZE)), stamp[0]
    try:
        with open(open_file(), "rb", buffering=0) as file:
            while start < size:
                count = os.preadv(file.fileno(), [room[: size - start]], start)
                start += count
                # Checked before the last block goes out, so a torn file is never whole.
                if not count or (start == size and _stamp(os.fstat(file.fileno())) != stamp):
                    raise Error(f"{path} changed while it was being uploaded")
                yield room[:count]
    except OSError as cause:
        # The HTTP library would take an OSError for a fault of the network.
        raise Error(f"cannot read {path}: {cause.strerror}") from cause


class FilePayload:
    def __init__(self, path: Path) -> None:
        status = path.stat()
        self.path, self.stamp, self.size = path, _stamp(status), status.st_size
        # Archives and image builders set the time of modification, but nothing sets this one.
        self.changed_at = status.st_ctime_ns

    def blocks(self, start: int = 0) -> Iterator[memoryview]:
        return _file_blocks(self.path, lambda: os.open(self.path, os.O_RDONLY), self.stamp, start)


class HeldFile:
    """A file that stays readable when the trainer deletes it, because it is kept open."""

    def __init__(self, path: Path) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._stamp = _stamp(os.fstat(self._descriptor))
        self.size = self._stamp[0]

    def blocks(self, start: int = 0) -> Iterator[memoryview]:
        return _file_blocks(self._path, lambda: os.dup(self._descriptor), self._stamp, start)


class MemoryPayload:
    def __init__(self, parts: Sequence[bytes | memoryview]) -> None:
        self._parts = [memoryview(part) for part in parts]
        self.size = sum(part.nbytes for part in self._parts)

    def blocks(self, start: int = 0) -> Iterator[memoryview]:
        for part in self._parts:
            for offset in range(start, part.nbytes, BLOCK_SIZE):
                yield part[offset : offset + BLOCK_SIZE]
            start = max(start - part.nbytes, 0)


def _width(raw: RawTensor) -> int:
    return raw.data.nbytes // max(math.prod(raw.shape), 1)


def tensors_payload(
    tensors: Mapping[str, Any], metadata: Mapping[str, str] | None = None
) -> MemoryPayload:
    """A safetensors file that borrows the arrays' memory. Strings go into its metadata."""
    strings = {name: value for name, value in tensors.items() if isinstance(value, str)}
    raws = {name: to_raw(name, value) for name, value in tensors.items() if name not in strings}
    strings |= {name: "Int4" for name, raw in raws.items() if raw.int4}
    header: dict[str, object] = {"__metadata__": {**strings, **(metadata or {})}}
    if "__metadata__" in raws:
        raise ValueError("safetensors reserves the name '__metadata__'")
    parts, offset = [], 0
    # The widest types go first, which aligns every tensor.
    for name, raw in sorted(raws.items(), key=lambda item: -_width(item[1])):
        span = [offset, offset + raw.data.nbytes]
        header[name] = {"dtype": raw.dtype, "shape": raw.shape, "data_offsets": span}
        parts.append(raw.data)
        offset = span[1]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return MemoryPayload([len(text).to_bytes(8, "little") + text, *parts])
