"""How the ranks of a save find out which tensors they may leave to one another.

Each rank holds its whole share, and first adds a list of its tensors' digests to the attempt. Once
every list is there, one rank compares them and adds the result, which names one sender for each
slice whose copies are equal. Nothing else lets a rank leave a tensor out. The result follows from
the lists alone, so any rank may make it.
"""

import hashlib
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ckptd.payload import MemoryPayload, Payload
from ckptd.spans import JoinedPayload, blocks_between

COMPARISON = ".replicas/comparison.json"
# Commit takes differing epoch counters for files of two saves, so those get this after their names.
OWN_SUFFIX = ".own"

_METADATA = "__metadata__"


def weights_path(rank: int) -> str:
    return f"rank_{rank}/model.safetensors"


def digests_path(rank: int) -> str:
    return f".replicas/digests-{rank}.json"


def _read_header(weights: Payload) -> tuple[dict[str, Any], int]:
    """A safetensors file's header, and where its data begins."""
    end = 8 + int.from_bytes(b"".join(map(bytes, blocks_between(weights, 0, 8))), "little")
    return json.loads(b"".join(map(bytes, blocks_between(weights, 8, end)))), end


def _encode(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), sort_keys=True).encode()


def list_digests(weights: Payload, slices: Mapping[str, str], statistics: Collection[str]) -> bytes:
    """`slices` gives each tensor a text that is the same on the ranks that should hold copies.

    That of a tensor that is cut has the form "SLICE of CUT".
    """
    header, base = _read_header(weights)
    tensors = {}
    for name, which in slices.items():
        entry = header[name]
        digest = hashlib.sha256(_encode([entry["dtype"], entry["shape"]]))
        for block in blocks_between(weights, *(base + offset for offset in entry["data_offsets"])):
            digest.update(block)
        is_value = math.prod(entry["shape"]) == 1
        kind = "value" if is_value else "statistic" if name in statistics else "array"
        tensors[name] = {"slice": which, "kind": kind, "sha256": digest.hexdigest()}
    return _encode(tensors)


def compare(lists: Iterable[bytes]) -> bytes:
    """Takes every rank's digests, in the order of the ranks.

    In the result, `senders` has the ranks that send each tensor which others may leave out.
    `differ` names the tensors whose copies differ; every rank that holds one sends it.
    """
    holders: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    first: dict[tuple[str, str], str] = {}
    kinds: dict[str, str] = {}
    differ = set()
    for rank, body in enumerate(lists):
        for name, tensor in json.loads(body).items():
            holders[name][tensor["slice"]].append(rank)
            kinds[name] = tensor["kind"]
            if first.setdefault((name, tensor["slice"]), tensor["sha256"]) != tensor["sha256"]:
                differ.add(name)
    # Where weights differ the ranks are no replicas, and their statistics may be slices too.
    if not any(kinds[name] == "array" for name in differ):
        differ = {name for name in differ if kinds[name] != "statistic"}
    senders = {
        # The name spreads the work over the replicas.
        name: [ranks[zlib.crc32(name.encode()) % len(ranks)] for ranks in slices.values()]
        for name, slices in holders.items()
        if name not in differ
        and kinds[name] != "value"
        # Slices of two cuts were not compared, yet they may be the same rows.
        and len({which.rpartition(" of ")[2] for which in slices}) == 1
    }
    return _encode({"senders": senders, "differ": sorted(differ)})


class Part(JoinedPayload):
    """What one rank sends of its safetensors file. With no comparison, that is every tensor."""

    def __init__(
        self, weights: Payload, rank: int, comparison: bytes | None, epochs: Collection[str]
    ) -> None:
        result = json.loads(comparison or "{}")
        senders = result.get("senders", {})
        renamed = set(epochs).intersection(result.get("differ", epochs))
        header, base = _read_header(weights)
        marks = header.pop(_METADATA)
        kept: dict[str, Any] = {_METADATA: {}}
        parts: list[tuple[Payload, int, int]] = []
        offset = 0
        for name, entry in header.items():
            if rank not in senders.get(name, [rank]):
                continue
            start, end = entry["data_offsets"]
            stored = name + OWN_SUFFIX if name in renamed else name
            kept[stored] = {**entry, "data_offsets": [offset, offset + end - start]}
            if name in marks:
                kept[_METADATA][stored] = marks[name]
            parts.append((weights, base + start, base + end))
            offset += end - start
        text = json.dumps(kept, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        head = MemoryPayload([len(text).to_bytes(8, "little") + text])
        super().__init__([(head, 0, head.size), *parts])
