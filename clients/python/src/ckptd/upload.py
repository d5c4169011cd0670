"""Sending one file, and continuing it where the server's durable bytes end."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ckptd import names
from ckptd.errors import Error, ServerError
from ckptd.payload import Payload
from ckptd.transport import Backoff, Params, Transport, digest_field

Progress = Callable[[int, int], None]
"""Gets the bytes done and the bytes in all."""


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
    _sent: int = 0

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for block in self.payload.blocks():
            digest.update(block)
        return digest_field(digest.digest())

    def resume_point(self, manifest: Mapping[str, Any]) -> int:
        """Without the whole file's digest, the server wants some stored bytes again."""
        for upload in manifest["uploads"]:
            if upload["path"] == self.path and upload["bytes"] == self.payload.size:
                return int(upload["stored" if self.verify else "received"])
        return 0

    def run(self, start: int = 0) -> dict[str, Any]:
        """If the server's first `start` bytes turn out to be others, it sends the whole file."""
        backoff = Backoff(self.transport.retries)
        while True:
            try:
                return self._send_from(start)
            except Error as error:
                refused = isinstance(error, ServerError) and error.status == 422
                if start and (refused or error.code == "cannot_resume"):
                    start = 0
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

    def _send_from(self, start: int) -> dict[str, Any]:
        size, self._sent = self.payload.size, start
        headers = {**self.headers, "Content-Length": str(size - start)}
        if start:
            headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
        if self.verify:
            headers["Repr-Digest" if start else "Content-Digest"] = self._digest
        path = names.file_path(self.reference, self.path)
        reply = self.transport.open("PUT", path, self.params, headers, self._blocks(start))
        return self.transport.decode(self.transport.read(reply))
