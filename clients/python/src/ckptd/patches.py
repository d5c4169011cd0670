"""Patches: reading one, and applying it to the tensors of the version before. It needs numpy."""

import importlib
import json
import zlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ckptd.arrays import RawTensor
from ckptd.errors import VerificationError

if TYPE_CHECKING:
    from ckptd.client import Client

# A change's CRC-32 covers the blocks of this size that it touches.
_BLOCK_SIZE = 256 << 10


@dataclass(frozen=True)
class Change:
    """The elements of one tensor that have other values."""

    gaps: RawTensor
    values: RawTensor  # Of one dimension, in the tensor's dtype.
    crc: int

    def indices(self) -> Any:
        """Their places in the flattened tensor, rising, as a numpy array of int64."""
        numpy = importlib.import_module("numpy")
        return numpy.cumsum(_as_integers(self.gaps), dtype=numpy.int64)

    def apply(self, tensor: RawTensor) -> bool:
        """Changes the tensor in place, and returns whether it then reads as the server's does."""
        numpy = importlib.import_module("numpy")
        indices, values = self.indices(), _as_integers(self.values)
        if tensor.dtype != self.values.dtype or indices[-1] * values.itemsize >= len(tensor.data):
            return False
        numpy.frombuffer(tensor.data, values.dtype)[indices] = values
        starts = numpy.arange(0, len(tensor.data) + _BLOCK_SIZE, _BLOCK_SIZE)
        counts = numpy.diff(numpy.searchsorted(indices, starts // values.itemsize))
        crc = 0
        for start in starts[:-1][counts > 0].tolist():
            crc = zlib.crc32(tensor.data[start : start + _BLOCK_SIZE], crc)
        return crc == self.crc


@dataclass(frozen=True)
class Patch:
    from_id: str
    to_id: str
    removed: list[str]
    changes: dict[str, Change] = field(default_factory=dict)
    whole: dict[str, RawTensor] = field(default_factory=dict)

    def apply(self, tensors: dict[str, RawTensor]) -> None:
        """Turns the tensors of `from_id`, in place, into those of `to_id`. After a
        VerificationError they are those of neither."""
        for name, change in self.changes.items():
            if name not in tensors or not change.apply(tensors[name]):
                raise VerificationError(
                    f"tensor {name!r} is not that of version {self.to_id} after its patch; "
                    "load the version whole"
                )
        for name in self.removed:
            tensors.pop(name, None)
        tensors.update(self.whole)


def _as_integers(raw: RawTensor) -> Any:
    numpy = importlib.import_module("numpy")
    return numpy.frombuffer(raw.data, f"<u{len(raw.data) // raw.shape[0]}")


def read_patch(client: "Client", reference: str, against: str, **view: Any) -> Patch:
    """What turns the view of `against` into that of `reference`, checked in transit.

    If `against` is gone, this raises a ServerError whose code is `not_found`.
    """
    with client._open_view(
        reference, "patch.safetensors", {**view, "against": against}, None
    ) as download:
        entries = dict(download.tensors())
        metadata = download.metadata
    patch = Patch(metadata["from"], metadata["to"], json.loads(metadata["removed"]))
    for key, raw in entries.items():
        kind, _, name = key.partition("/")
        if kind == "whole":
            patch.whole[name] = raw
        elif kind == "gaps":
            crc = int(metadata[f"crc32/{name}"])
            patch.changes[name] = Change(raw, entries[f"values/{name}"], crc)
    return patch
