"""The common part of the hooks for trainers that write their checkpoints as files."""

import contextlib
import json
import os
import time
import uuid
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, SupportsFloat

from ckptd import launch
from ckptd.client import Client, Json, PathLike
from ckptd.errors import Error, FileInTheWay
from ckptd.folders import OWN_PREFIX
from ckptd.payload import BLOCK_SIZE, FilePayload, Payload
from ckptd.retention import Retention
from ckptd.saver import PendingSave, Saver
from ckptd.spool import SaveInfo

# Spares the processes that share a folder from each fetching the same version.
_RECEIPT = f"{OWN_PREFIX}resumed.json"


class HeldFile:
    """A file that stays readable when the trainer deletes it, because it is kept open."""

    def __init__(self, path: Path) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def blocks(self, start: int = 0) -> Iterator[memoryview]:
        try:
            while start < self.size:
                block = os.pread(self._descriptor, min(BLOCK_SIZE, self.size - start), start)
                if not block or self._current_stamp() != self._stamp:
                    raise Error(f"{self._path} was written again before it had been copied")
                start += len(block)
                yield memoryview(block)
        except OSError as cause:
            raise Error(f"cannot read {self._path}: {cause.strerror}") from cause


def new_attempt() -> str:
    shared, salt = launch.shared_attempt(), uuid.uuid4().hex
    return launch.as_name(f"{shared}-{salt}" if shared else salt)


def _receipt(manifest: Json, folder: Path) -> str:
    stamps = [FilePayload(folder / file["path"]).stamp for file in manifest["files"]]
    return json.dumps([manifest["id"], stamps])


class FileHook:
    def __init__(
        self,
        run: str,
        *,
        keep_last: int | None = None,
        keep_every_minutes: int | None = None,
        keep_best: Json | None = None,
        client: Client | None = None,
        spool_dir: PathLike | None = None,
        max_pending: int = 8,
        exit_timeout: float = 600,
    ) -> None:
        super().__init__()
        self._run, self._client = run, client or Client(retries=3)
        self._retention = Retention(keep_last, keep_every_minutes, keep_best)
        self._spool_dir, self._max_pending = spool_dir, max_pending
        self._exit_timeout = exit_timeout
        self._savers: dict[int, Saver] = {}  # By process, since threads do not survive a fork.
        self._start(new_attempt())

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_savers": {}}

    @property
    def _saver(self) -> Saver:
        if os.getpid() not in self._savers:
            self._savers[os.getpid()] = Saver(
                self._client, self._run, self._spool_dir, self._max_pending, self._exit_timeout
            )
            self._savers[os.getpid()].set_retention(self._retention, sends=False)
        return self._savers[os.getpid()]

    def _start(self, attempt: str) -> None:
        """Begins a launch. Its processes pass the same attempt."""
        self._attempt = attempt
        self._attempts: dict[int, str] = {}  # Under which each step was saved.

    def _attempt_for(self, step: int) -> str:
        """For a new save. If training has gone back, a new attempt gives its saves fresh names."""
        if self._attempts and step <= next(reversed(self._attempts)):
            self._attempt = launch.as_name(f"{self._attempt}-{step}")
            self._attempts = {old: one for old, one in self._attempts.items() if old < step}
        self._attempts[step] = self._attempt
        return self._attempt

    def _submit(
        self, step: int, rank: int, files: Mapping[str, Payload], paths: list[str], metadata: Json
    ) -> None:
        """`paths` are those of all processes. Call `_attempt_for` first."""
        if rank == 0 and len(self._attempts) == 1:
            self._saver.set_retention(self._retention, sends=True)
        info = SaveInfo(step, self._attempt, rank, None, time.time(), metadata, paths=paths)
        self._saver.submit(info, files)

    def _pull(self, manifest: Json, folder: Path) -> Path:
        """Returns where the version now lies: beside `folder`, if that holds another save."""
        beside = folder.with_name(f"{folder.name}-{manifest['id'][:8]}")
        for place in (folder, beside):
            with contextlib.suppress(OSError):
                if (place / _RECEIPT).read_text() == _receipt(manifest, place):
                    return place
        pinned = f"{self._run}/{manifest['id']}"
        try:
            self._client.pull(pinned, folder)
        except FileInTheWay:
            self._client.pull(pinned, folder := beside)
        (folder / _RECEIPT).write_text(_receipt(manifest, folder))
        return folder

    def score(self, step: int, scores: Mapping[str, SupportsFloat]) -> None:
        """Records scores for the save of that step, before or after it is made."""
        self._saver.score(self._attempts.get(step, self._attempt), step, scores)

    def pending(self) -> list[PendingSave]:
        """The saves that are not committed yet, the oldest first, each with the reason."""
        return self._saver.pending()

    def wait(self, timeout: float | None = None) -> None:
        """Returns once every save is committed. Raises SaveError for one refused or too late."""
        self._saver.wait(timeout)
