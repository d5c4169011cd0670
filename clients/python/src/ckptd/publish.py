"""One rank's part in turning a save into a version.

The ranks compare digests, and then each uploads its files and calls commit; the last to arrive
publishes the version. All of it may be repeated and none of it waits, so a rank calls `advance`
until the save is settled.
"""

import enum
import hashlib
import time
from datetime import datetime

from ckptd import replicas
from ckptd.client import Client, Json
from ckptd.errors import ServerError
from ckptd.payload import Payload
from ckptd.spool import Save, SaveInfo

# The server's answers while other ranks are still at work, or while another version goes first.
_NOT_YET = {
    *("missing_ranks", "missing_files", "upload_in_progress", "upload_interrupted"),
    *("version_changing", "latest_moved", "other_attempt", "upload_ended"),
}


class Outcome(enum.Enum):
    COMPARING = enum.auto()  # Other ranks' digests are missing.
    READY = enum.auto()  # The rank now knows what to send, and the next call sends it.
    WAITING = enum.auto()  # The rank has done its part.
    COMMITTED = enum.auto()
    OVERTAKEN = enum.auto()


def _overtakes(latest: Json, info: SaveInfo) -> bool:
    """Within a launch the step decides. Between launches the time does, as after a rollback a
    lower step is the newer one."""
    metadata = latest["metadata"]
    if latest["attempt"] == info.attempt and "step" in metadata:
        return bool(metadata["step"] > info.step)
    committed_at = datetime.fromisoformat(latest["committed_at"].replace("Z", "+00:00"))
    return bool(metadata.get("saved_at", committed_at.timestamp()) > info.saved_at)


def _candidates(run: str, info: SaveInfo) -> tuple[str, str]:
    """Every rank works out the same second name, for when another launch holds the first."""
    launch = hashlib.sha256(info.attempt.encode()).hexdigest()[:8]
    return f"{run}/step-{info.step}", f"{run}/step-{info.step}-{launch}"


class Publication:
    def __init__(self, client: Client, run: str, save: Save) -> None:
        self._client, self._run, self._save, self._info = client, run, save, save.info
        self._reference = ""
        self._digests: bytes | None = None
        self._weights: Payload | None = None  # What this rank sends of its weights file.
        self._sent: set[str] = set()  # The paths under which the server has taken these very bytes.
        self._seen: object = None
        self._changed_at = time.monotonic()

    def silence(self) -> float:
        """For how many seconds no rank has added to the attempt."""
        return time.monotonic() - self._changed_at

    def advance(self, patience: float, urgent: bool = False) -> Outcome:
        """After `patience` seconds of silence the rank sends all that it has. If `urgent`, it
        compares the digests itself, without leaving that to a lower rank."""
        latest = self._client.find(f"{self._run}/latest")
        own = self._locate()
        committed = bool(own and own["id"])
        if committed and self._sent.issuperset(self._save.files):
            return Outcome.COMMITTED
        if not committed and latest and _overtakes(latest, self._info):
            return Outcome.OVERTAKEN
        try:
            if self._info.slices is not None:
                self._send_digests(self._info.slices)
                if not self._weights:
                    return self._compare(patience, urgent)
            self._send_files()
            if not committed:
                self._commit(latest)
        except ServerError as error:
            # If another launch has just taken the name, the next round turns to the second one.
            lost_name = error.code == "already_committed" and not committed
            if lost_name or error.code in _NOT_YET or error.problem.get("missing_ranks"):
                undecided = self._info.slices is not None and not self._weights
                return Outcome.COMPARING if undecided else Outcome.WAITING
            raise
        return Outcome.COMMITTED

    def _locate(self) -> Json | None:
        """Chooses the version's name, and returns this attempt's manifest if it has begun."""
        reference, fallback = _candidates(self._run, self._info)
        named = self._client.find(reference)
        taken = named and named["id"] and named["attempt"] != self._info.attempt
        if taken or self._client.find(fallback):
            reference = fallback
        if reference != self._reference:
            self._reference, self._sent = reference, set()
        own = self._client.find(reference, attempt=self._info.attempt)
        self._sent &= {file["path"] for file in own["files"]} if own else set()
        seen = own and len(own["files"])
        if seen != self._seen or (own and any(upload["arriving"] for upload in own["uploads"])):
            self._seen, self._changed_at = seen, time.monotonic()
        return own

    def _send(self, path: str, source: Payload | bytes) -> None:
        """A file that this process has not sent is sent even if present: the server compares it."""
        if path not in self._sent:
            self._client.upload_file(source, self._reference, path, attempt=self._info.attempt)
            self._sent.add(path)
            self._changed_at = time.monotonic()

    def _read(self, path: str) -> bytes:
        return self._client.read_file(self._reference, path, attempt=self._info.attempt)

    def _send_digests(self, slices: dict[str, str]) -> None:
        info = self._info
        weights = self._save.files[replicas.weights_path(info.rank)]
        self._digests = self._digests or replicas.list_digests(
            weights, slices, set(info.statistics)
        )
        self._send(replicas.digests_path(info.rank), self._digests)

    def _compare(self, patience: float, urgent: bool) -> Outcome:
        info, comparison = self._info, None
        if not self._save.sends_all:
            manifest = self._client.manifest(self._reference, attempt=info.attempt)
            overdue = self.silence() >= patience
            comparison = self._comparison(manifest, urgent or overdue)
            if not comparison and not overdue:
                return Outcome.COMPARING
        if not comparison:
            self._save.send_all()
        weights = self._save.files[replicas.weights_path(info.rank)]
        self._weights = replicas.Part(weights, info.rank, comparison, info.epochs)
        return Outcome.READY

    def _comparison(self, manifest: Json, urgent: bool) -> bytes | None:
        present = {file["path"] for file in manifest["files"]}
        if replicas.COMPARISON in present:
            return self._read(replicas.COMPARISON)
        # The lowest rank that still waits compares for all, so that each list is read once.
        lists = [replicas.digests_path(rank) for rank in range(self._info.ranks)]
        is_lowest = present.issuperset(map(replicas.weights_path, range(self._info.rank)))
        if not present.issuperset(lists) or not (is_lowest or urgent):
            return None
        comparison = replicas.compare(map(self._read, lists))
        self._send(replicas.COMPARISON, comparison)
        return comparison

    def _send_files(self) -> None:
        files = dict(self._save.files)
        if self._weights:
            files[replicas.weights_path(self._info.rank)] = self._weights
        # Weights go last: once they are there, another rank's commit counts this rank as done.
        for path in sorted(files, key=lambda path: path.endswith(".safetensors")):
            self._send(path, files[path])

    def _commit(self, latest: Json | None) -> None:
        info = self._info
        self._client.commit(
            self._reference,
            metadata={**info.metadata, "step": info.step, "saved_at": info.saved_at},
            attempt=info.attempt,
            ranks=info.ranks,
            if_latest=latest["id"] if latest else "none",
            **info.options,
        )
