"""From the wanted elements of a tensor to slices of stored tensors. No I/O.

Elements travel as integers of their own width, so that every dtype is moved bit for bit.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

# The wanted indices of one axis. A range has the step 1.
Indices = range | list[int]

BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Below these sizes, leaving out a gap costs more than fetching it.
_SMALLEST_SLICE, _SHORTEST_STRETCH = 256, 32


class Slice(NamedTuple):
    tensor: str
    bounds: str | None
    size: int


class Read(NamedTuple):
    """`build` takes the bytes of each slice in turn. Its result may share their memory."""

    slices: list[Slice]
    build: Callable[[Iterator[torch.Tensor]], torch.Tensor]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.slices)


class Values(Protocol):
    """A row-major array that never changes."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self, wanted: Sequence[Indices]) -> Read:
        """Each axis has at least one index, and its indices rise."""


def _take(values: torch.Tensor, axis: int, places: list[int]) -> torch.Tensor:
    return values.index_select(axis, torch.tensor(places, device="cpu"))


def _runs(indices: Indices) -> list[range]:
    if isinstance(indices, range):
        return [indices]
    breaks = [at for at in range(1, len(indices)) if indices[at] != indices[at - 1] + 1]
    edges = itertools.pairwise([0, *breaks, len(indices)])
    return [range(indices[start], indices[stop - 1] + 1) for start, stop in edges]


def _bounds(indices: Indices) -> range:
    return indices if isinstance(indices, range) else range(min(indices), max(indices) + 1)


@dataclass(frozen=True)
class Stored:
    name: str
    shape: tuple[int, ...]
    width: int

    def _axis_to_split(self, wanted: Sequence[Indices], box: list[range]) -> int | None:
        for axis, indices in enumerate(wanted):
            if len(indices) < len(box[axis]):
                run = len(indices) / len(_runs(indices))
                stretch = run * math.prod(map(len, box[axis + 1 :])) * self.width
                size = stretch * math.prod(map(len, box[:axis]))
                if stretch >= _SHORTEST_STRETCH and size >= _SMALLEST_SLICE:
                    return axis
        return None

    def read(self, wanted: Sequence[Indices]) -> Read:
        """Gaps are left out along one axis. Along the others they are fetched and dropped."""
        box = [_bounds(indices) for indices in wanted]
        split = self._axis_to_split(wanted, box)
        boxes = [box]
        if split is not None:
            boxes = [[*box[:split], run, *box[split + 1 :]] for run in _runs(wanted[split])]

        def build(fetched: Iterator[torch.Tensor]) -> torch.Tensor:
            parts = [next(fetched).view(BITS[self.width]).view([*map(len, b)]) for b in boxes]
            values = parts[0] if split is None else torch.cat(parts, split)
            for axis, indices in enumerate(wanted):
                if values.shape[axis] > len(indices):
                    values = _take(values, axis, [index - indices[0] for index in indices])
            return values

        return Read([self._slice(part) for part in boxes], build)

    def _slice(self, box: list[range]) -> Slice:
        bounds = ",".join(f"{side.start}:{side.stop}" for side in box)
        return Slice(self.name, bounds or None, math.prod(map(len, box)) * self.width)


class _Group(NamedTuple):
    """What a view takes from neighbouring axes of its array, counted as one flat axis."""

    wanted: list[Indices]  # Of each of those axes.
    places: list[int] | None  # Rearranges what was read, before `start` and `steps` apply.
    start: int
    steps: dict[int, int]  # By axis of the view.
    is_exact: bool  # Otherwise the steps reach every index between an axis' first and last.


def _single_axis(start: int, steps: dict[int, int], wanted: Sequence[Indices]) -> _Group:
    if not steps:
        return _Group([range(start, start + 1)], None, 0, {}, True)
    order = sorted(steps, key=lambda axis: -steps[axis])
    if [*steps.values()] == [1] and isinstance(wanted[order[0]], range):
        return _Group([range(start, start + len(wanted[order[0]]))], None, 0, steps, True)
    indices, new_steps = [start], {}
    for at, axis in enumerate(order):
        low = min(wanted[axis])
        indices = [base + (index - low) * steps[axis] for base in indices for index in wanted[axis]]
        new_steps[axis] = math.prod(len(wanted[later]) for later in order[at + 1 :])
    rising = sorted(set(indices))
    places = None if rising == indices else [bisect.bisect_left(rising, i) for i in indices]
    return _Group([rising], places, 0, new_steps, True)


