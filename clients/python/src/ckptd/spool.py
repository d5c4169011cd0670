"""Saves that wait on local disk. Each is a folder with one rank's files and a description.

The description is written last, so a folder without one is debris. The process that works on a
save holds a lock on its folder; any other process may adopt an unlocked one. Only their
owner may read saves.
"""

import contextlib
import fcntl
import json
import logging
import os
import shutil
import socket
import stat
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ckptd import names
from ckptd.errors import Error
from ckptd.payload import FilePayload, Payload

log = logging.getLogger("ckptd")

WEIGHTS_ONLY = "weights_only"
"""The key of the metadata that marks a save with no optimizer."""

_DESCRIPTION = "save.json"
_SENDS_ALL = "sends-all"
_SCORES = "scores.json"
_STATUS = "status.json"
_LONGEST_STALL = 3600  # Seconds.


@dataclass(frozen=True)
class SaveInfo:
    step: int | None  # None if the user has named the version.
    attempt: str
    rank: int
    ranks: int | None  # None if the files have no ranks that the server could count.
    saved_at: float  # Seconds since the epoch.
    metadata: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # Commit parameters.
    # Which slice each tensor of the weights file is, if ranks are to compare them: see replicas.py.
    slices: dict[str, str] | None = None
    statistics: list[str] = field(default_factory=list)  # Batch norm's running ones.
    epochs: list[str] = field(default_factory=list)  # Counters that may differ between ranks.
    name: str | None = None  # The version's name, for a save with no step.
    paths: list[str] = field(default_factory=list)  # All ranks' files, which the commit waits for.
    commits: bool = True  # False if the rank only uploads, and another one commits.

    @property
    def label(self) -> str:
        return self.name or f"step {self.step}"


@dataclass(frozen=True)
class Status:
    """What the process that holds a save tells other processes about it."""

    reason: str = "uploading"  # Why it is not committed yet.
    stuck: bool = False  # Whether waiting for it is of no use.


def spool_of(run: str, spool_dir: str | os.PathLike[str] | None) -> Path:
    root = Path(spool_dir or os.environ.get("CKPTD_SPOOL") or "ckptd-spool")
    return root.absolute() / names.run_segment(run)


