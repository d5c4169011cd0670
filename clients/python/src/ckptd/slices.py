"""Many slices in one request, received straight into the caller's buffers."""

import hashlib
import itertools
import json
import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_to_bytes

from ckptd import blocks, names
from ckptd.errors import VerificationError
from ckptd.transport import Params, Response, query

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
        _fill(client, path, params, body, rooms)


def _as_bytes(name: str, buffer: Any) -> memoryview:
    room = memoryview(buffer)
    if room.readonly or not room.c_contiguous:
        raise ValueError(f"the buffer for {name!r} must be writable and contiguous")
    return room.cast("B") if room.nbytes else memoryview(bytearray())


def _fill(
    client: "Client", path: str, params: Params, body: bytes, rooms: list[memoryview]
) -> None:
    """It is continued only under the first reply's ETag."""
    headers = {**client._headers, "Content-Type": "application/json"}
    size, sum_size = sum(map(len, rooms)), blocks.SUM_SIZE if client.verify else 0
    length = size + sum_size * (size // blocks.BLOCK_SIZE + 1)

    def request(start: int, _end: int | None) -> Response:
        rest = {**headers, "Range": f"bytes={start}-"} if start else headers
        reply = client._http.open("POST", path, params, rest, body)
        if reply.length_remaining != length - start:
            blocks.hang_up(reply)
            raise VerificationError(f"{path} came with another length; is a proxy in the way?")
        headers.setdefault("If-Match", reply.headers.get("ETag", ""))
        return reply

    label = unquote_to_bytes(path + query(params)) + hashlib.sha256(body).hexdigest().encode()
    source = blocks.Body(client._http, path, request, sum_size, zlib.crc32(label))
    connection = blocks.Connection(source)
    try:
        for number, block in enumerate(blocks.cut(rooms)):
            connection.receive(number, block)
    finally:
        connection.hang_up()
