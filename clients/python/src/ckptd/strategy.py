"""A MindSpore job's strategy, read far enough to tell which ranks should hold copies of a slice."""

import copy
import hashlib
import importlib
import io
import json
import math
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ckptd.errors import Error

Shapes = Mapping[str, Sequence[int]]

_ACCUMULATOR = "accu_grads"
# State that the server is known to cut like its weight. Any other is sent by every rank.
_STATE = {
    _ACCUMULATOR,
    "adam_m",
    "adam_v",
    "exp_avg",
    "exp_avg_sq",
    "moment1",
    "moment2",
    "moments",
}


@dataclass(frozen=True)
class _Layout:
    mesh: tuple[int, ...]
    tensor_map: tuple[int, ...]  # Axes are counted from the right.
    optimizer_shards: int  # 0 for none, -1 for one per replica.
    bands: int  # A `field` split gives every rank its own rows, whatever the map says.
    rows: tuple[int, ...] = ()  # Of each share, under a manual split.

    def replicas(self, place: int, optimizer_sharded: bool) -> list[int]:
        """The places in the stage that hold the same slice as `place`."""
        if self.bands:
            return [place]
        peers, stride = [place], 1
        for axis, size in enumerate(reversed(self.mesh)):
            if axis not in self.tensor_map:
                own = place // stride % size
                peers = [peer + (at - own) * stride for at in range(size) for peer in peers]
            stride *= size
        shards = len(peers) if self.optimizer_shards < 0 else self.optimizer_shards
        if not optimizer_sharded or not shards:
            return peers
        return peers[peers.index(place) % shards :: shards]


def _nest(entry: Sequence[Any]) -> list[list[int]] | None:
    """The axes that cut each dimension. The compiler gives every axis a dimension of its own, and
    all but the last of one nest then have slices of length 1."""
    mesh, tensor_map, whole, lengths = entry[0], entry[1], entry[6], entry[7]
    nests: list[list[int]] = []
    left = list(zip(tensor_map, lengths, strict=False))
    for wanted in whole:
        nests.append([])
        covered = length = 1
        while left and length == 1 and (covered < wanted or not nests[-1]):
            axis, length = left.pop(0)
            nests[-1].append(axis)
            covered *= length * (mesh[-1 - axis] if axis >= 0 else 1)
        if covered != wanted or not nests[-1] or (-1 in nests[-1] and len(nests[-1]) > 1):
            return None
    return None if left else nests


def _describe(
    entry: Sequence[Any], shape: Sequence[int], group_size: Callable[[str], int]
) -> dict[str, Any] | None:
    """An entry of `parameter_layout_dict` as a strategy file has it. It lacks the rows of an
    uneven split, so that gives None."""
    mesh, tensor_map, _, bands, uniform, group = entry[:6]
    if not mesh or not uniform:
        return None
    item = {"dev_matrix": mesh, "tensor_map": tensor_map, "field": bands}
    if len(tensor_map) != len(shape):
        if len(entry) < 8 or not (nests := _nest(entry)):
            return None
        item["nested_tensor_map"] = nests
    peers = _Layout(tuple(mesh), tuple(tensor_map), 0, bands).replicas(0, False)
    if group and len(peers) > 1:
        item["opt_weight_shard_step"] = peers[-1] // (len(peers) - 1)
        item["opt_weight_shard_size"] = group_size(group)
    return item


def _from_json(body: bytes) -> tuple[int, Iterator[tuple[str, _Layout]]]:
    document = json.loads(body)
    operators = document.get("parallel_strategy_item") or {"": {}}
    layouts = (
        (
            name,
            _Layout(
                tuple(item["dev_matrix"]),
                tuple(item["tensor_map"]),
                item.get("opt_weight_shard_size", 0) if item.get("opt_weight_shard_step") else 0,
                item.get("field", 0),
                tuple(item.get("param_split_shape") or ()),
            ),
        )
        for name, item in document.get("parallel_layout_item", {}).items()
    )
    return next(iter(operators.values())).get("stage", 0), layouts


def _from_protobuf(body: bytes) -> tuple[int, Iterator[tuple[str, _Layout]]]:
    schema = importlib.import_module("mindspore.train.node_strategy_pb2")
    document = schema.ParallelStrategyMap.FromString(body)
    items = [(item.param_name, item.parallel_layouts) for item in document.parallel_layout_item]
    layouts = (
        (
            name,
            _Layout(
                tuple(size for matrix in item.dev_matrix for size in matrix.dim),
                tuple(axis for entry in item.tensor_map for axis in entry.dim),
                item.opt_weight_shard_size if item.opt_weight_shard_step else 0,
                item.field,
                tuple(rows for split in item.param_split_shape for rows in split.dim),
            ),
        )
        for name, item in items
    )
    stages = [item.parallel_strategys.stage for item in document.parallel_strategy_item]
    return stages[0] if stages else 0, layouts


