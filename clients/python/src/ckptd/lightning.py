"""A Lightning plug-in that uploads each checkpoint that it writes, and fetches one to resume."""

import atexit
import io
import multiprocessing
import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_only

from ckptd import group
from ckptd.client import Json, PathLike
from ckptd.errors import Error
from ckptd.hook import FileHook, HeldFile, new_attempt
from ckptd.payload import MemoryPayload, Payload
from ckptd.saver import log

__all__ = ["CheckpointIO"]

_FILE = "lightning.ckpt"
# In this file, spawned processes hand the trained weights back to their parent.
_HANDED_BACK = ".temp.ckpt"


def _monitored(checkpoint: Json, path: str) -> Json:
    """What ModelCheckpoint has measured for this very file. Its `current_score` may be older."""
    return {
        state["monitor"]: state["best_k_models"][path]
        for state in checkpoint.get("callbacks", {}).values()
        if isinstance(state, dict) and path in state.get("best_k_models", ())
    }


def _payload(checkpoint: Json, path: str) -> Payload:
    if "://" not in path:
        return HeldFile(Path(path))
    torch.save(checkpoint, buffer := io.BytesIO())
    return MemoryPayload([buffer.getbuffer()])


class CheckpointIO(FileHook, TorchCheckpointIO):  # type: ignore[misc]
    """Writes checkpoints where Lightning asks, and uploads them to `run` in the background."""

    _is_used = False
    _resumed: tuple[str, Json] | None = None  # The path that `resume` gave, and its manifest.
    _moment: tuple[int, int] | None = None  # The step and the epoch of this fit's last upload.
    _parts: frozenset[str] = frozenset()  # What that upload held.
    _path = ""

    def __init__(self, run: str, **options: Any) -> None:
        super().__init__(run, **options)
        self._saving_pid = os.getpid()
        atexit.register(self._warn_if_unused)

    def _warn_if_unused(self) -> None:
        if not self._is_used and rank_zero_only.rank == 0:
            log.warning(
                "Lightning saved nothing to %s. DeepSpeed and sharded checkpoints bypass every "
                "CheckpointIO, so upload those with `ckptctl import`",
                self._run,
            )

    def resume(self, folder: PathLike = "ckptd-resume", version: str = "latest") -> str | None:
        """Fetches a checkpoint into `folder`, and returns the value for `ckpt_path`. That is None
        if the run has no commit yet."""
        manifest = group.find_start(self._client, self._saver, self._run, version)
        if manifest and version == "latest" and manifest["metadata"].get("weights_only"):
            manifest = self._newest_with_optimizer() or manifest
        if not manifest:
            return None
        self._resumed = self._fetch(manifest, Path(folder) / self._run), manifest
        return self._resumed[0]

    def _newest_with_optimizer(self) -> Json | None:
        ids = (version["id"] for version in self._client.versions(self._run) if version["id"])
        manifests = (self._client.manifest(f"{self._run}/{one}") for one in ids)
        return next((one for one in manifests if not one["metadata"].get("weights_only")), None)

    def _fetch(self, manifest: Json, folder: Path) -> str:
        paths = [file["path"] for file in manifest["files"] if file["path"].endswith(".ckpt")]
        if len(paths) != 1:
            raise Error(
                f"{self._run}/{manifest['version']} has {len(paths)} .ckpt files, and Lightning "
                "resumes from one; name another version with version="
            )
        return str(self._pull(manifest, folder) / paths[0])

    def load_checkpoint(self, path: PathLike, *args: Any, **options: Any) -> Any:
        self._is_used = True
        if self._resumed and os.fspath(path) == self._resumed[0]:
            # The processes had no group yet when they resumed, and `latest` may have moved.
            own = self._resumed[1]
            first = group.from_first(lambda: own)
            if group.size() > 1 and len(set(group.gather(lambda: own["id"]))) > 1:
                folder = Path(path).parent
                path = group.gather(lambda: self._fetch(first, folder))[group.rank()]
        return super().load_checkpoint(path, *args, **options)

    def save_checkpoint(self, checkpoint: Json, path: PathLike, *args: Any, **options: Any) -> None:
        path = os.fspath(path)
        if path == self._path:
            self._saver.wait_for_room()  # Lightning may write over the file in place.
        super().save_checkpoint(checkpoint, path, *args, **options)
        if os.path.basename(path) == _HANDED_BACK:
            return
        if "global_step" not in checkpoint:
            raise ValueError(f"{path} is not uploaded, since it has no global_step to name it by")
        if self._saving_pid != os.getpid():
            # Each fit may start new processes, with a copy of this object as it was before.
            self._start(new_attempt())
        if not self._path:
            self._saver.adopt_leftovers(None)
        self._is_used, self._saving_pid = True, os.getpid()
        step, scores = int(checkpoint["global_step"]), _monitored(checkpoint, path)
        moment = step, checkpoint.get("epoch", 0)
        # One moment of training may be saved under several names, such as the best and the last.
        if moment == self._moment and self._parts.issuperset(checkpoint):
            self.score(step, scores)
            return
        self._attempt_for(step)
        self.score(step, scores)
        metadata = {} if "optimizer_states" in checkpoint else {"weights_only": True}
        self._submit(step, 0, {_FILE: _payload(checkpoint, path)}, [], metadata)
        self._moment, self._parts, self._path = moment, frozenset(checkpoint), path

    def teardown(self) -> None:
        self._moment = None
        # A process that Lightning has forked ends without running the handlers of atexit.
        if multiprocessing.parent_process():
            self._saver.wait_for_uploads(self._exit_timeout)

    def wait(self, timeout: float | None = None) -> None:
        if not self._path and rank_zero_only.rank == 0:
            self._saver.adopt_leftovers(None)  # Those of the processes that Lightning has started.
        super().wait(timeout)
