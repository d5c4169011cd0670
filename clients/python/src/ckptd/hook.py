"""What the training hooks have in common: their options, their attempts and their saver."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, SupportsFloat

from ckptd import clock, launch
from ckptd.backlog import PendingSave
from ckptd.client import Client, Json, PathLike
from ckptd.errors import NotCommitted
from ckptd.payload import Payload
from ckptd.retention import Retention
from ckptd.saver import Saver, log
from ckptd.spool import SaveInfo


@dataclass(frozen=True)
class Options:
    """The keywords that every hook takes."""

    keep_last: int | None = None
    keep_every_minutes: int | None = None
    keep_best: Json | None = None
    client: Client | None = None
    spool_dir: PathLike | None = None
    max_pending: int = 8
    exit_timeout: float = 600

    def __post_init__(self) -> None:
        for name in ("keep_last", "keep_every_minutes", "max_pending"):
            value = getattr(self, name)
            is_unset = value is None and name != "max_pending"
            if not is_unset and (type(value) is not int or value < 1):
                raise ValueError(f"{name} is {value!r}; give a whole number of 1 or more")

    def retention(self) -> Retention:
        return Retention(self.keep_last, self.keep_every_minutes, self.keep_best)


def find_start(client: Client, run: str, version: str) -> Json | None:
    """The manifest to resume from. It is None only for the `latest` of a run with no commit."""
    if latest := client.find(f"{run}/latest"):
        clock.move_to(run, clock.time_of(latest))
    start = latest if version == "latest" else client.manifest(f"{run}/{version}")
    if start and not start["id"]:
        raise NotCommitted(f"{run}/{version} is not committed, so it cannot be resumed from")
    return start


class Hook:
    """It uploads each save in the background."""

    def __init__(self, run: str, **options: Any) -> None:
        super().__init__()
        self._run, self._options = run, Options(**options)
        self._client = self._options.client or Client(retries=3)
        self._retention = self._options.retention()
        self._savers: dict[int, Saver] = {}  # By process, since threads do not survive a fork.
        self._start(launch.new_attempt())

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_savers": {}}

    @property
    def _saver(self) -> Saver:
        if os.getpid() not in self._savers:
            given = self._options
            self._savers[os.getpid()] = Saver(
                self._client, self._run, given.spool_dir, given.max_pending, given.exit_timeout
            )
            self._savers[os.getpid()].set_retention(self._retention, sends=False)
        return self._savers[os.getpid()]

    def _start(self, attempt: str) -> None:
        """Begins a launch. Its processes pass the same attempt."""
        self._attempt = attempt
        self._attempts: dict[int, str] = {}  # Under which each step was saved.

    def _begin_save(self, step: int) -> None:
        """If training has gone back, a new attempt gives its saves fresh names."""
        if self._attempts and step <= max(self._attempts):
            self._attempt = launch.as_name(f"{self._attempt}-{step}")
            self._attempts = {old: one for old, one in self._attempts.items() if old < step}
        self._attempts[step] = self._attempt

    def _submit(
        self, files: Mapping[str, Payload], step: int, rank: int, ranks: int | None, **info: Any
    ) -> None:
        """Call `_begin_save` first. `info` has further fields of the SaveInfo."""
        if rank == 0 and len(self._attempts) == 1:
            self._saver.set_retention(self._retention, sends=True)
        saved_at = clock.next_time(self._run)
        self._saver.submit(SaveInfo(step, self._attempt, rank, ranks, saved_at, **info), files)

    def score(self, step: int, scores: Mapping[str, SupportsFloat]) -> None:
        """Records scores for this launch's save of that step, before or after it is made."""
        if step not in self._attempts and step < max(self._attempts, default=0):
            log.warning("this launch has no save of step %d to take %s", step, ", ".join(scores))
        else:
            self._saver.score(self._attempts.get(step, self._attempt), step, scores)

    def pending(self) -> list[PendingSave]:
        """The saves that are not committed yet, the oldest first, each with the reason."""
        return self._saver.pending()

    def wait(self, timeout: float | None = None) -> None:
        """Returns once every save is committed. Raises SaveError for one refused or too late."""
        self._saver.wait(timeout)
