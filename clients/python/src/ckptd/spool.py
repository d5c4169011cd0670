"""Saves that wait on local disk. Each is a folder with one rank's files and a description.

The description is written last, so a folder without one is debris. The process that works on a
save holds a lock on its folder; any other process may adopt an unlocked one.
"""

import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ckptd.payload import FilePayload, Payload

_DESCRIPTION = "save.json"


@dataclass(frozen=True)
class SaveInfo:
    step: int
    attempt: str
    rank: int
    ranks: int
    saved_at: float  # Seconds since the epoch.
    metadata: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # Commit parameters.


def _write(path: Path, blocks: Iterable[bytes | memoryview]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(blocks)
        file.flush()
        os.fsync(file.fileno())


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise
    except OSError:
        pass  # Some network file systems lock no folders. Uploading a save twice is harmless.
    return descriptor


class Save:
    def __init__(self, info: SaveInfo, files: Mapping[str, Payload]) -> None:
        self.info, self.files = info, files
        self.folder: Path | None = None
        self.sent = False  # Whether the server has taken these very files.
        self._descriptor: int | None = None

    def move_to_disk(self, spool: Path) -> None:
        """On OSError the save stays in memory."""
        folder = spool / f"rank-{self.info.rank}" / f"step-{self.info.step}-{uuid.uuid4().hex[:8]}"
        folder.mkdir(parents=True)
        self.folder, self._descriptor = folder, _lock(folder)
        try:
            for path, payload in self.files.items():
                _write(folder / "files" / path, payload.blocks())
            described = {"format": 1, "info": asdict(self.info), "files": list(self.files)}
            _write(folder / "unfinished", [json.dumps(described).encode()])
            (folder / "unfinished").rename(folder / _DESCRIPTION)
            self.files = {path: FilePayload(folder / "files" / path) for path in self.files}
        except OSError:
            self.discard()
            raise

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def discard(self) -> None:
        if self.folder:
            (self.folder / _DESCRIPTION).unlink(missing_ok=True)
            shutil.rmtree(self.folder, ignore_errors=True)
        self.folder = None
        self.release()

    @classmethod
    def _adopt(cls, folder: Path) -> "Save | None":
        descriptor = _lock(folder)
        try:
            described = json.loads((folder / _DESCRIPTION).read_text())
            files = {path: FilePayload(folder / "files" / path) for path in described["files"]}
        except FileNotFoundError:
            shutil.rmtree(folder, ignore_errors=True)
            os.close(descriptor)
            return None
        save = cls(SaveInfo(**described["info"]), files)
        save.folder, save._descriptor = folder, descriptor
        return save

    @classmethod
    def leftovers(cls, spool: Path, rank: int | None) -> Iterator["Save"]:
        """What ended processes left for that rank, or with None for any."""
        for folder in spool.glob(f"rank-{'*' if rank is None else rank}/step-*"):
            try:
                save = cls._adopt(folder)
            except (BlockingIOError, FileNotFoundError):
                continue
            if save:
                yield save
