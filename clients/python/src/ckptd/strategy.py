"""A MindSpore job's strategy files, read far enough to tell which replica sends each slice."""

import hashlib
import importlib
import io
import json
import math
import tarfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ckptd.errors import Error

_ACCUMULATOR = "accu_grads."


@dataclass(frozen=True)
class _Layout:
    mesh: tuple[int, ...]
    split_axes: frozenset[int]  # Counted from the right, as tensor maps count them.
    optimizer_shards: int  # 0 for none, -1 for one per replica.
    banded: bool  # A `field` split gives every rank its own rows, whatever the map says.

    def replicas(self, place: int, optimizer_sharded: bool) -> list[int]:
        """The places in the stage that hold the same slice as `place`."""
        if self.banded:
            return [place]
        peers, stride = [place], 1
        for axis, size in enumerate(reversed(self.mesh)):
            if axis not in self.split_axes:
                own = place // stride % size
                peers = [peer + (at - own) * stride for at in range(size) for peer in peers]
            stride *= size
        shards = len(peers) if self.optimizer_shards < 0 else self.optimizer_shards
        if not optimizer_sharded or not shards:
            return peers
        return peers[peers.index(place) % shards :: shards]


def _from_json(body: bytes) -> tuple[int, Iterator[tuple[str, _Layout]]]:
    document = json.loads(body)
    operators = document.get("parallel_strategy_item") or {"": {}}
    layouts = (
        (
            name,
            _Layout(
                tuple(item["dev_matrix"]),
                frozenset(item["tensor_map"]),
                item.get("opt_weight_shard_size", 0) if item.get("opt_weight_shard_step") else 0,
                item.get("field", 0) > 0,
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
                frozenset(axis for entry in item.tensor_map for axis in entry.dim),
                item.opt_weight_shard_size if item.opt_weight_shard_step else 0,
                item.field > 0,
            ),
        )
        for name, item in items
    )
    stages = [item.parallel_strategys.stage for item in document.parallel_strategy_item]
    return stages[0] if stages else 0, layouts


class Strategy:
    """Takes one file, merged or of one stage, or a folder of per-stage or per-rank files."""

    def __init__(self, path: Path) -> None:
        self.files: dict[str, bytes] = {}
        self._layouts: dict[tuple[int, str], _Layout] = {}
        found = sorted(path.iterdir()) if path.is_dir() else [path]
        suffixes = {".ckpt", ".json"} if path.is_dir() else {path.suffix.lower()}
        bodies = {file.read_bytes() for file in found if file.suffix.lower() in suffixes}
        for body in sorted(bodies):
            self._add(body)
        if not self.files:
            raise Error(f"{path} holds no MindSpore strategy; is the network compiled yet?")
        meshes = [layout.mesh for layout in self._layouts.values() if layout.mesh]
        self._stage_size = math.prod(meshes[0]) if meshes else 0

    def _add(self, body: bytes) -> None:
        is_json = body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
        if not is_json and not body.startswith(b"\x08"):
            return  # A group file.
        stage, layouts = (_from_json if is_json else _from_protobuf)(body)
        for name, layout in layouts:
            prefix, dash, rest = name.partition("-")
            self._layouts[(int(prefix), rest) if dash else (stage, name)] = layout
        name = f"{hashlib.sha256(body).hexdigest()[:16]}.{'json' if is_json else 'ckpt'}"
        self.files[f"strategy/{name}"] = body

    def leads_stage(self, rank: int) -> bool:
        return not self._stage_size or rank % self._stage_size == 0

    def sends(self, rank: int, name: str, shapes: Mapping[str, Sequence[int]]) -> bool:
        """`shapes` are those of the rank's slices. Names spread the work over the replicas."""
        if not self._stage_size:
            return True
        stage, place = divmod(rank, self._stage_size)
        layout = self._layouts.get((stage, name))
        if not layout:
            return place == choose(name, range(self._stage_size))
        # An accumulator's recorded optimizer sharding is true only if it is cut like its weight.
        weight = shapes.get(name.removeprefix(_ACCUMULATOR), shapes[name])
        return place == choose(name, layout.replicas(place, weight == shapes[name]))

    def as_tar(self) -> bytes:
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            for path, body in self.files.items():
                member = tarfile.TarInfo(path)
                member.size = len(body)
                archive.addfile(member, io.BytesIO(body))
        return stream.getvalue()


def choose(name: str, replicas: Sequence[int]) -> int:
    return replicas[zlib.crc32(name.encode()) % len(replicas)]
