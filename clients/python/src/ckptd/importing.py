"""Uploads a trainer's past checkpoints in step order, and each of them only once.

Retention may have deleted a checkpoint that was imported, and importing it again would make it the
run's latest. So each version's metadata says how far the import had got: the highest step, and the
newest time of writing. A checkpoint is new if it is beyond either. One that is beyond the time
alone may come from a rollback, from a copy of the whole folder, or from a transfer that brought it
late. Comparing such checkpoints with the stored ones of their steps tells which.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ckptd import folders, past_saves
from ckptd.client import Client, Json
from ckptd.errors import Error, ServerError
from ckptd.past_saves import Order, PastSave
from ckptd.transport import is_passing
from ckptd.upload import Progress

log = logging.getLogger("ckptd")

_LONGEST_PAUSE = 5.0
_NOT_ALLOWED = (401, 403)
_ORDER_UNKNOWN = (
    "it was written after a later step, and nothing shows yet that training was rolled back; "
    "`ckptctl push` makes it the run's latest"
)


@dataclass(frozen=True)
class Outcome:
    source: str
    state: str  # "imported", "skipped", "incomplete" or "failed".
    detail: str  # The version, or the reason.


class Import:
    """`options` are the parameters of each commit."""

    def __init__(
        self,
        client: Client,
        folder: Path,
        run: str,
        is_chosen: Callable[[str], bool],
        progress: Progress | None = None,
        **options: Any,
    ) -> None:
        self._client, self._folder, self._run, self._is_chosen = client, folder, run, is_chosen
        self._progress, self._options = progress, options
        self._highest: Order = ()
        self._last: Order = ()
        self._until_ns = 0
        self._failed: set[object] = set()
        self._unequal: set[tuple[str, int]] = set()

    def once(self) -> Iterator[Outcome]:
        saves, others = past_saves.find(self._folder, self._is_chosen)
        for source in others:
            yield Outcome(source, "skipped", "it has no weights file of a known kind")
        if not saves:
            raise Error(
                f"{self._folder} has no checkpoints with weights and a step in their names, such "
                "as checkpoint-500; upload a single one with `ckptctl push`"
            )
        self._catch_up()
        yield from self._advance(saves, 0)

    def watch(self, settle: float) -> Iterator[Outcome]:
        """Endless. A checkpoint goes once it looks whole and is unchanged for `settle` seconds."""
        self._catch_up()
        self._present()  # A folder whose order is unknown is refused while the user is there.
        told: set[Outcome] = set()
        # By this machine's clock, since a file server's may differ.
        unchanged_since: dict[object, float] = {}
        trouble = ""
        while True:
            try:
                saves, now = self._present(), time.monotonic()
                stamps = [save.stamp() for save in saves]
                unchanged_since = {stamp: unchanged_since.get(stamp, now) for stamp in stamps}
                busy = [at for at, one in enumerate(stamps) if now - unchanged_since[one] < settle]
                for outcome in self._advance(saves, len(saves) - min(busy, default=len(saves))):
                    if outcome.state != "skipped" and outcome not in told:
                        told.add(outcome)
                        yield outcome
                trouble = ""
            except (Error, OSError) as error:
                if getattr(error, "status", 0) in _NOT_ALLOWED:
                    raise
                if trouble != (trouble := str(error)):
                    log.warning("%s; trying again", error)
            time.sleep(min(settle / 2, _LONGEST_PAUSE))

    def _present(self) -> list[PastSave]:
        return past_saves.find(self._folder, self._is_chosen)[0] if self._folder.exists() else []

    def _catch_up(self) -> None:
        try:
            versions = self._client.versions(self._run)
        except ServerError as error:
            if error.code != "not_found":
                raise
            return
        for version in filter(lambda version: version["id"], versions):
            manifest = self._client.find(f"{self._run}/{version['id']}") or {}
            if reached := (manifest.get("metadata") or {}).get("imported"):
                self._highest, self._until_ns = tuple(reached["highest"]), int(reached["until_ns"])
                self._last = tuple(reached.get("last", self._highest))
                return

    def _is_rewritten(self, save: PastSave) -> bool:
        """The one that was imported last may have been taken too early, so any change counts."""
        if save.order == self._last:
            return save.written_ns > self._until_ns
        return save.order <= self._highest and save.is_saved_after(self._until_ns)

    def _advance(self, saves: list[PastSave], held_back: int) -> Iterator[Outcome]:
        ready = saves[: len(saves) - held_back]
        rolled_back = self._compare(list(filter(self._is_rewritten, ready)))
        new = [s.order for s in saves if s.order > self._highest or self._is_rewritten(s)]
        before = None
        for at, save in enumerate(ready):
            after = next((later for later in ready[at + 1 : at + 2] if not later.fault), None)
            if save.order not in new:
                yield Outcome(save.source, "skipped", "the run has had it, or a later one")
            elif save.fault:
                yield Outcome(save.source, "failed", save.fault)
            elif save.order < self._highest and not rolled_back:
                yield Outcome(save.source, "failed", _ORDER_UNKNOWN)
            elif why := self._lacks(save, before, after, save.order == new[-1]):
                yield Outcome(save.source, "incomplete", why)
                continue
            elif save.stamp() not in self._failed:
                yield self._try(save)
            before = before if save.fault else save

    def _lacks(
        self, save: PastSave, before: PastSave | None, after: PastSave | None, is_newest: bool
    ) -> str | None:
        unannounced = past_saves.not_announced(self._folder, save) if is_newest else None
        return unannounced or past_saves.lacks(save, before, after)

    def _committed(self, name: str) -> Json | None:
        manifest = self._client.find(f"{self._run}/{name}")
        return manifest if manifest and manifest["id"] else None

    def _is_stored_as(self, save: PastSave, stored: Json) -> bool:
        """The server compares a file that is sent again to a committed version."""
        sizes = {path: file.size for path, file in save.files.items()}
        pair = stored["id"], save.written_ns
        if pair in self._unequal or sizes != {f["path"]: f["bytes"] for f in stored["files"]}:
            return False
        reference, attempt = f"{self._run}/{stored['version']}", stored["attempt"]
        try:
            for path, file in save.files.items():
                self._client.upload_file(file, reference, path, base=reference, attempt=attempt)
        except ServerError as error:
            if error.status != 409:
                raise
            self._unequal.add(pair)
            return False
        return True

    def _compare(self, rewritten: list[PastSave]) -> bool:
        """Returns whether training has gone back, and marks what is only a copy as imported.
        Copying gives files new times, and leaves their bytes as they were."""
        stored = [(save, one) for save in rewritten if (one := self._committed(save.name))]
        copies = [save for save, one in stored if self._is_stored_as(save, one)]
        changed = [save for save, _ in stored if save not in copies]
        if copies:
            first_change = min((save.written_ns for save in changed), default=math.inf)
            times = [save.written_ns for save in (copies if changed else rewritten)]
            self._until_ns = max([self._until_ns, *(t for t in times if t < first_change)])
        return bool(changed) or self._last < self._highest

    def _try(self, save: PastSave) -> Outcome:
        highest, until_ns = max(self._highest, save.order), max(self._until_ns, save.written_ns)
        # As text, since JSON's readers round numbers this large.
        reached = {"highest": highest, "last": save.order, "until_ns": str(until_ns)}
        metadata: Json = {"imported": reached}
        if save.name.startswith("step-"):
            metadata["step"] = save.order[-1]
        try:
            manifest = self._push(save, metadata)
        except Error as error:
            # Whatever would fail for every checkpoint must not let a later one pass this one.
            if is_passing(error) or getattr(error, "status", 0) in (*_NOT_ALLOWED, 500, 507):
                raise
            self._failed.add(save.stamp())
            return Outcome(save.source, "failed", str(error))
        for warning in manifest["warnings"]:
            log.warning("%s: %s", save.source, warning["detail"])
        self._highest, self._last, self._until_ns = highest, save.order, until_ns
        return Outcome(save.source, "imported", f"{manifest['run']}/{manifest['version']}")

    def _push(self, save: PastSave, metadata: Json) -> Json:
        name, attempt = save.name, folders.attempt_for(self._folder, save.files)
        if stored := self._committed(name):
            if self._is_stored_as(save, stored):
                return stored
            name += f"-{attempt[-8:]}"
        options = {**self._options, "metadata": metadata, "progress": self._progress}
        return self._client.push_files(
            save.files, f"{self._run}/{name}", attempt=attempt, **options
        )
