"""Request bodies that describe a file by instructions: take these bytes, or those of a base. The
checksum of the whole file comes last, so it is computed on the way. docs/deltas.md has the form."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import xxhash

SMALLEST_REUSE = 64
"""The server charges this many bytes of the base for any fewer."""

# The server rebuilds what one instruction stands for while the client reads on to the next.
_LONGEST_COPY = 64 << 20
_END_SIZE = 17


class Change(NamedTuple):
    width: int
    gaps: bytes
    values: bytes


@dataclass(frozen=True)
class Reuse:
    """The `size` bytes from `start` are those at `offset` in the base's file, but for `change`."""

    start: int
    size: int
    path: str
    offset: int
    change: Change | None = None

    def _is_continued_by(self, other: "Reuse") -> bool:
        after = (self.path, self.start + self.size, self.offset + self.size)
        return (
            not (self.change or other.change)
            and after == (other.path, other.start, other.offset)
            and self.size + other.size <= _LONGEST_COPY
        )


@dataclass(frozen=True)
class Delta:
    base: str  # RUN/ID, which means the same bytes for as long as it means any.
    reuses: Sequence[Reuse]  # They ascend and do not overlap.


class _Instruction(NamedTuple):
    text: bytes
    size: int  # Of the part of the file that it stands for.
    is_literal: bool = False


def _from(start: int, reuses: Iterable[Reuse]) -> list[Reuse]:
    """Those at or after `start`, with neighbouring copies joined."""
    kept: list[Reuse] = []
    for reuse in reuses:
        if (cut := start - reuse.start) > 0:
            if reuse.change or reuse.size - cut < SMALLEST_REUSE:
                continue
            reuse = Reuse(start, reuse.size - cut, reuse.path, reuse.offset + cut)
        if kept and kept[-1]._is_continued_by(reuse):
            kept[-1] = replace(kept[-1], size=kept[-1].size + reuse.size)
        else:
            kept.append(reuse)
    return kept


def _literal(size: int) -> _Instruction:
    return _Instruction(struct.pack("<cQ", b"L", size), size, True)


def _spell(reuse: Reuse) -> bytes:
    if not reuse.change:
        return struct.pack("<cQQ", b"C", reuse.offset, reuse.size)
    width, gaps, values = reuse.change
    head = struct.pack("<cQIBII", b"X", reuse.offset, reuse.size, width, len(gaps), len(values))
    return head + gaps + values


class Body:
    """Stands for the bytes [start, end) of a file of `end` bytes."""

    def __init__(self, reuses: Iterable[Reuse], start: int, end: int) -> None:
        self._reuses, self._start, self._end = _from(start, reuses), start, end
        self.size = _END_SIZE + sum(
            len(text) + size * is_literal for text, size, is_literal in self._instructions()
        )

    def _instructions(self) -> Iterator[_Instruction]:
        position, path = self._start, None
        for reuse in self._reuses:
            if reuse.start > position:
                yield _literal(reuse.start - position)
            if reuse.path != path:
                path, name = reuse.path, reuse.path.encode()
                yield _Instruction(struct.pack("<cI", b"F", len(name)) + name, 0)
            yield _Instruction(_spell(reuse), reuse.size)
            position = reuse.start + reuse.size
        if self._end > position:
            yield _literal(self._end - position)

    def blocks(
        self, file: Iterable[memoryview], checksum: xxhash.xxh3_128
    ) -> Iterator[bytes | memoryview]:
        """`file` gives its bytes from `start` on, and `checksum` has seen those before."""
        instructions, left, is_literal = self._instructions(), 0, False
        for block in file:
            checksum.update(block)
            while block.nbytes:
                while not left:
                    text, left, is_literal = next(instructions)
                    yield text
                step = min(left, block.nbytes)
                if is_literal:
                    yield block[:step]
                block, left = block[step:], left - step
        yield b"E" + checksum.digest()