def _merged_axes(start: int, last: int, steps: dict[int, int], sizes: Sequence[int]) -> _Group:
    row = math.prod(sizes[1:])
    rows = range(start // row, last // row + 1)
    return _Group([rows, *map(range, sizes[1:])], None, start % row, steps, False)


@dataclass(frozen=True)
class View:
    """Elements of an array, placed as PyTorch places those of a storage."""

    array: Values
    strides: tuple[int, ...]
    offset: int
    width: int

    def _groups(self, wanted: Sequence[Indices]) -> list[_Group]:
        """Two axes of the array stay apart unless the view runs from one over into the other."""
        bounds = [_bounds(indices) for indices in wanted]
        first = self.offset + sum(b.start * s for b, s in zip(bounds, self.strides, strict=True))
        moving = {axis: s for axis, s in enumerate(self.strides) if s and len(wanted[axis]) > 1}
        shape, groups = self.array.shape, []
        inner, outer, end = 1, 1, len(shape)
        for at in reversed(range(len(shape))):
            outer *= shape[at]
            within = {axis: stride for axis, stride in moving.items() if stride < outer}
            last = first % outer + sum((len(bounds[a]) - 1) * s for a, s in within.items())
            if last >= outer or any(s % outer for a, s in moving.items() if a not in within):
                continue
            start = first % outer // inner
            steps = {axis: stride // inner for axis, stride in within.items() if stride >= inner}
            if end - at == 1:
                groups.append(_single_axis(start, steps, wanted))
            else:
                groups.append(_merged_axes(start, last // inner, steps, shape[at:end]))
            inner, end = outer, at
        return groups[::-1]

    def read(self, wanted: Sequence[Indices]) -> Read:
        """The indices may come in any order, and repeat."""
        shape = [len(indices) for indices in wanted]
        if 0 in shape:
            return Read([], lambda _: torch.empty(shape, dtype=BITS[self.width], device="cpu"))
        # An axis that repeats one index is read once.
        wanted = [_bounds(indices) if len(_bounds(indices)) == 1 else indices for indices in wanted]
        groups = self._groups(wanted)
        read = self.array.read([indices for group in groups for indices in group.wanted])

        def build(fetched: Iterator[torch.Tensor]) -> torch.Tensor:
            values = read.build(fetched).reshape([math.prod(map(len, g.wanted)) for g in groups])
            for at, group in enumerate(groups):
                if group.places:
                    values = _take(values, at, group.places)
            values = values.contiguous()
            sizes, strides, offset = [1] * len(shape), [1] * len(shape), values.storage_offset()
            picked = []
            for group, stride in zip(groups, values.stride(), strict=True):
                offset += group.start * stride
                for axis, step in group.steps.items():
                    sizes[axis], strides[axis] = shape[axis], step * stride
                    if not group.is_exact and not isinstance(wanted[axis], range):
                        sizes[axis] = len(_bounds(wanted[axis]))
                        picked.append(axis)
            values = values.as_strided(sizes, strides, offset)
            for axis in picked:
                low = min(wanted[axis])
                values = _take(values, axis, [index - low for index in wanted[axis]])
            return values.expand(shape)

        return Read(read.slices, build)


@dataclass(frozen=True)
class Copied:
    """A view in memory of its own: the same elements, or those that `picks` lists along an axis."""

    view: View
    shape: tuple[int, ...]
    picks: tuple[int, list[int]] | None = None
    cast: tuple[torch.dtype, torch.dtype] | None = None

    def read(self, wanted: Sequence[Indices]) -> Read:
        if self.picks:
            axis, picks = self.picks
            wanted = [*wanted[:axis], [picks[at] for at in wanted[axis]], *wanted[axis + 1 :]]
        read = self.view.read(wanted)
        if not self.cast:
            return read
        old, new = self.cast
        return Read(read.slices, lambda f: read.build(f).view(old).to(new).view(BITS[new.itemsize]))


@dataclass(frozen=True)
class Joined:
    """Views end to end along an axis, each with its length there."""

    views: list[tuple[View, int]]
    axis: int
    shape: tuple[int, ...]

    def read(self, wanted: Sequence[Indices]) -> Read:
        reads, start, along = [], 0, wanted[self.axis]
        for view, length in self.views:
            own = along[
                bisect.bisect_left(along, start) : bisect.bisect_left(along, start + length)
            ]
            if own:
                shifted: Indices = (
                    range(own.start - start, own.stop - start)
                    if isinstance(own, range)
                    else [index - start for index in own]
                )
                reads.append(view.read([*wanted[: self.axis], shifted, *wanted[self.axis + 1 :]]))
            start += length
        slices = [part for read in reads for part in read.slices]
        return Read(slices, lambda f: torch.cat([read.build(f) for read in reads], self.axis))


@dataclass(frozen=True)
class Permuted:
    """An array with its axes in another order."""

    array: Values
    order: list[int]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[axis] for axis in self.order)

    def read(self, wanted: Sequence[Indices]) -> Read:
        read = self.array.read([wanted[self.order.index(axis)] for axis in range(len(wanted))])
        return Read(read.slices, lambda fetched: read.build(fetched).permute(self.order))
