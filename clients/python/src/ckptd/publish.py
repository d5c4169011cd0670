"""One rank's part in turning a save into a version.

The ranks compare digests, and then each uploads its files and calls commit; the last to arrive
publishes the version. All of it may be repeated and none of it waits, so a rank calls `advance`
until the save is settled.
"""

import enum
import hashlib
import time

from ckptd import overtaking, replicas
from ckptd.client import Client, Json
from ckptd.errors import SaveError, ServerError
from ckptd.payload import Payload
from ckptd.spool import Save, SaveInfo

# The server's answers while other ranks are still at work, or while another version goes first.
_NOT_YET = {
    *("missing_ranks", "missing_files", "upload_in_progress", "upload_interrupted"),
    *("version_changing", "latest_moved", "other_attempt", "upload_ended"),
}


class Outcome(enum.Enum):
    COMPARING = enum.auto()  # Other ranks' digests are missing.
    READY = enum.auto()  # The next call may commit, so older saves should have their turn first.
    WAITING = enum.auto()  # The rank has done its part.
    UPLOADED = enum.auto()  # The rank has done its part, and leaves the rest to another.
    KEPT = enum.auto()  # The same, but a push is in the way, and the upload may expire meanwhile.
    COMMITTED = enum.auto()
    OVERTAKEN = enum.auto()


def reference_for(client: Client, run: str, step: int, attempt: str) -> str:
    """Where that attempt's save of a step goes, or has gone. Every rank works out the same second
    name, for when another launch holds the first."""
    first = f"{run}/step-{step}"
    second = f"{first}-{hashlib.sha256(attempt.encode()).hexdigest()[:8]}"
    named = client.find(first)
    taken = named and named["id"] and named["attempt"] != attempt
    return second if taken or client.find(second) else first


def reference_of(client: Client, run: str, info: SaveInfo) -> str:
    if info.step is None:
        return f"{run}/{info.name}"
    return reference_for(client, run, info.step, info.attempt)


def commit(
    client: Client,
    reference: str,
    info: SaveInfo,
    more_metadata: Json | None = None,
    if_latest: str | None = None,
) -> Json:
    step = {} if info.step is None else {"step": info.step}
    return client.commit_at_once(
        reference,
        metadata={**info.metadata, **step, **(more_metadata or {})} or None,
        attempt=info.attempt,
        ranks=info.ranks,
        if_latest=if_latest,
        **info.options,
    )


class Publication:
    def __init__(self, client: Client, run: str, save: Save) -> None:
        self._client, self._run, self._save, self._info = client, run, save, save.info
        self._reference = ""
        self._id: str | None = None  # The version's, once it is committed.
        self._digests: bytes | None = None
        self._weights: Payload | None = None  # What this rank sends of its weights file.
        self._sent: set[str] = set()  # The paths under which the server has taken these very bytes.
        self._complete = False  # Whether the server was seen to have all of `info.paths`.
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
        if not self._save.files:
            return Outcome.OVERTAKEN  # The version that its scores are for is gone.
        if not self._info.commits:
            return self._only_upload(None if committed else latest)
        if not committed and overtaking.is_replaced(self._client, self._run, self._info, latest):
            return Outcome.OVERTAKEN
        try:
            if self._info.slices is not None:
                self._send_digests(self._info.slices)
                if not self._weights:
                    return self._compare(patience, urgent)
            self._send_files()
            if self._info.paths and not self._complete and not committed:
                self._complete = self._has_all_paths()
                return Outcome.READY if self._complete else Outcome.WAITING
            if not committed:
                self._commit(latest)
        except ServerError as error:
            # If another launch has just taken the name, the next round turns to the second one.
            lost_name = error.code == "already_committed" and not committed
            if lost_name and self._info.name:
                raise
            if lost_name or error.code in _NOT_YET or error.problem.get("missing_ranks"):
                undecided = self._info.slices is not None and not self._weights
                return Outcome.COMPARING if undecided else Outcome.WAITING
            raise
        return Outcome.COMMITTED

    def pinned(self) -> str:
        """RUN/ID, once `advance` has found the save committed."""
        return f"{self._run}/{self._id}"

    def _only_upload(self, latest: Json | None) -> Outcome:
        """It uploads in any case, since the committing rank's clock decides what is overtaken."""
        self._send_files()
        try:
            overtaking.is_replaced(self._client, self._run, self._info, latest)
        except SaveError:
            return Outcome.KEPT
        return Outcome.UPLOADED

    def _has_all_paths(self) -> bool:
        manifest = self._client.manifest(self._reference, attempt=self._info.attempt)
        return {file["path"] for file in manifest["files"]}.issuperset(self._info.paths)

    def _locate(self) -> Json | None:
        """Chooses the version's name, and returns this attempt's manifest if it has begun."""
        reference = reference_of(self._client, self._run, self._info)
        if reference != self._reference:
            self._reference, self._sent, self._complete = reference, set(), False
        own = self._client.find(reference, attempt=self._info.attempt)
        present = {file["path"] for file in own["files"]} if own else set()
        # What another process has sent from the same folder cannot be compared, and need not be.
        self._sent = present if self._save.is_gone() else self._sent & present
        self._complete &= present.issuperset(self._info.paths)
        self._id = own["id"] if own else None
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
        lists = [replicas.digests_path(rank) for rank in range(self._info.ranks or 1)]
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
        guard, stamp = latest["id"] if latest else "none", {"saved_at": self._info.saved_at}
        self._id = commit(self._client, self._reference, self._info, stamp, guard)["id"]
