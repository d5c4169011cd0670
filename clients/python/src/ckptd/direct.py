"""Saves that go straight to the server, and through the spool only while the server is away."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass

from ckptd import precedence
from ckptd.client import Client, PathLike
from ckptd.errors import Error
from ckptd.payload import Payload
from ckptd.publish import commit, reference_of
from ckptd.retention import Retention, send_scores
from ckptd.saver import Saver, log
from ckptd.spool import Save, SaveInfo, spool_of
from ckptd.transport import is_passing

# Each save may have a new writer, so the process keeps the savers: by process, server and spool.
_savers: dict[tuple[object, ...], Saver] = {}
_searched: set[tuple[object, ...]] = set()  # The spools that were searched for leftovers.
_making = threading.Lock()


@dataclass(frozen=True)
class Sender:
    client: Client
    run: str
    spool_dir: PathLike | None = None
    max_pending: int = 8
    exit_timeout: float = 600

    def _key(self) -> tuple[object, ...]:
        return os.getpid(), self.client.url, spool_of(self.run, self.spool_dir)

    def saver(self) -> Saver:
        with _making:
            if self._key() not in _savers:
                _savers[self._key()] = Saver(
                    self.client, self.run, self.spool_dir, self.max_pending, self.exit_timeout
                )
            return _savers[self._key()]

    def _is_behind(self, rank: int) -> bool:
        """What an earlier launch has left goes first too."""
        if self._key() not in _searched:
            _searched.add(self._key())
            if any(spool_of(self.run, self.spool_dir).glob(f"rank-{rank}/step-*")):
                self.saver().adopt_leftovers(rank)
        return self._key() in _savers and self.saver().is_behind()

    def send(
        self,
        info: SaveInfo,
        files: Mapping[str, Payload],
        scores: Mapping[str, float],
        retention: Retention,
        must_wait: bool = False,
    ) -> bool:
        """Returns whether the server has it all; otherwise it is in the spool. A refusal raises.
        Either way the payloads may change afterwards."""
        if not must_wait and not self._is_behind(info.rank):
            try:
                self._send_now(info, files, scores, retention)
                return True
            except Error as error:
                if not is_passing(error):
                    raise
                log.warning("%s of %s goes to the spool: %s", info.label, self.run, error)
        self.saver().set_retention(retention, sends=info.commits)
        save = Save(info, files)
        save.add_scores(scores)
        self.saver().submit_borrowed(save)
        return False

    def _send_now(
        self,
        info: SaveInfo,
        files: Mapping[str, Payload],
        scores: Mapping[str, float],
        retention: Retention,
    ) -> None:
        reference = reference_of(self.client, self.run, info)
        for path, payload in files.items():
            self.client.upload_file(payload, reference, path, attempt=info.attempt)
        if info.commits:
            precedence.wait_for_saves(self.run)
            retention.apply(self.client, self.run)
            manifest = commit(self.client, reference, info)
            if scores:
                send_scores(self.client, f"{self.run}/{manifest['id']}", scores)
