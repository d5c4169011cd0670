"""Takes a rank's saves off the training loop: to local disk first, then to the server in order.

A save leaves the disk once its version is committed, once a newer save is committed, or when
more than `max_pending` are waiting and it is not among the best. Every failure is logged. `wait`
raises for a save that is still there, and if the newest one was overtaken.

A save's scores follow its commit at once. Every rank that knows them sends them before it turns to
its next save, so they are there when the next commit sets retention to work.
"""

import atexit
import dataclasses
import logging
import math
import os
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import SupportsFloat

from ckptd import clock, overtaking, precedence
from ckptd.backlog import Entry, PendingSave, excess
from ckptd.client import Client, PathLike
from ckptd.errors import Error, SaveError, ServerError
from ckptd.payload import Payload
from ckptd.publish import Outcome, Publication
from ckptd.retention import Retention, finite_scores, send_scores
from ckptd.spool import Save, SaveInfo, Status, make_private, saves_in, spool_of

log = logging.getLogger("ckptd")

_SHORTEST_PAUSE, _LONGEST_PAUSE, _LONGEST_PAUSE_FOR_DIGESTS = 0.05, 15.0, 2.0
# Seconds of silence from the other ranks. After the first, a rank sends all that it has; the second
# takes its place when the process is about to end or to resume. After the third, `wait` raises.
_PATIENCE_FOR_DIGESTS, _PATIENCE_IN_A_HURRY, _PATIENCE_FOR_RANKS = 300.0, 20.0, 600.0
_PATIENCE_AT_EXIT, _PATIENCE_FOR_LEFTOVERS = 30.0, 600.0
_UPLOADING = "uploading"
_OTHERS = "waiting for the other ranks"
_DIGESTS = "waiting for the other ranks' digests"


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, ServerError):
        return error.status < 500 and error.status != 429
    return not isinstance(error, Error) or error.code != "unreachable"


def _is_stuck(entry: Entry) -> bool:
    is_deserted = entry.reason == _OTHERS and entry.publication.silence() >= _PATIENCE_FOR_RANKS
    return entry.refused or is_deserted


def _is_under_way(entry: Entry) -> bool:
    """A leftover may wait for a rank that has lost its part."""
    is_failing = entry.reason not in (_UPLOADING, _DIGESTS, _OTHERS)
    return not (entry.adopted or is_failing or _is_stuck(entry))


