"""Many slices in one request, received straight into the caller's buffers."""

import hashlib
import http.client
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_to_bytes

from ckptd import names
from ckptd.download import BLOCK_SIZE, SUM_SIZE
from ckptd.errors import Error, Unreachable, VerificationError
from ckptd.transport import Backoff, Params, Response, query

if TYPE_CHECKING:
    from ckptd.client import Client

# A tensor's name, a slice such as "0:4,8:" or None for all of it, and where its bytes go.
Slice = tuple[str, str | None, Any]

_SLICES_PER_REQUEST = 100_000


def read_slices(client: "Client", reference: str, items: Iterable[Slice], **view: Any) -> None:
    """Fills each item's buffer, which is writable, contiguous and exactly as large as its slice.

    Name the version by its id, so that every request means the same one. Threads may call this
    at once. After an error the buffers' contents are unspecified.
    """
    path, remaining = f"{names.version_path(reference)}/slices", iter(items)
    params = {**view, "checksums": "crc32" if client.verify else None}
    while batch := list(itertools.islice(remaining, _SLICES_PER_REQUEST)):
        rooms = [_as_bytes(name, buffer) for name, _, buffer in batch]
        listed = [
            {"tensor": name, "slice": part, "bytes": room.nbytes}
            for (name, part, _), room in zip(batch, rooms, strict=True)
        ]
        body = json.dumps({"slices": listed}, separators=(",", ":")).encode()
        _Request(client, path, params, body).fill(rooms)


def _as_bytes(name: str, buffer: Any) -> memoryview:
    room = memoryview(buffer)
    if room.readonly or not room.c_contiguous:
        raise ValueError(f"the buffer for {name!r} must be writable and contiguous")
    return room.cast("B") if room.nbytes else memoryview(bytearray())


def _blocks(rooms: list[memoryview]) -> Iterator[list[memoryview]]:
    """The buffers, cut where the reply has its sums. The last block is short, or empty."""
    block: list[memoryview] = []
    left = BLOCK_SIZE
    for room in rooms:
        while len(room) >= left:
            yield [*block, room[:left]]
            room, block, left = room[left:], [], BLOCK_SIZE
        if room:
            block.append(room)
            left -= len(room)
    yield block


class _Request:
    """It is continued from the block that broke, and only under the first reply's ETag."""

    def __init__(self, client: "Client", path: str, params: Params, body: bytes) -> None:
        self._transport, self._path, self._params, self._body = client._http, path, params, body
        self._headers = {**client._headers, "Content-Type": "application/json"}
        self._sum = memoryview(bytearray(SUM_SIZE if client.verify else 0))
        label = unquote_to_bytes(path + query(params)) + hashlib.sha256(body).hexdigest().encode()
        self._seed = zlib.crc32(label)
        self._reply: Response | None = None

    def fill(self, rooms: list[memoryview]) -> None:
        size, backoff = sum(map(len, rooms)), Backoff(self._transport.retries)
        length = size + len(self._sum) * (size // BLOCK_SIZE + 1)
        try:
            for number, block in enumerate(_blocks(rooms)):
                while True:
                    try:
                        if not self._reply:
                            self._open(number * (BLOCK_SIZE + len(self._sum)), length)
                        self._receive_block(number, block)
                        break
                    except Error as error:
                        self._hang_up()
                        backoff.pause_or_raise(error)
                backoff.progressed()
        except BaseException:
            self._hang_up()
            raise
        assert self._reply
        self._reply.drain_conn()
        self._reply.release_conn()

    def _open(self, start: int, length: int) -> None:
        headers = {**self._headers, "Range": f"bytes={start}-"} if start else self._headers
        self._reply = self._transport.open("POST", self._path, self._params, headers, self._body)
        if self._reply.length_remaining != length - start:
            raise VerificationError(
                f"{self._path} came with another length; is a proxy in the way?"
            )
        self._headers.setdefault("If-Match", self._reply.headers.get("ETag", ""))

    def _hang_up(self) -> None:
        if self._reply:
            self._reply.close()
            self._reply.release_conn()
        self._reply = None

    def _receive(self, room: memoryview) -> None:
        # urllib3's own readinto receives into a new bytes object and copies that.
        source: http.client.HTTPResponse = self._reply._fp  # type: ignore[union-attr]
        try:
            received = source.readinto(room)
        except (OSError, http.client.HTTPException) as cause:
            raise self._transport.failure(cause) from cause
        if received < len(room):
            raise Unreachable(f"{self._transport.url} ended the download early")

    def _receive_block(self, number: int, block: list[memoryview]) -> None:
        crc = (self._seed + number) % 2**32
        for room in block:
            self._receive(room)
            if self._sum:
                crc = zlib.crc32(room, crc)
        if self._sum:
            self._receive(self._sum)
            if self._sum != crc.to_bytes(SUM_SIZE, "little"):
                raise VerificationError(f"{self._path} arrived with other bytes; read them again")
