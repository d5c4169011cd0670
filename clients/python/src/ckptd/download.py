"""Reading one view: it resumes after a break, and each block is checked against its CRC-32."""

import contextlib
import functools
import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from email.message import Message
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote_to_bytes

from ckptd import blocks
from ckptd.arrays import RawTensor, new_pages
from ckptd.blocks import BLOCK_SIZE, SUM_SIZE
from ckptd.errors import Error, VerificationError
from ckptd.folders import OWN_PREFIX
from ckptd.locks import locked
from ckptd.transport import Params, Response, Transport, query
from ckptd.upload import Progress

_HUGE_PAGE = 2 << 20


def _new_room(size: int) -> memoryview:
    """A bytearray is zeroed page by page when it is made, while no other thread can run."""
    return memoryview(new_pages(size) if size >= _HUGE_PAGE else bytearray(size))


@contextlib.contextmanager
def _alone_in(partial: Path, resumable: bool) -> Iterator[tuple[Path, BinaryIO]]:
    """Ranks that share a folder may fetch the same file at once, so they take turns."""
    if resumable:
        with locked(partial) as (file, alone):
            if alone:
                yield partial, file
                return
        partial.unlink(missing_ok=True)
    # Where the file system has no locks, a private file gives up resuming instead.
    private = partial.with_suffix(f".{uuid.uuid4().hex}.part")
    try:
        with private.open("a+b") as file:
            yield private, file
    finally:
        private.unlink(missing_ok=True)
        private.with_suffix(".sums").unlink(missing_ok=True)


def _request_range(
    transport: Transport,
    path: str,
    params: Params,
    headers: Mapping[str, str],
    start: int,
    end: int | None,
) -> Response:
    wanted = f"bytes={start}-{'' if end is None else end - 1}"
    reply = transport.open("GET", path, params, {**headers, "Range": wanted})
    if reply.status != 206 and start:
        blocks.hang_up(reply)
        raise Error(f"{transport.url} ignored a Range request; is a proxy in the way?")
    return reply


