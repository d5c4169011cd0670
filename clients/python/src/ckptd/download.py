"""Reading one view: it resumes after a break, and is checked against the server's SHA-256."""

import contextlib
import fcntl
import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from email.message import Message
from pathlib import Path
from typing import Any, BinaryIO

from ckptd.arrays import RawTensor
from ckptd.errors import Error, Unreachable, VerificationError
from ckptd.payload import BLOCK_SIZE
from ckptd.transport import Backoff, Params, Response, Transport
from ckptd.upload import Progress


class _Hasher:
    """Hashes on a thread of its own while the next block arrives."""

    def __init__(self, threads: ThreadPoolExecutor) -> None:
        self._threads = threads
        self._digest = hashlib.sha256()
        self._last: Future[None] | None = None

    def update(self, block: bytes) -> None:
        self._settle()
        self._last = self._threads.submit(self._digest.update, block)

    def _settle(self) -> None:
        if self._last:
            self._last.result()

    def hexdigest(self) -> str:
        self._settle()
        return self._digest.hexdigest()


def _is_at(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _alone_in(partial: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Ranks that share a folder may fetch the same file at once, so they take turns."""
    while True:
        with partial.open("a+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError:
                break
            # Whoever held the lock may have renamed this file to its target.
            if _is_at(file, partial):
                yield partial, file
                return
    # Where the file system has no locks, a private file gives up resuming instead.
    partial.unlink(missing_ok=True)
    private = partial.with_suffix(f".{uuid.uuid4().hex}.part")
    try:
        with private.open("a+b") as file:
            yield private, file
    finally:
        private.unlink(missing_ok=True)


class Download:
    """`path` must name its version by id. `digest_path`, if given, serves its SHA-256."""

    def __init__(
        self,
        transport: Transport,
        path: str,
        params: Params,
        headers: Mapping[str, str],
        digest_path: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._transport, self._path, self._params, self._headers = transport, path, params, headers
        self._progress, self._offset, self._digest_path = progress, 0, digest_path
        self._reply: Response | None = transport.retry(
            lambda: transport.open("GET", path, params, headers)
        )
        self.headers = self._reply.headers
        self.size = int(self.headers["Content-Length"])
        self.etag = self.headers.get("ETag", "")
        self._threads = ThreadPoolExecutor(1)
        self._hasher = _Hasher(self._threads) if digest_path else None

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

    def _receive(self, size: int) -> bytes:
        if not self._reply:
            rest = {**self._headers, "Range": f"bytes={self._offset}-", "If-Match": self.etag}
            self._reply = self._transport.open("GET", self._path, self._params, rest)
            if self._reply.status != 206 and self._offset:
                raise Error(
                    f"{self._transport.url} ignored a Range request; is a proxy in the way?"
                )
        if block := self._transport.read(self._reply, size):
            return block
        raise Unreachable(f"{self._transport.url} ended the download early")

    def _count(self, block: bytes) -> bytes:
        self._offset += len(block)
        if self._hasher:
            self._hasher.update(block)
        if self._progress:
            self._progress(self._offset, self.size)
        return block

    def _blocks(self, count: int) -> Iterator[bytes]:
        backoff, end = Backoff(self._transport.retries), self._offset + count
        while self._offset < end:
            try:
                block = self._receive(min(end - self._offset, BLOCK_SIZE))
            except Error as error:
                self._hang_up()
                backoff.pause_or_raise(error)
            else:
                backoff.progressed()
                yield self._count(block)

    def read(self, count: int) -> memoryview:
        if count > self.size - self._offset:
            raise VerificationError(f"{self._path} is shorter than its header says")
        room, used = memoryview(bytearray(count)), 0
        for block in self._blocks(count):
            room[used : used + len(block)] = block
            used += len(block)
        return room

    def verify(self) -> None:
        if self._hasher and self._digest_path:
            wanted = self._transport.fetch("GET", self._digest_path, self._params, self._headers)
            if self._hasher.hexdigest() != wanted[:64].decode():
                raise VerificationError(f"{self._path} arrived with other bytes; download it again")

    def save(self, target: Path) -> None:
        """The target appears whole or not at all. What an earlier try left is continued."""
        identity = hashlib.sha256(f"{target.name} {self.etag}".encode()).hexdigest()[:24]
        target.parent.mkdir(parents=True, exist_ok=True)
        with _alone_in(target.with_name(f".ckptd-{identity}.part")) as (partial, file):
            if file.seek(0, os.SEEK_END) > self.size:
                file.truncate(0)
            file.seek(0)
            while block := file.read(BLOCK_SIZE):
                self._hang_up()
                self._count(block)
            file.writelines(self._blocks(self.size - self._offset))
            file.flush()
            try:
                self.verify()
            except VerificationError:
                partial.unlink()
                raise
            os.replace(partial, target)

    def tensors(self) -> Iterator[tuple[str, RawTensor]]:
        """Decodes a safetensors view while it arrives."""
        text = self.read(int.from_bytes(self.read(8), "little"))
        entries: dict[str, Any] = json.loads(bytes(text))
        metadata = entries.pop("__metadata__", {})
        for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
            start, end = entry["data_offsets"]
            data, int4 = self.read(end - start), metadata.get(name) == "Int4"
            yield name, RawTensor(entry["dtype"], tuple(entry["shape"]), data, int4)
        self.verify()