class Saver:
    def __init__(
        self,
        client: Client,
        run: str,
        spool_dir: PathLike | None = None,
        max_pending: int = 8,
        exit_timeout: float = 600,
    ) -> None:
        self._client, self._run, self._max_pending = client, run, max_pending
        self._spool = spool_of(run, spool_dir)
        self._exit_timeout, self._pid = exit_timeout, os.getpid()
        self._changed = threading.Condition()
        self._entries: list[Entry] = []
        self._retention, self._must_send_retention = Retention(), False
        # By attempt and step: the saves that were submitted, and the scores of those to come.
        self._submitted: dict[tuple[str, int], SaveInfo] = {}
        self._early_scores: dict[tuple[str, int], dict[str, float]] = {}
        self._overtaken: SaveInfo | None = None  # The last save that was dropped for that reason.
        self._settled_folders: set[Path | None] = set()  # The disk may refuse to remove them.
        self._kept_folders: set[Path | None] = set()  # Uploaded, and left to a later process.
        self._rounds, self._hurry, self._closed = 0, False, False
        self._writer: threading.Thread | None = None
        self._patience = _PATIENCE_FOR_DIGESTS
        make_private(self._spool)
        threading.Thread(target=self._work, name="ckptd-upload", daemon=True).start()
        atexit.register(self._flush_at_exit)
        precedence.register(run, self._wait_while_under_way)

    def set_retention(self, retention: Retention, sends: bool) -> None:
        """Every rank needs it, to spare its best saves. One `sends` it, before its next upload."""
        self._retention = retention
        self._must_send_retention |= sends

    def wait_for_room(self) -> None:
        """Returns once the last save has left memory, so that there is one copy at a time."""
        if self._writer:
            self._writer.join()

    def submit(self, info: SaveInfo, files: Mapping[str, Payload]) -> None:
        """The payloads must not change afterwards."""
        assert info.step is not None
        key = info.attempt, info.step
        entry = self._entry(Save(info, files))
        entry.save.add_scores(self._early_scores.pop(key, {}))
        self._early_scores = {
            (attempt, step): scores
            for (attempt, step), scores in self._early_scores.items()
            if step > info.step
        }
        self._submitted[key] = dataclasses.replace(info, slices=None, statistics=[], paths=[])
        self._start_spooling(entry)

    def submit_borrowed(self, save: Save) -> None:
        """For payloads that may change once this returns, so it waits until they are on disk."""
        try:
            save.move_to_disk(self._spool)
        except OSError as error:
            raise SaveError(
                f"{save.info.label} of {self._run} could neither be sent nor wait in "
                f"{self._spool}: {error}"
            ) from error
        self._add([self._entry(save)])

    def score(self, attempt: str, step: int, scores: Mapping[str, SupportsFloat]) -> None:
        """Gives scores to that save, whether it is still to come, pending or committed. If the
        step is never saved, they go nowhere."""
        key, finite = (attempt, step), finite_scores(f"step {step} of {self._run}", scores)
        if key not in self._submitted:
            self._early_scores.setdefault(key, {}).update(finite)
        elif finite:
            self.wait_for_room()
            if not self._score_pending(key, finite):
                entry = self._entry(Save(self._submitted[key], {}))
                entry.save.add_scores(finite)
                self._start_spooling(entry)

    def _score_pending(self, key: tuple[str, int], scores: Mapping[str, float]) -> bool:
        with self._changed:
            for entry in self._entries:
                if entry.takes_scores and (entry.save.info.attempt, entry.save.info.step) == key:
                    try:
                        entry.save.add_scores(scores)
                    except OSError as error:
                        log.warning("the scores of step %d wait in memory: %s", key[1], error)
                    return True
        return False

    def _start_spooling(self, entry: Entry) -> None:
        entry.reason, entry.ready = "writing to local disk", False
        self.wait_for_room()
        self._add([entry])
        writer = threading.Thread(target=self._spool_entry, args=[entry], name="ckptd-spool")
        writer.start()
        self._writer = writer  # Only now, since a push may join it from another thread.

    def adopt_leftovers(self, rank: int | None) -> int:
        """Takes on the saves that ended processes left, and returns their number."""
        entries = [self._entry(save) for save in Save.leftovers(self._spool, rank, self._folders())]
        for entry in entries:
            entry.adopted = True
        self._add(entries)
        return len(entries)

    def _folders(self) -> set[Path | None]:
        return {save.folder for save in self.pending()} | self._settled_folders | self._kept_folders

    def held_by_others(self) -> list[tuple[PendingSave, bool]]:
        """The spool's other saves, each with whether it is stuck."""
        own = self._folders()
        return [
            (PendingSave(info.step, status.reason, folder), status.stuck)
            for folder, info, status in saves_in(self._spool)
            if folder not in own
        ]

    def finish_leftovers(self) -> None:
        """Also waits for those that another process has taken on, or has yet to let go of. A save
        that some rank has lost can never commit, so this waits for uploads only."""
        deadline = time.monotonic() + _PATIENCE_FOR_LEFTOVERS
        while (left := deadline - time.monotonic()) > 0:
            self.adopt_leftovers(None)
            self.wait_for_uploads(left)
            if all(stuck or save.reason == _OTHERS for save, stuck in self.held_by_others()):
                return
            time.sleep(_SHORTEST_PAUSE)

    def wait_for_spool(self, timeout: float | None) -> None:
        """As `wait`, but also for the saves of other processes."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._kept_folders = set()
        while True:
            self.adopt_leftovers(None)
            self.wait(None if timeout is None else deadline - time.monotonic())
            if not (others := self.held_by_others()):
                return
            are_stuck = all(stuck for _, stuck in others)
            if are_stuck and self._are_all_replaced():
                return
            if are_stuck or time.monotonic() >= deadline:
                raise self._not_committed(f"{one.folder}: {one.reason}" for one, _ in others)
            time.sleep(_SHORTEST_PAUSE)

    def _are_all_replaced(self) -> bool:
        """The process that holds such a save drops it only when it next tries it."""
        try:
            latest = self._client.find(f"{self._run}/latest")
            return all(
                overtaking.is_replaced(self._client, self._run, info, latest)
                for _, info, _ in saves_in(self._spool)
            )
        except Error:
            return False

    def _not_committed(self, reasons: Iterable[str]) -> SaveError:
        listed = "; ".join(reasons)
        return SaveError(f"saves of {self._run} wait in {self._spool}, not committed: {listed}")

    def wait_for_round(self) -> None:
        """Returns once each pending save has been tried again."""
        with self._changed:
            fresh = self._rounds + 2
            while self._entries and self._rounds < fresh and not self._closed:
                self._nudge()
                self._changed.wait()

    def _wait_while_under_way(self) -> None:
        """Not for the saves that training makes meanwhile, which may never end."""
        with self._changed:
            earlier = list(self._entries)
        self.wait_for_room()
        self.wait_for_round()
        with self._changed:
            while any(map(_is_under_way, earlier)) and not self._closed:
                self._changed.wait(_LONGEST_PAUSE)

    def pending(self) -> list[PendingSave]:
        with self._changed:
            return [PendingSave(e.save.info.step, e.reason, e.save.folder) for e in self._entries]

    def is_behind(self) -> bool:
        """Whether a save that went straight to the server would pass one that is on its way."""
        with self._changed:
            return not all(entry.refused for entry in self._entries)

    def wait(self, timeout: float | None = None) -> None:
        """Raises SaveError if a save is refused, or is still pending after `timeout` seconds.

        With no timeout, it raises once the other ranks have been silent for ten minutes.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self._changed:
            fresh = self._rounds + 2
            self._nudge()
            while not self._settled(fresh) and (left := deadline - time.monotonic()) > 0:
                if timeout is None and self._rounds >= fresh and all(map(_is_stuck, self._entries)):
                    break
                self._changed.wait(min(left, _LONGEST_PAUSE))
            if self._entries:
                raise self._not_committed(f"{e.save.info.label}: {e.reason}" for e in self._entries)
            dropped, self._overtaken = self._overtaken, None
        if dropped and dropped.saved_at == clock.newest(self._run):
            raise SaveError(
                f"{dropped.label}, the last save of this job, was dropped because {self._run} got "
                "another job's newer save first; give each job a run of its own"
            )

    def wait_for_uploads(self, timeout: float) -> None:
        """Returns once this rank has done its part in every save, or cannot."""
        with self._changed:
            self._lose_patience(timeout)
            self._changed.wait_for(
                lambda: all(e.refused or e.reason == _OTHERS for e in self._entries), timeout
            )
            self._patience = _PATIENCE_FOR_DIGESTS

    def close(self, timeout: float | None = None) -> None:
        """Waits as `wait` does. What is still pending stays on disk for a later process."""
        atexit.unregister(self._flush_at_exit)
        precedence.unregister(self._wait_while_under_way)
        try:
            self.wait_for_room()
            with self._changed:
                self._lose_patience(timeout)
            self.wait(timeout)
        finally:
            with self._changed:
                self._closed = True
                self._nudge()

    def _flush_at_exit(self) -> None:
        try:
            if os.getpid() == self._pid:
                # The last rank to upload commits, so a rank that crashed alone need not linger.
                self.wait_for_uploads(self._exit_timeout)
                self.close(min(self._exit_timeout, _PATIENCE_AT_EXIT))
        except SaveError as error:
            advice = f". The next launch, or `ckptctl flush {self._run}`, sends them"
            log.error("%s%s", error, advice if self._entries else "")

    def _entry(self, save: Save) -> Entry:
        return Entry(save, Publication(self._client, self._run, save))

    def _lose_patience(self, timeout: float | None) -> None:
        """Leaves half of the time for sending everything."""
        self._patience = min(_PATIENCE_IN_A_HURRY, math.inf if timeout is None else timeout / 2)
        self._nudge()

    def _settled(self, fresh_round: int) -> bool:
        """A refusal counts once it was tried again since the wait began."""
        if not self._entries or not all(entry.refused for entry in self._entries):
            return not self._entries
        self._nudge()
        return self._rounds >= fresh_round

    def _nudge(self) -> None:
        self._hurry = True
        self._changed.notify_all()

    def _add(self, entries: list[Entry]) -> None:
        with self._changed:
            self._entries += entries
            self._entries.sort(key=lambda entry: entry.save.info.saved_at)
            self._nudge()

    def _spool_entry(self, entry: Entry) -> None:
        try:
            entry.save.move_to_disk(self._spool)
        except (OSError, Error) as error:
            log.warning("%s is not in the spool: %s", entry.save.info.label, error)
        with self._changed:
            entry.ready, entry.reason = True, _UPLOADING
            self._nudge()

    def _work(self) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._hurry, pause if self._entries else None)
                comparing = any(entry.reason == _DIGESTS for entry in self._entries)
                longest = _LONGEST_PAUSE_FOR_DIGESTS if comparing else _LONGEST_PAUSE
                pause = _SHORTEST_PAUSE if self._hurry else min(2 * pause, longest)
                self._hurry, entries = False, [entry for entry in self._entries if entry.ready]
                if self._closed:
                    for entry in entries:
                        entry.save.release()
                    return
            for entry in excess(entries, self._max_pending, self._retention):
                log.error("gave up %s for newer saves: %s", entry.save.info.label, entry.reason)
                self._remove(entry)
                entries.remove(entry)
            self._advance_all(entries)
            for entry in entries:
                entry.save.set_status(Status(entry.reason, _is_stuck(entry)))
            with self._changed:
                self._rounds += 1
                self._changed.notify_all()

    def _advance_all(self, entries: list[Entry]) -> None:
        for at, entry in enumerate(entries):
            try:
                self._advance(entry, entries[:at])
            except Exception as error:
                refused = _is_refusal(error)
                for hit in [entry] if refused else entries[at:]:
                    self._note(hit, str(error), refused)
                if not refused:
                    return  # A later step must not pass this one.

    def _advance(self, entry: Entry, older: list[Entry], urgent: bool = False) -> None:
        if self._must_send_retention:
            self._retention.apply(self._client, self._run)
            self._must_send_retention = False
        outcome, info = entry.publication.advance(self._patience, urgent), entry.save.info
        if outcome is Outcome.READY:
            # Ranks send in step order, so their parts of an older save have come or never will.
            # It goes first, lest this one overtake it.
            for other in older:
                awaited = _OTHERS if other.save.info.paths else _DIGESTS
                if other.reason == awaited and other.save.info.rank == info.rank:
                    self._advance(other, [], urgent=True)
            entry.reason = _UPLOADING
            outcome = entry.publication.advance(self._patience)
        if outcome in (Outcome.COMPARING, Outcome.WAITING, Outcome.READY):
            entry.reason = _DIGESTS if outcome is Outcome.COMPARING else _OTHERS
            entry.refused = False
            return
        if outcome is Outcome.COMMITTED:
            log.info("%s of %s is committed", info.label, self._run)
            self._send_scores(entry)
            self._try_again(older)
        elif outcome is Outcome.OVERTAKEN and entry.save.files:
            log.warning("dropped %s of %s: a newer save is committed", info.label, self._run)
            self._overtaken = info
        elif outcome is Outcome.OVERTAKEN:
            log.warning("dropped the scores of %s of %s, which is gone", info.label, self._run)
        self._remove(entry, keeps_files=outcome is Outcome.KEPT)

    def _try_again(self, older: list[Entry]) -> None:
        """A commit replaces the saves before it, so their refusals no longer count."""
        with self._changed:
            for entry in older:
                if entry.refused:
                    entry.refused = False
                    self._nudge()

    def _send_scores(self, entry: Entry) -> None:
        """Training may add scores meanwhile."""
        sent: dict[str, float] = {}
        while True:
            with self._changed:
                if entry.save.scores == sent:
                    entry.takes_scores = False
                    return
                sent = entry.save.scores
            send_scores(self._client, entry.publication.pinned(), sent)

    def _note(self, entry: Entry, reason: str, refused: bool) -> None:
        if reason != entry.reason:
            level = logging.ERROR if refused else logging.WARNING
            log.log(level, "%s of %s waits: %s", entry.save.info.label, self._run, reason)
        entry.reason, entry.refused = reason, refused

    def _remove(self, entry: Entry, keeps_files: bool = False) -> None:
        with self._changed:
            entry.takes_scores = False
            (self._kept_folders if keeps_files else self._settled_folders).add(entry.save.folder)
        if keeps_files:
            entry.save.release()
        else:
            entry.save.discard()
        with self._changed:
            self._entries.remove(entry)
            entry.reason = "settled"
            self._changed.notify_all()