class Strategy:
    """Takes one file, merged or of one stage, or a folder of per-stage or per-rank files.

    With no path it is empty, and so false: every tensor is whole on each rank that has it.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.files: dict[str, bytes] = {}
        self._layouts: dict[tuple[int, str], _Layout] = {}
        self._stage_size = 0
        self.confirmed = False  # Whether the compiled network is known to be cut as this says.
        if not path:
            return
        found = sorted(path.iterdir()) if path.is_dir() else [path]
        suffixes = {".ckpt", ".json"} if path.is_dir() else {path.suffix.lower()}
        bodies = {file.read_bytes() for file in found if file.suffix.lower() in suffixes}
        for body in sorted(bodies):
            self._add(body)
        if not self.files:
            raise Error(f"{path} holds no MindSpore strategy; is the network compiled yet?")

    def __bool__(self) -> bool:
        return bool(self.files)

    def _add(self, body: bytes) -> None:
        is_json = body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
        if not is_json and not body.startswith(b"\x08"):
            return  # A group file.
        stage, layouts = (_from_json if is_json else _from_protobuf)(body)
        for name, layout in layouts:
            prefix, dash, rest = name.partition("-")
            self._layouts[(int(prefix), rest) if dash else (stage, name)] = layout
            if layout.mesh and not self._stage_size:
                self._stage_size = math.prod(layout.mesh)
        name = f"{hashlib.sha256(body).hexdigest()[:16]}.{'json' if is_json else 'ckpt'}"
        self.files[f"strategy/{name}"] = body

    def _stage_of(self, rank: int) -> int:
        return rank // self._stage_size if self._stage_size else 0

    def leads_stage(self, rank: int) -> bool:
        return not self._stage_size or rank % self._stage_size == 0

    def completed(
        self,
        rank: int,
        compiled: Mapping[str, Sequence[Any]],
        shapes: Shapes,
        group_size: Callable[[str], int],
    ) -> "Strategy":
        """With one more file for what `parameter_layout_dict` knows and the files leave out, as
        they do frozen weights by default."""
        entries, size = {}, self._stage_size
        if self._layouts and not size:
            return self  # A pipeline-only job cuts nothing.
        for name in sorted(compiled.keys() & shapes.keys()):
            # In a strategy, a hyphen ends the stage's number.
            if "-" in name or math.prod(shapes[name]) == 1:
                continue
            if size and (rank // size, name) in self._layouts:
                continue
            item = _describe(compiled[name], shapes[name], group_size)
            if item:
                size = size or math.prod(item["dev_matrix"])
                if math.prod(item["dev_matrix"]) == size:
                    entries[f"{rank // size}-{name}"] = item
        whole = copy.copy(self)
        whole.files, whole._layouts = dict(self.files), dict(self._layouts)
        if entries:
            whole._add(json.dumps({"parallel_layout_item": entries}).encode())
        whole.confirmed = bool(whole and compiled) and all(
            self._agrees(rank, name, compiled.get(name)) for name in shapes
        )
        return whole

    def _agrees(self, rank: int, name: str, entry: Sequence[Any] | None) -> bool:
        """Whether the files are silent on that parameter, or say what its compiled layout does."""
        layout = self._layouts.get((self._stage_of(rank), name))
        if not layout:
            return True
        stated = (layout.mesh, layout.tensor_map, bool(layout.optimizer_shards))
        return entry is not None and stated == (tuple(entry[0]), tuple(entry[1]), bool(entry[5]))

    def names(self, rank: int, name: str) -> bool:
        return (self._stage_of(rank), name) in self._layouts

    def slice_of(self, rank: int, name: str, shapes: Shapes) -> str:
        """A text that is the same on the ranks that should hold copies of this rank's slice.

        `shapes` are those of the rank's slices. Only digests show whether the copies are equal.
        """
        alone = f"rank {rank}"
        if not self._stage_size:
            return alone if self._layouts else "whole"
        stage, place = divmod(rank, self._stage_size)
        prefix, _, weight = name.partition(".")
        like_weight = shapes.get(weight, shapes[name]) == shapes[name]
        layout = self._layouts.get((stage, name))
        if not layout and prefix in _STATE and (like_weight or prefix == _ACCUMULATOR):
            layout = self._layouts.get((stage, weight))
        if not layout:
            # The server may read it as some weight's state, and then needs each of its slices.
            marks = [at for at, letter in enumerate(name) if letter in "._"]
            parts = [part for at in marks for part in (name[:at], name[at + 1 :])]
            return alone if any((stage, part) in self._layouts for part in parts) else "whole"
        # An accumulator's recorded optimizer sharding is true only if it is cut like its weight.
        first = layout.replicas(place, like_weight or prefix != _ACCUMULATOR)[0]
        cut = (layout.mesh, layout.tensor_map, layout.optimizer_shards, layout.bands, layout.rows)
        return f"{first} of {hashlib.sha256(json.dumps(cut).encode()).hexdigest()[:16]}"

    def as_tar(self) -> bytes:
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            for path, body in self.files.items():
                member = tarfile.TarInfo(path)
                member.size = len(body)
                archive.addfile(member, io.BytesIO(body))
        return stream.getvalue()
