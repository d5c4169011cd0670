"""One rank's part in turning a save into a version.

Every rank uploads its files and calls commit; the last to arrive publishes the version. All of it
may be repeated, so a rank calls `advance` until the save is settled.
"""

import enum
import hashlib
from datetime import datetime

from ckptd.client import Client, Json
from ckptd.errors import ServerError
from ckptd.spool import Save, SaveInfo

# Commit's answers while other ranks are still at work, or while another version goes first.
_NOT_YET = {
    *("missing_ranks", "missing_files", "upload_in_progress", "upload_interrupted"),
    *("version_changing", "latest_moved", "other_attempt"),
}


class Outcome(enum.Enum):
    COMMITTED = enum.auto()
    WAITING = enum.auto()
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


def advance(client: Client, run: str, save: Save) -> Outcome:
    info = save.info
    latest = client.find(f"{run}/latest")
    reference, fallback = _candidates(run, info)
    named = client.find(reference)
    if client.find(fallback) or (named and named["id"] and named["attempt"] != info.attempt):
        reference = fallback
    own = client.find(reference, attempt=info.attempt)
    committed = bool(own and own["id"])
    if committed and save.sent:
        return Outcome.COMMITTED
    if not committed and latest and _overtakes(latest, info):
        return Outcome.OVERTAKEN
    # Files that this process has not sent are sent even if present: the server compares them.
    present = {file["path"] for file in own["files"]} if own and save.sent else set()
    try:
        # Weights go last: once they are there, another rank's commit counts this rank as done.
        for path in sorted(set(save.files) - present, key=lambda p: p.endswith(".safetensors")):
            client.upload_file(save.files[path], reference, path, attempt=info.attempt)
        save.sent = True
        client.commit(
            reference,
            metadata={**info.metadata, "step": info.step, "saved_at": info.saved_at},
            attempt=info.attempt,
            ranks=info.ranks,
            if_latest=latest["id"] if latest else "none",
            **info.options,
        )
    except ServerError as error:
        # If another launch has just taken the name, the next round turns to the second one.
        lost_name = error.code == "already_committed" and not committed
        if lost_name or error.code in _NOT_YET or error.problem.get("missing_ranks"):
            return Outcome.WAITING
        raise
    return Outcome.COMMITTED
