"""Finding the bytes of a file that a committed version already has, by the server's digests."""

import bisect
import hashlib
import os
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from ckptd import names
from ckptd.delta import Delta, Reuse
from ckptd.errors import ServerError
from ckptd.folders import side_by_side
from ckptd.payload import Payload
from ckptd.spans import Read, Span, reading, safetensors_spans, zip_spans
from ckptd.transport import Transport, segment

Json = dict[str, Any]

SMALLEST_FILE = 4 << 10
"""Asking about a smaller file would take about as many bytes as sending it."""

# The server cuts a tensor into blobs of the first size, and gives the CRC-32 of the second.
_BLOB_SIZE, _HEAD_SIZE = 4 << 20, 4 << 10
# Among how many names on either side of a file's own the most similar is looked for.
_REACH_OF_TWIN = 16
# In how many of the base's files on either side of its own path a file's tensors are looked for.
_REACH_OF_PUSH, _REACH_OF_RANK = 64, 2


class Base:
    """Some files of one version. Threads may share it."""

    def __init__(self, run: str, files: Sequence[Json], jobs: int) -> None:
        self._reference, self._jobs = f"{run}/{files[0]['id']}", jobs
        self._files = {file["path"]: file for file in files}
        self._paths, self._bytes = sorted(self._files), sum(file["bytes"] for file in files)
        self._heads: set[tuple[int, int | None]] = set()
        self._places: dict[str, tuple[str, int]] = {}
        for file in files:
            for part in file["parts"]:
                self._heads.add((part["bytes"], part.get("head_crc32")))
                self._places.setdefault(part["sha256"], (file["path"], part["offset"]))
        self._sizes = {size for size, _ in self._heads}

    def delta(self, path: str, payload: Payload) -> Delta | None:
        """None if the base has nothing of the file."""
        if payload.size < SMALLEST_FILE:
            return None
        with reading(payload) as read:
            spans = self._candidates(path, read, payload.size)
            likely = sorted(span for span in spans if self._may_have(read, span))
            shares = [likely[job :: self._jobs] for job in range(self._jobs)]
            shared = side_by_side(
                lambda share: list(self._look_up(read, share)), shares, self._jobs
            )
            found = [reuse for reuses in shared for reuse in reuses]
        # The server lets a delta take no more bytes than the base has.
        reuses, end, allowance = [], 0, self._bytes
        for reuse in sorted(found, key=lambda reuse: (reuse.start, -reuse.size)):
            if reuse.start >= end and reuse.size <= allowance:
                reuses.append(reuse)
                end, allowance = reuse.start + reuse.size, allowance - reuse.size
        return Delta(self._reference, reuses) if reuses else None

    def _candidates(self, path: str, read: Read, size: int) -> set[Span]:
        """A safetensors file and a zip say where their tensors are. In any other file they are
        looked for where the base's file has them, counted from its start and from its end."""
        if tensors := safetensors_spans(read, size).values() or zip_spans(read, size):
            return {
                Span(tensor.start + done, min(tensor.size - done, _BLOB_SIZE))
                for tensor in tensors
                for done in range(0, tensor.size, _BLOB_SIZE)
            }
        near = _around(self._paths, path, _REACH_OF_TWIN)
        twin = self._files.get(path) or self._files[max(near, key=partial(_likeness, path))]
        return {
            Span(part["offset"] + shift, part["bytes"])
            for part in twin["parts"]
            for shift in (0, size - twin["bytes"])
            if 0 <= part["offset"] + shift <= size - part["bytes"]
        }

    def _may_have(self, read: Read, span: Span) -> bool:
        """Most bytes that have changed are told by their first few, and are never hashed."""
        if span.size not in self._sizes:
            return False
        if (span.size, None) in self._heads:
            return True
        head = b"".join(read(span.start, min(span.size, _HEAD_SIZE)))
        return (span.size, zlib.crc32(head)) in self._heads

    def _look_up(self, read: Read, spans: Iterable[Span]) -> Iterator[Reuse]:
        for span in spans:
            digest = hashlib.sha256()
            for block in read(span.start, span.size):
                digest.update(block)
            if place := self._places.get(digest.hexdigest()):
                yield Reuse(span.start, span.size, *place)


def _likeness(path: str, other: str) -> tuple[bool, int]:
    same_kind = os.path.splitext(path)[1] == os.path.splitext(other)[1]
    pairs = zip(path, other, strict=False)
    return same_kind, len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _around(ordered: Sequence[str], path: str, reach: int) -> Sequence[str]:
    at = bisect.bisect_left(ordered, path)
    return ordered[max(at - reach, 0) : at + reach]


def _neighbours(paths: Iterable[str], manifest: Json, reach: int) -> list[str]:
    """The version's files that sort within `reach` places of any of the paths. The last step's file
    of the same rank is among them, and so are the shards that a tensor may have moved from."""
    files = sorted(file["path"] for file in manifest["files"] if file["bytes"] >= SMALLEST_FILE)
    return sorted({file for path in paths for file in _around(files, path, reach)})


def _digests(transport: Transport, reference: str, path: str) -> Json | None:
    try:
        return transport.json("GET", f"{names.version_path(reference)}/digests/{segment(path)}")
    except ServerError:
        return None


def open_base(
    transport: Transport, reference: str, paths: Collection[str], of_rank: bool, jobs: int
) -> Base | None:
    """The files of that version that may share bytes with those at `paths`. None if there are none,
    or if the server refuses for any reason, since the files can always be sent whole. `of_rank`
    says that there is one path, and that the other ranks of a job ask for theirs."""
    if not paths:
        return None
    run, _ = names.split(reference)
    # A rank asks for its own file first, and so spares itself the list of all ranks' files.
    if of_rank and (own := _digests(transport, reference, *paths)):
        return Base(run, [own], jobs)
    try:
        manifest = transport.json("GET", names.version_path(reference))
    except ServerError:
        return None
    if not manifest["id"]:
        return None
    reach = _REACH_OF_RANK if of_rank else _REACH_OF_PUSH
    pinned, wanted = f"{run}/{manifest['id']}", _neighbours(paths, manifest, reach)
    listed = side_by_side(partial(_digests, transport, pinned), wanted, jobs)
    files = [file for file in listed if file]
    return Base(run, files, jobs) if files else None
