"""The time of a save, which decides between the saves of two launches.

Machines disagree about the time. So a save is always given a later time than the run's last save in
this process, and than the commit that was the latest when the process resumed.
"""

import time
from datetime import datetime

from ckptd.client import Json

_TICK = 0.001
_newest: dict[str, float] = {}  # By run.


def newest(run: str) -> float:
    return _newest.get(run, 0)


def move_to(run: str, moment: float) -> None:
    _newest[run] = max(newest(run), moment)


def next_time(run: str) -> float:
    move_to(run, max(time.time(), newest(run) + _TICK))
    return newest(run)


def saved_at(manifest: Json) -> float | None:
    """When a hook saved the version. Users' own metadata may have other things under that key."""
    moment = manifest["metadata"].get("saved_at")
    return moment if isinstance(moment, float) else None


def time_of(manifest: Json) -> float:
    """When the version was saved, or if no hook has said so, when it was committed."""
    if (moment := saved_at(manifest)) is not None:
        return moment
    return datetime.fromisoformat(manifest["committed_at"].replace("Z", "+00:00")).timestamp()
