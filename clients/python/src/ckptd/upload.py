"""Sending one file, and continuing it where the server's durable bytes end."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import xxhash

from ckptd import names
from ckptd.delta import Body, Delta
from ckptd.errors import Error, ServerError
from ckptd.payload import MemoryPayload, Payload
from ckptd.spans import blocks_between
from ckptd.transport import Backoff, Params, Transport, is_passing

Progress = Callable[[int, int], None]
"""Gets the bytes done and the bytes in all."""

# The base may not be read, its records do not fit in memory, its bytes made another file, or the
# server failed in a way that it did not foresee.
_BLAMES_BASE = {403, 413, 422, 500}


def open_manifest(transport: Transport, reference: str, attempt: str | None) -> dict[str, Any]:
    """The attempt's manifest; an empty one if it has not begun or the token may not look."""
    try:
        return transport.json("GET", names.version_path(reference), {"attempt": attempt})
    except ServerError as error:
        if error.status != 403 and error.code != "not_found":
            raise
        return {"files": [], "uploads": []}


@dataclass
class FileUpload:
    transport: Transport
    reference: str
    path: str
    payload: Payload
    params: Params
    headers: Mapping[str, str]
    verify: bool
    progress: Progress | None = None
    delta: Delta | None = None
    _sent: int = 0
    _first_checksum: bytes | None = None
    _hashed: tuple[xxhash.xxh3_128, int] = field(default_factory=lambda: (xxhash.xxh3_128(), 0))

    def resume_point(self, manifest: Mapping[str, Any]) -> int:
        """Without the whole file's checksum, the server wants some stored bytes again."""
        for upload in manifest["uploads"]:
            if upload["path"] == self.path and upload["bytes"] == self.payload.size:
                return int(upload["stored" if self.verify else "received"])
        return 0

    def run(self, start: int = 0) -> dict[str, Any]:
        """If the server's first `start` bytes turn out to be others, or the base to be of no use,
        it sends the whole file."""
        if self.verify and isinstance(self.payload, MemoryPayload):
            # Arrays have no time of modification, so only reading them twice shows a change.
            self._first_checksum = self._checksum_up_to(self.payload.size).digest()
        backoff = Backoff(self.transport.retries)
        while True:
            try:
                return self._send_from(start)
            except Error as error:
                status = error.status if isinstance(error, ServerError) else None
                if start and (status == 422 or error.code == "cannot_resume"):
                    start = 0
                    continue
                # Whatever fails again and again may be the reading of the base.
                is_last = is_passing(error) and backoff.gives_up(error)
                if self.delta and (status in _BLAMES_BASE or error.code == "bad_base" or is_last):
                    self.delta, start = None, 0
                    continue
                backoff.pause_or_raise(error)
            if self._sent > start:
                durable = self._durable()
                if durable > start:
                    backoff.progressed()
                start = durable

    def _durable(self) -> int:
        manifest = open_manifest(self.transport, self.reference, self.params.get("attempt"))
        durable = self.resume_point(manifest)
        return durable if durable <= self._sent else 0

    def _blocks(self, start: int) -> Iterator[Any]:
        for block in self.payload.blocks(start):
            self._sent += block.nbytes
            yield block
            if self.progress:
                self.progress(self._sent, self.payload.size)

    def _unchanged(self, blocks: Iterator[Any], checksum: xxhash.xxh3_128) -> Iterator[Any]:
        """Fails before the delta's end goes out, so a torn file is never whole."""
        yield from blocks
        if self._first_checksum and checksum.digest() != self._first_checksum:
            raise Error(
                f"the arrays of {self.path} changed while they were being uploaded; pause what "
                "writes to them, or upload a copy"
            )

    def _checksum_up_to(self, start: int) -> xxhash.xxh3_128:
        """Tries that get no further read the start only once."""
        checksum, end = self._hashed
        if end > start:
            checksum, end = xxhash.xxh3_128(), 0
        for block in blocks_between(self.payload, end, start):
            checksum.update(block)
        self._hashed = checksum, start
        return checksum.copy()

    def _send_from(self, start: int) -> dict[str, Any]:
        size, self._sent = self.payload.size, start
        params, length, blocks = self.params, size - start, self._blocks(start)
        if self.verify or self.delta:
            base, reuses = (self.delta.base, self.delta.reuses) if self.delta else (None, ())
            params = {**params, "delta": True, "bytes": size, "base": base}
            body, checksum = Body(reuses, start, size), self._checksum_up_to(start)
            length, blocks = body.size, body.blocks(self._unchanged(blocks, checksum), checksum)
        headers = {**self.headers, "Content-Length": str(length)}
        if start:
            headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
        path = names.file_path(self.reference, self.path)
        reply = self.transport.open("PUT", path, params, headers, blocks)
        return self.transport.decode(self.transport.read(reply))
