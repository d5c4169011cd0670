"""What becomes of a waiting save when its run has a newer commit.

The save must not be committed, as it would take the place of `latest`. It may be dropped only for
a commit that the job could resume from, which an export need not be.
"""

from collections.abc import Iterator

from ckptd import clock, history, names
from ckptd.client import Client, Json
from ckptd.errors import SaveError
from ckptd.spool import WEIGHTS_ONLY, SaveInfo


def _overtakes(manifest: Json, info: SaveInfo) -> bool:
    """Within a launch the step decides. Between launches the time does, as after a rollback a
    lower step is the newer one."""
    metadata = manifest["metadata"]
    if manifest["attempt"] == info.attempt and "step" in metadata and info.step is not None:
        return bool(metadata["step"] > info.step)
    return clock.time_of(manifest) > info.saved_at


def _can_replace(manifest: Json, info: SaveInfo) -> bool:
    """Only a hook's commit can, and only if it has a step and an optimizer where the save does."""
    metadata = manifest["metadata"]
    lacks_step = "step" not in metadata and info.step is not None
    lacks_optimizer = metadata.get(WEIGHTS_ONLY) and not info.metadata.get(WEIGHTS_ONLY)
    return clock.saved_at(manifest) is not None and not lacks_step and not lacks_optimizer


def _commits(client: Client, run: str, latest: Json) -> Iterator[Json]:
    """The newest first. The first one mostly settles the matter, and costs no request."""
    yield latest
    yield from (one for one in history.commits(client, run) if one["id"] != latest["id"])


def is_replaced(client: Client, run: str, info: SaveInfo, latest: Json | None) -> bool:
    """Whether a newer save is committed. Raises SaveError if only other commits are newer."""
    in_the_way = []
    for manifest in _commits(client, run, latest) if latest else ():
        if not _overtakes(manifest, info):
            break
        if _can_replace(manifest, info):
            return True
        if manifest is latest or manifest["tensor_count"]:  # `latest` passes over the others.
            in_the_way.append(names.named(manifest))
    if in_the_way:
        raise SaveError(
            f"it would take the place of a newer `latest`; to commit it, delete "
            f"{', '.join(in_the_way)} and run `ckptctl flush {run}`"
        )
    return False
