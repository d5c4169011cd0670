"""Reading one view: it resumes after a break, and each block is checked against its CRC-32."""

import contextlib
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

from ckptd.arrays import RawTensor
from ckptd.errors import Error, Unreachable, VerificationError
from ckptd.locks import locked
from ckptd.transport import Backoff, Params, Response, Transport, query
from ckptd.upload import Progress

# The server's form for checksums=crc32. The last block is shorter, and may be empty.
BLOCK_SIZE, SUM_SIZE = 1 << 20, 4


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
        self._transport, self._path, self._params, self._headers = transport, path, params, headers
        self._progress, self._sum_size = progress, SUM_SIZE if verify else 0
        self._reply: Response | None = transport.retry(
            lambda: transport.open("GET", path, params, headers)
        )
        self.headers = self._reply.headers
        self.etag = self.headers.get("ETag", "")
        length = self._reply.length_remaining
        if length is None or length < self._sum_size:
            self._hang_up()
            raise VerificationError(f"{path} came without its length; is a proxy in the way?")
        self._count = length // (BLOCK_SIZE + self._sum_size) + 1
        self.size = length - self._count * self._sum_size
        tensor = self.headers.get("Tensor-Dtype", "") + self.headers.get("Tensor-Shape", "").strip()
        self._seed = zlib.crc32(unquote_to_bytes(path + query(params)) + tensor.encode())
        self._next, self._unread, self._offset = 0, memoryview(b""), 0
        self._threads = ThreadPoolExecutor(1)
        self._checking: Future[bool] | None = None
        self.metadata: dict[str, str] = {}  # Set by tensors().

    def __enter__(self) -> "Download":
        return self

    def __exit__(self, *_: object) -> None:
        self._hang_up()
        self._threads.shutdown()

    @property
    def file_name(self) -> str:
        message = Message()
        message["Content-Disposition"] = self.headers.get("Content-Disposition", "")
        return Path(message.get_filename() or "weights").name

    def _hang_up(self) -> None:
        if self._reply and not self._reply.closed:
            self._reply.close()
            self._reply.release_conn()
        self._reply = None

    def _length_of(self, number: int) -> int:
        return min(self.size - number * BLOCK_SIZE, BLOCK_SIZE)

    def _is_sound(self, number: int, block: bytes, checksum: bytes) -> bool:
        if not self._sum_size:
            return True
        crc = zlib.crc32(block, (self._seed + number) % 2**32)
        return crc.to_bytes(SUM_SIZE, "little") == checksum

    def _settle(self, sound: bool = True) -> None:
        """Waits for the check of the last block, which runs while the next one arrives."""
        if not sound or (self._checking and not self._checking.result()):
            raise VerificationError(f"{self._path} arrived with other bytes; download it again")

    def _receive(self, size: int) -> bytes:
        if not size:
            return b""
        if not self._reply:
            start = self._next * (BLOCK_SIZE + self._sum_size)
            rest = {**self._headers, "Range": f"bytes={start}-", "If-Match": self.etag}
            self._reply = self._transport.open("GET", self._path, self._params, rest)
            if self._reply.status != 206 and start:
                raise Error(
                    f"{self._transport.url} ignored a Range request; is a proxy in the way?"
                )
        if len(data := self._transport.read(self._reply, size)) < size:
            raise Unreachable(f"{self._transport.url} ended the download early")
        return data

    def _advance(self) -> None:
        self._next += 1
        if self._progress:
            self._progress(min(self._next * BLOCK_SIZE, self.size), self.size)

    def _take_block(self) -> tuple[bytes, bytes]:
        """The next block and its sum. It counts only after `_settle`."""
        backoff, number = Backoff(self._transport.retries), self._next
        while True:
            try:
                taken = self._receive(self._length_of(number)), self._receive(self._sum_size)
                break
            except Error as error:
                self._hang_up()
                if not self.etag:
                    raise
                backoff.pause_or_raise(error)
        if self._sum_size and number + 1 < self._count:
            self._settle()
            try:
                self._checking = self._threads.submit(self._is_sound, number, *taken)
            except RuntimeError:
                # Executors take no work once the main thread has ended, and a job's last save is
                # sent after that.
                self._settle(self._is_sound(number, *taken))
        else:
            self._settle(self._is_sound(number, *taken))
        self._advance()
        return taken

    def read(self, count: int) -> memoryview:
        """The next bytes, checked."""
        if count > self.size - self._offset:
            raise VerificationError(f"{self._path} is shorter than its header says")
        room, used = memoryview(bytearray(count)), 0
        while used < count:
            self._unread = self._unread or memoryview(self._take_block()[0])
            part, self._unread = self._unread[: count - used], self._unread[count - used :]
            room[used : used + len(part)] = part
            used += len(part)
        self._offset += count
        if self._offset == self.size and self._next < self._count:
            self._take_block()
        self._settle()
        return room

    def skip_to(self, offset: int) -> None:
        """Moves on to a later byte, without fetching the blocks between."""
        if offset // BLOCK_SIZE > self._next:
            self._hang_up()
            self._next, self._unread = offset // BLOCK_SIZE, memoryview(b"")
            self._offset = self._next * BLOCK_SIZE
        self.read(offset - self._offset)

    def _take_over(self, file: BinaryIO, sums: BinaryIO) -> None:
        """Keeps the blocks of an earlier try for as long as they match their sums."""
        file.seek(0)
        sums.seek(0)
        while self._next + 1 < self._count:
            block, checksum = file.read(BLOCK_SIZE), sums.read(self._sum_size)
            if len(block) < BLOCK_SIZE or not self._is_sound(self._next, block, checksum):
                break
            self._hang_up()
            self._advance()
        file.truncate(self._next * BLOCK_SIZE)
        sums.truncate(self._next * self._sum_size)

    def save(self, target: Path) -> None:
        """The target appears whole or not at all. What an earlier try left is continued."""
        identity = hashlib.sha256(f"{target.name} {self.etag}".encode()).hexdigest()[:24]
        target.parent.mkdir(parents=True, exist_ok=True)
        shared = target.with_name(f".ckptd-{identity}.part")
        with _alone_in(shared, bool(self.etag)) as (partial, file):
            sums_path = partial.with_suffix(".sums")
            try:
                with sums_path.open("a+b", buffering=0) as sums:
                    self._take_over(file, sums)
                    while self._next < self._count:
                        block, checksum = self._take_block()
                        file.write(block)
                        sums.write(checksum)
            except VerificationError:
                sums_path.unlink()
                partial.unlink()
                raise
            file.flush()
            sums_path.unlink()
            os.replace(partial, target)

    def tensors(self) -> Iterator[tuple[str, RawTensor]]:
        """Decodes a safetensors view while it arrives."""
        text = self.read(int.from_bytes(self.read(8), "little"))
        entries: dict[str, Any] = json.loads(bytes(text))
        self.metadata = entries.pop("__metadata__", {})
        for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
            start, end = entry["data_offsets"]
            data, int4 = self.read(end - start), self.metadata.get(name) == "Int4"
            yield name, RawTensor(entry["dtype"], tuple(entry["shape"]), data, int4)