class Download:
    """It is continued only under the first reply's ETag, so it never joins two files."""

    def __init__(
        self,
        transport: Transport,
        path: str,
        params: Params,
        headers: Mapping[str, str],
        verify: bool,
        progress: Progress | None = None,
    ) -> None:
        params = {**params, "checksums": "crc32" if verify else None}
        self._path, self._progress, self._sum_size = path, progress, SUM_SIZE if verify else 0
        reply = transport.retry(lambda: transport.open("GET", path, params, headers))
        self.headers, length = reply.headers, reply.length_remaining
        self.etag = self.headers.get("ETag", "")
        if length is None or length < self._sum_size:
            blocks.hang_up(reply)
            raise VerificationError(f"{path} came without its length; is a proxy in the way?")
        self._count = length // (BLOCK_SIZE + self._sum_size) + 1
        self.size = length - self._count * self._sum_size
        tensor = self.headers.get("Tensor-Dtype", "") + self.headers.get("Tensor-Shape", "").strip()
        seed = zlib.crc32(unquote_to_bytes(path + query(params)) + tensor.encode())
        request = functools.partial(
            _request_range, transport, path, params, {**headers, "If-Match": self.etag}
        )
        self._body = blocks.Body(transport, path, request, self._sum_size, seed, bool(self.etag))
        self._connection = blocks.Connection(self._body, reply)
        # The blocks that have arrived, what is left of the last one, and the bytes handed out.
        self._next, self._unread, self._offset = 0, memoryview(b""), 0
        self.metadata: dict[str, str] = {}  # Set by tensors().

    def __enter__(self) -> "Download":
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.hang_up()

    @property
    def file_name(self) -> str:
        message = Message()
        message["Content-Disposition"] = self.headers.get("Content-Disposition", "")
        return Path(message.get_filename() or "weights").name

    def _length_of(self, number: int) -> int:
        return min(self.size - number * BLOCK_SIZE, BLOCK_SIZE)

    def _advance(self) -> None:
        self._next += 1
        if self._progress:
            self._progress(min(self._next * BLOCK_SIZE, self.size), self.size)

    def _fill(self, rooms: list[memoryview], connections: int) -> None:
        """With the next bytes, checked. After an error their contents are unspecified."""
        self._offset += sum(map(len, rooms))
        empty = []
        for room in rooms:
            part, self._unread = self._unread[: len(room)], self._unread[len(room) :]
            room[: len(part)] = part
            empty.append(room[len(part) :])
        *wanted, last = blocks.cut(empty)
        number = self._next + len(wanted)
        if last or (self._offset == self.size and number < self._count):
            self._unread = memoryview(bytearray(self._length_of(number) - sum(map(len, last))))
            wanted.append([*last, self._unread] if self._unread else last)
        blocks.Spread(self._body, self._next, wanted, self._advance).run(
            self._connection, connections
        )

    def _read_each(self, counts: list[int], connections: int) -> list[memoryview]:
        if sum(counts) > self.size - self._offset:
            raise VerificationError(f"{self._path} is shorter than its header says")
        rooms = [_new_room(count) for count in counts]
        self._fill(rooms, connections)
        return rooms

    def read(self, count: int) -> memoryview:
        """The next bytes, checked."""
        return self._read_each([count], 1)[0]

    def skip_to(self, offset: int) -> None:
        """Moves on to a later byte, without fetching the blocks between."""
        if offset // BLOCK_SIZE > self._next:
            self._next, self._unread = offset // BLOCK_SIZE, memoryview(b"")
            self._offset = self._next * BLOCK_SIZE
        self.read(offset - self._offset)

    def _take_over(self, file: BinaryIO, sums: BinaryIO) -> None:
        """Keeps the blocks of an earlier try for as long as they match their sums."""
        file.seek(0)
        sums.seek(0)
        while self._next + 1 < self._count:
            block, checksum = file.read(BLOCK_SIZE), sums.read(self._sum_size)
            whole = len(block) == BLOCK_SIZE
            if not whole or not self._body.is_sound(self._next, [memoryview(block)], checksum):
                break
            self._connection.hang_up()
            self._advance()
        file.truncate(self._next * BLOCK_SIZE)
        sums.truncate(self._next * self._sum_size)

    def _write_rest(self, file: BinaryIO, sums: BinaryIO) -> None:
        """Each block is checked while it is written and the next one arrives."""
        rooms = [memoryview(bytearray(min(BLOCK_SIZE, self.size))) for _ in range(2)]
        checking: Future[None] | None = None
        with ThreadPoolExecutor(1) as threads:
            for number in range(self._next, self._count):
                room = rooms[number % 2][: self._length_of(number)]
                block = [room] if room else []
                checksum = self._connection.receive_unchecked(number, block)
                if checking:
                    checking.result()
                try:
                    checking = threads.submit(self._body.check, number, block, checksum)
                except RuntimeError:
                    # Executors take no work once the main thread has ended.
                    self._body.check(number, block, checksum)
                file.write(room)
                sums.write(checksum)
                self._advance()
        if checking:
            checking.result()

    def save(self, target: Path) -> None:
        """The target appears whole or not at all. What an earlier try left is continued."""
        identity = hashlib.sha256(f"{target.name} {self.etag}".encode()).hexdigest()[:24]
        target.parent.mkdir(parents=True, exist_ok=True)
        shared = target.with_name(f"{OWN_PREFIX}{identity}.part")
        with _alone_in(shared, bool(self.etag)) as (partial, file):
            sums_path = partial.with_suffix(".sums")
            try:
                with sums_path.open("a+b", buffering=0) as sums:
                    self._take_over(file, sums)
                    self._write_rest(file, sums)
            except VerificationError:
                sums_path.unlink()
                partial.unlink()
                raise
            file.flush()
            sums_path.unlink()
            os.replace(partial, target)

    def tensors(self, connections: int = 1) -> Iterator[tuple[str, RawTensor]]:
        """Receives each tensor of a safetensors view straight into memory of its own."""
        text = self.read(int.from_bytes(self.read(8), "little"))
        header: dict[str, Any] = json.loads(bytes(text))
        self.metadata = header.pop("__metadata__", {})
        entries = sorted(header.items(), key=lambda item: item[1]["data_offsets"])
        spans = (entry["data_offsets"] for _, entry in entries)
        rooms = self._read_each([end - start for start, end in spans], connections)[::-1]
        for name, entry in entries:
            int4 = self.metadata.get(name) == "Int4"
            yield name, RawTensor(entry["dtype"], tuple(entry["shape"]), rooms.pop(), int4)
