"""Uploads a trainer's past checkpoints in step order, and each of them only once.

1. A checkpoint is skipped only if the run has held its bytes. Retention deletes versions, so the
   metadata of each imported one carries the fingerprints of those that came before it.
2. Every commit becomes the run's latest. So a lower step goes only after a rollback, which shows as
   a step that was imported and has since been saved again with other weights.
3. Any other checkpoint that is not uploaded is reported as failed or incomplete.
"""

import itertools
import logging
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ckptd import folders, history, names, past_saves, trainer_state
from ckptd.client import Client, Json
from ckptd.errors import Error, ServerError
from ckptd.fingerprints import Fingerprint, fingerprint_of, identity_of
from ckptd.past_saves import Order, PastSave, kind_of
from ckptd.retention import finite_scores, send_scores, stored_policy
from ckptd.transport import is_passing

log = logging.getLogger("ckptd")

_LONGEST_PAUSE = 5.0
_NOT_ALLOWED = (401, 403)
# Besides those of the checkpoints in the folder, this many of the newest fingerprints are kept.
_REMEMBERED = 1000
# A commit's body may have 1 MiB, and a fingerprint takes less than 100 bytes of it.
_MOST_FINGERPRINTS = 10_000
_NUMBERED_VERSION = re.compile(r"(?:epoch-(\d+)-?)?(?:step-(\d+))?(?:-.*)?")
_WAYS_OUT = "--force makes it the run's latest, and --exclude leaves it out"


@dataclass(frozen=True)
class Outcome:
    source: str
    state: str  # "imported", "skipped", "incomplete" or "failed".
    detail: str  # The version, or the reason.