def _make_folders(folder: Path) -> None:
    """Path.mkdir would give the parents the default mode."""
    if not folder.is_dir():
        _make_folders(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def _holds_only_own_saves(root: Path) -> bool:
    return not root.stat().st_mode & stat.S_ISVTX and all(
        run.is_dir()
        and run.stat().st_uid == os.geteuid()
        and all(rank.match("rank-*") for rank in run.iterdir())
        for run in root.iterdir()
    )


def make_private(spool: Path) -> None:
    """Closes a run's spool to other users, and the folder above it unless that has other uses."""
    if not spool.is_dir():
        return
    for path in [spool, *spool.glob("rank-*"), *spool.glob("rank-*/step-*")]:
        # Other ranks remove their saves meanwhile, and some file systems have no modes.
        with contextlib.suppress(OSError):
            path.chmod(0o700)
    with contextlib.suppress(OSError):
        if _holds_only_own_saves(spool.parent):
            spool.parent.chmod(0o700)


def _write(path: Path, blocks: Iterable[bytes | memoryview]) -> None:
    _make_folders(path.parent)
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.writelines(blocks)
        file.flush()
        os.fsync(file.fileno())


def _write_json(path: Path, value: object) -> None:
    """The file appears whole or not at all."""
    _write(path.with_suffix(".unfinished"), [json.dumps(value).encode()])
    path.with_suffix(".unfinished").rename(path)


def _lock(folder: Path, waits: bool = False) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
    except BlockingIOError:
        os.close(descriptor)
        raise
    except OSError:
        pass  # Some network file systems lock no folders. Uploading a save twice is harmless.
    return descriptor


def _machine() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _has_stalled(folder: Path) -> bool:
    changed_at = max(path.stat().st_mtime for path in [folder, *folder.rglob("*")])
    return time.time() - changed_at >= _LONGEST_STALL


def _may_be_growing(folder: Path) -> bool:
    """On a network file system, a folder's lock does not show on other machines."""
    if folder.name.endswith(_machine()) or (folder / _DESCRIPTION).exists():
        return False
    return not _has_stalled(folder)


def _remove_stalled(rank_folder: Path) -> None:
    """A container has a new host name at each start, so its launch finds its own debris too fresh
    to remove."""
    for folder in rank_folder.glob("step-*"):
        with contextlib.suppress(OSError):
            if not (folder / _DESCRIPTION).exists() and _has_stalled(folder):
                shutil.rmtree(folder)


def saves_in(spool: Path) -> Iterator[tuple[Path, SaveInfo, Status]]:
    """Every whole save, whichever process holds it."""
    for path in spool.glob(f"rank-*/step-*/{_DESCRIPTION}"):
        status = Status()
        with contextlib.suppress(FileNotFoundError):
            status = Status(**json.loads(path.with_name(_STATUS).read_text()))
        with contextlib.suppress(FileNotFoundError):
            yield path.parent, SaveInfo(**json.loads(path.read_text())["info"]), status


class Save:
    """One with no files only brings scores to a version that is already committed."""

    def __init__(self, info: SaveInfo, files: Mapping[str, Payload]) -> None:
        self.info, self.files = info, files
        self.folder: Path | None = None
        self.sends_all = False  # Whether it has stopped waiting for the other ranks' digests.
        self.scores: dict[str, float] = {}
        self._descriptor: int | None = None
        self._status = Status()

    def set_status(self, status: Status) -> None:
        if self.folder and status != self._status and not self.is_gone():
            with contextlib.suppress(OSError):
                _write_json(self.folder / _STATUS, asdict(status))
                self._status = status

    def is_gone(self) -> bool:
        """Where locks do not reach other machines, a process there may have settled the save."""
        return self.folder is not None and not os.path.exists(self.folder / _DESCRIPTION)

    def add_scores(self, scores: Mapping[str, float]) -> None:
        """On OSError they are only in memory."""
        self.scores = {**self.scores, **scores}
        if self.folder:
            _write_json(self.folder / _SCORES, self.scores)

    def send_all(self) -> None:
        """A later process must send the same bytes, so the choice is kept on disk."""
        if self.folder:
            _write(self.folder / _SENDS_ALL, [])
        self.sends_all = True

    def move_to_disk(self, spool: Path) -> None:
        """If the disk refuses, or a file cannot be read, it raises and the save stays as it was."""
        leaf = f"step-{self.info.step or 0}-{uuid.uuid4().hex[:8]}-{_machine()}"
        folder = spool / f"rank-{self.info.rank}" / leaf
        _remove_stalled(folder.parent)
        _make_folders(folder)
        self.folder, self._descriptor = folder, _lock(folder)
        try:
            for path, payload in self.files.items():
                _write(folder / "files" / path, payload.blocks())
            if self.scores:
                _write_json(folder / _SCORES, self.scores)
            described = {"format": 1, "info": asdict(self.info), "files": list(self.files)}
            _write_json(folder / _DESCRIPTION, described)
            self.files = {path: FilePayload(folder / "files" / path) for path in self.files}
        except (OSError, Error):
            self.discard()
            raise

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def discard(self) -> None:
        if self.folder:
            # On a disk that has turned read-only it stays, and a later process finds it settled.
            with contextlib.suppress(OSError):
                (self.folder / _DESCRIPTION).unlink()
            shutil.rmtree(self.folder, ignore_errors=True)
        self.folder = None
        self.release()

    @classmethod
    def _adopt(cls, folder: Path) -> "Save | None":
        # The maker of an empty folder may be about to lock it.
        if not any(folder.iterdir()) or _may_be_growing(folder):
            return None
        descriptor = _lock(folder)
        try:
            for path in folder.rglob("*"):
                with contextlib.suppress(OSError):
                    path.chmod(0o700 if path.is_dir() else 0o600)
            described = json.loads((folder / _DESCRIPTION).read_text())
            files = {path: FilePayload(folder / "files" / path) for path in described["files"]}
        except FileNotFoundError as error:
            if (folder / _DESCRIPTION).exists():
                log.error("gave up the save in %s, because %s is gone", folder, error.filename)
            shutil.rmtree(folder, ignore_errors=True)
            os.close(descriptor)
            return None
        save = cls(SaveInfo(**described["info"]), files)
        save.folder, save._descriptor = folder, descriptor
        with contextlib.suppress(OSError):
            (folder / _STATUS).unlink()
        save.sends_all = (folder / _SENDS_ALL).exists()
        if (folder / _SCORES).exists():
            save.scores = json.loads((folder / _SCORES).read_text())
        return save

    @classmethod
    def leftovers(cls, spool: Path, rank: int | None, known: Set[Path | None]) -> list["Save"]:
        """What ended processes left for that rank, or with None for any, apart from `known`.

        Processes take turns, so that one gets them all: only a single saver keeps saves in order.
        """
        if not spool.is_dir():
            return []
        saves, turn = [], _lock(spool, waits=True)
        try:
            for folder in set(spool.glob(f"rank-{'*' if rank is None else rank}/step-*")) - known:
                with contextlib.suppress(BlockingIOError, FileNotFoundError):
                    if save := cls._adopt(folder):
                        saves.append(save)
        finally:
            # A process that was forked meanwhile would keep the lock past a mere close.
            with contextlib.suppress(OSError):
                fcntl.flock(turn, fcntl.LOCK_UN)
            os.close(turn)
        return saves
