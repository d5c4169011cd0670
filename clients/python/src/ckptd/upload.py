"""Sending one file, and continuing it where the server's durable bytes end."""

import base64
import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ckptd import names
from ckptd.errors import Error, ServerError, VerificationError
from ckptd.payload import Payload
from ckptd.transport import Backoff, Params, Transport

Progress = Callable[[int, int], None]
"""Gets the bytes done and the bytes in all."""


def _sha256(payload: Payload, start: int) -> bytes:
    digest = hashlib.sha256()
    for block in payload.blocks(start):
        digest.update(block)
    return digest.digest()


def open_manifest(transport: Transport, reference: str, attempt: str | None) -> dict[str, Any]:
    """The attempt's manifest; an empty one if it has not begun or the token may not look."""
    try:
        return transport.json("GET", names.version_path(reference), {"attempt": attempt})
    except ServerError as error:
        if error.status != 403 and error.code != "not_found":
            raise
        return {"files": [], "uploads": []}


def received_bytes(manifest: Mapping[str, Any], path: str, size: int) -> int:
    for upload in manifest["uploads"]:
        if upload["path"] == path and upload["received"] < upload["bytes"] == size:
            return int(upload["received"])
    return 0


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

    def run(self, start: int = 0) -> dict[str, Any]:
        """A `start` past 0 vouches that the server's first bytes came from this very payload."""
        backoff = Backoff(self.transport.retries)
        while True:
            try:
                entry = self._send_from(start)
                break
            except Error as error:
                if start and isinstance(error, ServerError) and "received" in error.problem:
                    start = 0
                    continue
                backoff.pause_or_raise(error)
            if self._sent > start:
                durable = self._durable()
                if durable > start:
                    backoff.progressed()
                start = durable
        if start and self.verify and self._take_back_if_wrong():
            return self.transport.retry(lambda: self._send_from(0))
        return entry

    def _take_back_if_wrong(self) -> bool:
        """A request that was cut off never reached the check of its Content-Digest."""
        attempt = {"attempt": self.params.get("attempt")}
        stored = self.transport.fetch("GET", names.digest_path(self.reference, self.path), attempt)
        if stored[:64].decode() == _sha256(self.payload, 0).hex():
            return False
        try:
            self.transport.fetch("DELETE", names.file_path(self.reference, self.path), attempt)
        except Error as cause:
            raise VerificationError(
                f"{self.path} arrived with other bytes and could not be taken back; "
                f"delete {self.reference}: {cause}"
            ) from cause
        return True

    def _durable(self) -> int:
        manifest = open_manifest(self.transport, self.reference, self.params.get("attempt"))
        durable = received_bytes(manifest, self.path, self.payload.size)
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
            digest = base64.b64encode(_sha256(self.payload, start)).decode()
            headers["Content-Digest"] = f"sha-256=:{digest}:"
        path = names.file_path(self.reference, self.path)
        reply = self.transport.open("PUT", path, self.params, headers, self._blocks(start))
        return self.transport.decode(self.transport.read(reply))
