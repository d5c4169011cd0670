"""The saves that a process has yet to commit, and which of them to give up when too many wait."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ckptd.publish import Publication
from ckptd.retention import Retention
from ckptd.spool import Save


@dataclass(frozen=True)
class PendingSave:
    step: int | None  # None if the user has named the version.
    reason: str  # Why it is not committed yet.
    folder: Path | None  # Where it waits; None while it is in memory.


@dataclass(eq=False)
class Entry:
    save: Save
    publication: Publication
    reason: str = "uploading"
    refused: bool = False  # Retrying will not help until someone acts.
    ready: bool = True
    adopted: bool = False
    takes_scores: bool = True  # False once it is about to leave the spool.


def _are_alike(one: Save, other: Save) -> bool:
    """Whether both count against one limit. Scores alone take no room to speak of."""
    alike = (one.info.rank, one.info.commits) == (other.info.rank, other.info.commits)
    return alike and bool(one.files and other.files)


def _is_among_best(entry: Entry, entries: Sequence[Entry], retention: Retention) -> bool:
    rivals = [other for other in entries if _are_alike(other.save, entry.save)]
    best = retention.best_of([other.save.scores for other in rivals])
    return any(rivals[at] is entry for at in best)


def excess(entries: Sequence[Entry], max_pending: int, retention: Retention) -> list[Entry]:
    """Those to give up, of `entries` that run from the oldest to the newest."""
    unwanted = []
    for at, entry in enumerate(entries):
        # Leftovers push out no others: the process that saved them may have had another limit.
        later = (other for other in entries[at + 1 :] if not other.adopted)
        newer = sum(_are_alike(other.save, entry.save) for other in later)
        if entry.save.folder:
            is_kept = newer < max_pending or _is_among_best(entry, entries, retention)
        else:
            is_kept = not newer  # The disk would not take it, so it costs memory.
        if not is_kept:
            unwanted.append(entry)
    return unwanted