class Import:
    """With `force`, a checkpoint goes whatever that does to `latest`. `options` are those of
    `Client.push_files`."""

    def __init__(
        self,
        client: Client,
        folder: Path,
        run: str,
        is_chosen: Callable[[str], bool],
        force: bool = False,
        **options: Any,
    ) -> None:
        self._client, self._folder, self._run, self._is_chosen = client, folder, run, is_chosen
        self._force, self._options = force, options
        self._held: dict[Order, list[Fingerprint]] = {}  # What the run has had, the oldest first.
        self._latest: Order = ()
        self._written_ns = 0  # When the checkpoint that was imported last was written.
        self._maybe_deleted: set[Order] = set()
        # These keep a watcher from reading or sending unchanged files twice.
        self._fingerprints: dict[str, Fingerprint] = {}
        self._unequal: set[str] = set()
        self._failures: dict[object, str] = {}

    def once(self) -> Iterator[Outcome]:
        saves, others = past_saves.find(self._folder, self._is_chosen)
        usual = {kind_of(save.source) for save in saves}
        for source in others:
            state = "incomplete" if kind_of(source) in usual else "skipped"
            yield Outcome(source, state, "it has no weights file of a known kind")
        if not saves:
            raise Error(
                f"{self._folder} has no checkpoints with weights and a step in their names, such "
                "as checkpoint-500; upload a single one with `ckptctl push`"
            )
        self._begin(saves)
        yield from self._advance(saves, len(saves))

    def watch(self, settle: float) -> Iterator[Outcome]:
        """Endless. A checkpoint goes once it looks whole and is unchanged for `settle` seconds."""
        self._begin(self._present())
        told: set[Outcome] = set()
        # By this machine's clock, since a file server's may differ.
        unchanged_since: dict[object, float] = {}
        trouble = ""
        while True:
            try:
                if trouble:
                    self._catch_up()  # A commit may have lost its reply.
                saves, now = self._present(), time.monotonic()
                stamps = [save.stamp() for save in saves]
                unchanged_since = {stamp: unchanged_since.get(stamp, now) for stamp in stamps}
                busy = [at for at, one in enumerate(stamps) if now - unchanged_since[one] < settle]
                for outcome in self._advance(saves, min(busy, default=len(saves))):
                    if outcome.state == "imported":
                        yield outcome
                    elif outcome.state != "skipped" and outcome not in told:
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

    def _begin(self, saves: list[PastSave]) -> None:
        """If enough other commits have followed, retention may have taken the last fingerprints."""
        others = self._catch_up()
        policy = stored_policy(self._client, self._run) if others else {}
        if policy and others >= (policy.get("keep_last") or 1):
            self._maybe_deleted = {save.order for save in saves}

    def _catch_up(self) -> int:
        """Returns how many commits have come since the last imported one."""
        orders: list[Order] = []
        others = 0
        for manifest in history.commits(self._client, self._run):
            imported = manifest["metadata"].get("imported")
            if isinstance(imported, dict) and "fingerprints" in imported:
                self._held, self._written_ns = {}, int(imported["written_ns"])
                for fingerprint in map(Fingerprint.parse, imported["fingerprints"]):
                    self._hold(fingerprint)
                orders.append(fingerprint.order)
                if not manifest["scores"]:
                    self._score(manifest)  # An import may have ended just after the commit.
                break
            others += 1
            if numbered := _NUMBERED_VERSION.fullmatch(manifest["version"]):
                orders.append(tuple(int(number) for number in numbered.groups() if number))
        self._latest = next(filter(None, orders), ())
        return others

    def _hold(self, new: Fingerprint) -> None:
        others = [one for one in self._held.pop(new.order, []) if one.content != new.content]
        self._held[new.order] = [*others, new]

    def _fingerprint(self, save: PastSave) -> Fingerprint:
        if (identity := identity_of(save)) not in self._fingerprints:
            self._fingerprints[identity] = fingerprint_of(save)
        return self._fingerprints[identity]

    def _advance(self, saves: list[PastSave], settled: int) -> Iterator[Outcome]:
        """Only the first `settled` of them may go."""
        ready = saves[:settled]
        new = {save.order: save for save in ready if not self._was_held(save)}
        newest = max([*new, *(save.order for save in saves[settled:])], default=())
        rollback = max((o for o, save in new.items() if self._is_saved_again(save)), default=())
        present, before = {save.order for save in saves}, None
        for save, after in itertools.zip_longest(ready, ready[1:]):
            if save.order not in new:
                yield Outcome(save.source, "skipped", "the run has had it")
            elif why := save.fault or self._failures.get(save.stamp()):
                yield Outcome(save.source, "failed", why)
            elif why := self._lacks(save, before, after, save.order == newest):
                yield Outcome(save.source, "incomplete", why)
                continue
            elif not self._force and (why := self._doubt(save, rollback)):
                yield Outcome(save.source, "failed", f"{why}; {_WAYS_OUT}")
            else:
                yield self._try(save, present)
            before = before if save.fault else save

    def _was_held(self, save: PastSave) -> bool:
        if save.fault or save.stamp() in self._failures:
            return False
        held, identity = self._held.get(save.order, []), identity_of(save)
        if any(one.identity == identity for one in held):
            return True
        try:
            is_copy = any(one.content == self._fingerprint(save).content for one in held)
            if is_copy or self._is_stored(save):
                self._hold(self._fingerprint(save))
                return True
        except Error as error:
            self._fail(save, error)
        return False

    def _committed(self, name: str) -> Json | None:
        return history.committed(self._client, self._run, name)

    def _is_stored(self, save: PastSave) -> bool:
        """Whether the version of its name has all its files, however they got there. The server
        compares a file that is sent again to a committed version."""
        if identity_of(save) in self._unequal or not (stored := self._committed(save.name)):
            return False
        sizes = {file["path"]: file["bytes"] for file in stored["files"]}
        reference = names.named(stored)
        options = {"attempt": stored["attempt"], "ignore_crc": self._options.get("ignore_crc")}
        if all(sizes.get(path) == file.size for path, file in save.own.items()):
            try:
                for path, file in save.own.items():
                    self._client.upload_file(file, reference, path, base=reference, **options)
                return True
            except ServerError as error:
                if error.status != 409:
                    raise
        self._unequal.add(identity_of(save))
        return False

    def _is_saved_again(self, save: PastSave) -> bool:
        """Adding a converted model, or removing the optimizer's state, changes the kinds."""
        own = self._fingerprints.get(identity_of(save))
        if not own or save.fault or save.written_ns <= self._written_ns:
            return False
        held = self._held.get(save.order, [])
        is_alike = any(one.kinds == own.kinds for one in held)
        return is_alike and all(one.weights != own.weights for one in held)

    def _lacks(
        self, save: PastSave, before: PastSave | None, after: PastSave | None, is_newest: bool
    ) -> str | None:
        unannounced = past_saves.not_announced(self._folder, save) if is_newest else None
        after = None if after and after.fault else after
        return unannounced or past_saves.lacks(save, before, after)

    def _goes_back(self, save: PastSave) -> bool:
        """The name of a version that was not imported may have a step and no epoch."""
        count = min(len(save.order), len(self._latest))
        return count > 0 and save.order[-count:] < self._latest[-count:]

    def _doubt(self, save: PastSave, rollback: Order) -> str | None:
        """Why a checkpoint that the run has not held should perhaps not become its latest."""
        held = self._held.get(save.order, [])
        if save.order in self._maybe_deleted:
            return "other commits have followed, so retention may have deleted its import"
        if save.order != self._latest and any(
            one.weights == self._fingerprint(save).weights for one in held
        ):
            return "the files beside its weights have changed since it was imported"
        is_rolled_back = save.order <= rollback and save.written_ns > self._written_ns
        if not self._goes_back(save) or is_rolled_back:
            return None
        if held:
            return "its files have changed since it was imported, and the run has a later step"
        return "the run has a later step, and nothing shows that training was rolled back"

    def _fail(self, save: PastSave, error: Error) -> Outcome:
        # Whatever would fail for every checkpoint must not let a later one pass this one.
        if is_passing(error) or getattr(error, "status", 0) in (*_NOT_ALLOWED, 500, 507):
            raise error
        self._failures[save.stamp()] = str(error)
        return Outcome(save.source, "failed", str(error))

    def _try(self, save: PastSave, present: set[Order]) -> Outcome:
        try:
            manifest = self._push(save, present)
        except Error as error:
            return self._fail(save, error)
        for warning in manifest["warnings"]:
            log.warning("%s: %s", save.source, warning["detail"])
        if self._goes_back(save):
            log.warning("%s takes %s/latest back to a lower step", save.source, self._run)
        self._hold(self._fingerprint(save))
        self._latest, self._written_ns = save.order, save.written_ns
        self._score(manifest)
        return Outcome(save.source, "imported", names.named(manifest))

    def _push(self, save: PastSave, present: set[Order]) -> Json:
        kept = {*present, *list(self._held)[-_REMEMBERED:]}
        earlier = [one for order, held in self._held.items() if order in kept for one in held]
        fingerprints = [one.as_text() for one in (*earlier, self._fingerprint(save))]
        del fingerprints[:-_MOST_FINGERPRINTS]
        # As text, since JSON's readers round numbers this large.
        imported = {"written_ns": str(save.written_ns), "fingerprints": fingerprints}
        metadata: Json = {"imported": imported}
        if save.name.startswith("step-"):
            metadata["step"] = save.order[-1]
        attempt = folders.attempt_for(self._folder, save.files)
        name = f"{save.name}-{attempt[-8:]}" if self._committed(save.name) else save.name
        return self._client.push_files(
            save.files, f"{self._run}/{name}", attempt=attempt, metadata=metadata, **self._options
        )

    def _score(self, manifest: Json) -> None:
        if all(file["path"] != trainer_state.FILE for file in manifest["files"]):
            return
        reference = names.named(manifest)
        results = trainer_state.own_results(self._client.read_file(reference, trainer_state.FILE))
        if scores := finite_scores(reference, results):
            send_scores(self._client, reference, scores)
