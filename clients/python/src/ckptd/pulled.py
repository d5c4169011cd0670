"""A folder that versions are pulled into. It lists the files that a pull put there, so that the
next one can remove them and leave all others alone."""

import contextlib
import filecmp
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from ckptd.errors import Error, FileInTheWay
from ckptd.folders import OWN_PREFIX, inside
from ckptd.locks import locked

_Listing = dict[str, Any]

_WEIGHTS = re.compile(r".*\.(safetensors|ckpt|bin|pt|pth|distcp)(\.index(\.\w+)?\.json)?", re.I)
# What from_pretrained, PEFT and vLLM look for beside a config.
_FOUND_BY_LOADERS = re.compile(
    r"(.*\.safetensors|.*(_model|consolidated).*\.(bin|pt|pth))(\..*json)?"
)
_CONFIGS = ("config.json", "adapter_config.json", "params.json")


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _stamp(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [status.st_size, status.st_mtime_ns]


class PulledFolder:
    """Files wait under hidden names until all have arrived, so a failed pull changes nothing.

    `sizes` has the pull's files. Pulls of one `source`, such as the ranks of a view, add to each
    other. With `keeps_side_files`, only the weights of other sources go.
    """

    def __init__(
        self, folder: Path, source: str, sizes: Mapping[str, int], keeps_side_files: bool = False
    ) -> None:
        self._folder, self._source, self._sizes = folder, _hash(source), sizes
        self._keeps_side_files = keeps_side_files
        for path in sizes:
            inside(folder, path)
        folder.mkdir(parents=True, exist_ok=True)
        with self._own_files() as own:
            self._check(own, arrived=False)

    def waiting(self, path: str) -> Path:
        """Where to download that file."""
        return self._folder / f"{OWN_PREFIX}{self._source}-{_hash(path)}.new"

    @contextlib.contextmanager
    def _own_files(self) -> Iterator[_Listing]:
        """The listed files that nobody has changed since. Changes to the list are kept."""
        path = self._folder / f"{OWN_PREFIX}pulled.json"
        with locked(path) as (file, _):
            file.seek(0)
            listed: _Listing = {}
            with contextlib.suppress(ValueError):
                listed = json.load(file)
            own = {
                name: entry
                for name, entry in listed.items()
                if entry["stamp"] == _stamp(inside(self._folder, name))
            }
            try:
                yield own
            finally:
                if not own:
                    path.unlink(missing_ok=True)
                elif own != listed:
                    file.truncate(0)
                    file.write(json.dumps(own).encode())

    def _rivals(self) -> Iterator[Path]:
        """Files that a loader may take in place of the new weights, or together with them."""
        weights = [PurePosixPath(path) for path in self._sizes if _WEIGHTS.fullmatch(path)]
        for parent in {path.parent for path in weights}:
            configs = [parent / name for name in _CONFIGS]
            if any(str(c) in self._sizes or (self._folder / c).exists() for c in configs):
                found = (self._folder / parent).glob("*")
                yield from (path for path in found if _FOUND_BY_LOADERS.fullmatch(path.name))
        # The files of further ranks or shards differ from the new ones only in their numbers.
        parts = [str(path) for path in weights if re.search(r"(rank|shard).?\d|\d-of-", str(path))]
        for kind in {re.sub(r"\d+", "0", path) for path in parts}:
            for path in self._folder.glob(re.sub(r"[^/A-Za-z_-]+", "*", kind)):
                if re.sub(r"\d+", "0", path.relative_to(self._folder).as_posix()) == kind:
                    yield path

    def _check(self, own: _Listing, arrived: bool) -> None:
        """Another's file may stay if it has the very bytes that the pull brings."""
        for path, size in self._sizes.items():
            target, new = self._folder / path, self.waiting(path)
            if path in own or not target.is_file():
                continue
            if target.stat().st_size != size or (arrived and not filecmp.cmp(target, new, False)):
                raise FileInTheWay(
                    f"{target} has other bytes, which no pull put there; remove it, or pull into "
                    "an empty folder"
                )
        for rival in self._rivals():
            path = rival.relative_to(self._folder).as_posix()
            if path not in own and path not in self._sizes:
                raise FileInTheWay(
                    f"{rival} could be loaded in place of the pulled weights, and no pull put it "
                    "there; remove it, or pull into an empty folder"
                )

    def _check_arrived(self, own: _Listing) -> None:
        """A pull that finishes clears away what other sources have left waiting."""
        for path in self._sizes:
            if own.get(path, {}).get("source") != self._source and not self.waiting(path).exists():
                raise Error(f"another pull into {self._folder} finished meanwhile; pull again")

    def _is_stale(self, path: str, source: str) -> bool:
        if source == self._source:
            return False
        if not self._keeps_side_files:
            return True
        return bool(_WEIGHTS.fullmatch(path)) and any(map(_WEIGHTS.fullmatch, self._sizes))

    def _remove(self, path: str) -> None:
        (self._folder / path).unlink()
        with contextlib.suppress(OSError):
            for parent in PurePosixPath(path).parents[:-1]:
                (self._folder / parent).rmdir()

    def finish(self) -> None:
        """Puts the files in place. No loader starts without a config, so those go first and come
        back last."""
        with self._own_files() as own:
            try:
                self._check_arrived(own)
                self._check(own, arrived=True)
            except Error:
                for path in self._sizes:
                    self.waiting(path).unlink(missing_ok=True)
                raise
            for path in sorted(own, key=lambda path: not path.endswith(_CONFIGS)):
                if self._is_stale(path, own[path]["source"]):
                    self._remove(path)
                    del own[path]
            for path in sorted(self._sizes, key=lambda path: path.endswith(_CONFIGS)):
                target = self._folder / path
                target.parent.mkdir(parents=True, exist_ok=True)
                # Another rank that pulls the same may have put it there already.
                if path not in own or self.waiting(path).exists():
                    os.replace(self.waiting(path), target)
                own[path] = {"source": self._source, "stamp": _stamp(target)}
            for left in self._folder.glob(f"{OWN_PREFIX}*.new"):
                if self._source not in left.name:
                    left.unlink(missing_ok=True)
