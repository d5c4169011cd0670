"""The plug-in's work, for both of Lightning's packages. Each has classes of its own."""

import atexit
import functools
import io
import multiprocessing
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash

from ckptd import group, launch
from ckptd.client import Json, PathLike
from ckptd.errors import Error
from ckptd.file_hook import FileHook
from ckptd.payload import HeldFile, MemoryPayload, Payload
from ckptd.saver import log
from ckptd.spool import WEIGHTS_ONLY

_FILE = "lightning.ckpt"
# Lightning reads these back and deletes them: a spawned process hands its weights to its parent in
# the first, and the Tuner keeps the untrained model in the others.
_TEMPORARY = re.compile(r"\.(temp|lr_find_.*|scale_batch_size_.*)\.ckpt")


class _Upload(NamedTuple):
    moment: tuple[int, int, bytes]  # The step, the epoch and a digest of the weights.
    parts: frozenset[str]  # The checkpoint's keys.


class _Start(NamedTuple):
    """What `resume` has given one process."""

    folder: Path
    manifest: Json | None
    path: str | None

    def version_id(self) -> str | None:
        return self.manifest["id"] if self.manifest else None


class _Digest:
    """Takes the place of a file for torch.save."""

    def __init__(self) -> None:
        self.state = xxhash.xxh3_128()

    def write(self, data: bytes) -> None:
        self.state.update(data)

    def flush(self) -> None:
        pass


def _moment(checkpoint: Json) -> tuple[int, int, bytes]:
    torch.save(checkpoint.get("state_dict"), digest := _Digest())
    return int(checkpoint["global_step"]), checkpoint.get("epoch", 0), digest.state.digest()


def _monitored(checkpoint: Json, path: str) -> Json:
    """What ModelCheckpoint has measured for this very file. Its `current_score` may be older."""
    return {
        state["monitor"]: state["best_k_models"][path]
        for state in checkpoint.get("callbacks", {}).values()
        if isinstance(state, dict) and path in state.get("best_k_models", ())
    }


def _payload(checkpoint: Json, path: str) -> Payload:
    if "://" not in path:
        return HeldFile(Path(path).expanduser())
    torch.save(checkpoint, buffer := io.BytesIO())
    return MemoryPayload([buffer.getbuffer()])


def _refuse_bypass(strategy: Any, package: Any) -> None:
    if isinstance(strategy, package.strategies.DeepSpeedStrategy):
        way_out = "remove the plug-in, and"
    elif getattr(strategy, "_state_dict_type", None) == "sharded":
        way_out = "pass state_dict_type='full', or remove the plug-in and"
    elif getattr(strategy, "_save_distributed_checkpoint", False):
        way_out = "pass save_distributed_checkpoint=False, or remove the plug-in and"
    else:
        return
    raise ValueError(
        f"{type(strategy).__name__} gives its checkpoints to no CheckpointIO, so none would reach "
        f"ckptd; {way_out} upload them with `ckptctl import --watch`"
    )


def watch_strategies(package: Any) -> None:
    """Lightning tells a CheckpointIO neither its strategy nor when a fit begins. So this wraps
    the call that begins every fit, which stays as it was for Trainers without the plug-in."""
    connect = package.strategies.Strategy.connect

    @functools.wraps(connect)
    def connect_and_check(strategy: Any, model: Any) -> None:
        connect(strategy, model)
        plugin = strategy._checkpoint_io
        while hasattr(type(plugin), "checkpoint_io"):  # Such as AsyncCheckpointIO.
            plugin = plugin.checkpoint_io
        if isinstance(plugin, LightningHook):
            _refuse_bypass(strategy, package)
            # A script may connect a model itself, to save it with no fit.
            callbacks = model._trainer.callbacks if model._trainer else []
            if all(callback.setup != plugin._agree for callback in callbacks):
                callbacks.insert(0, package.callbacks.LambdaCallback(setup=plugin._agree))

    package.strategies.Strategy.connect = connect_and_check


class LightningHook(FileHook):
    """It comes before that package's TorchCheckpointIO among the bases of a class."""

    _package: Any
    _is_used = False
    _resumed: _Start | None = None
    _upload: _Upload | None = None  # This fit's last.
    _path = ""  # Where Lightning wrote the last upload.

    def __init__(self, run: str, **options: Any) -> None:
        super().__init__(run, **options)
        self._saving_pid = os.getpid()
        atexit.register(self._warn_if_unused)

    def _is_first_process(self) -> bool:
        return bool(self._package.utilities.rank_zero_only.rank == 0)

    def _warn_if_unused(self) -> None:
        if not self._is_used and self._is_first_process():
            log.warning("Lightning saved nothing to %s; is the plug-in in plugins=?", self._run)

    def resume(self, folder: PathLike = "ckptd-resume", version: str = "latest") -> str | None:
        """Fetches a checkpoint into `folder`, and returns the value for `ckpt_path`. That is None
        if the run has no commit yet."""
        manifest, folder = self._find_start(version), Path(folder) / self._run
        self._resumed = _Start(folder, manifest, self._fetch(manifest, folder))
        return self._resumed.path

    def _fetch(self, manifest: Json | None, folder: Path) -> str | None:
        if not manifest:
            return None
        paths = [file["path"] for file in manifest["files"] if file["path"].endswith(".ckpt")]
        if len(paths) != 1:
            raise Error(
                f"{self._run}/{manifest['version']} has {len(paths)} .ckpt files, and Lightning "
                "resumes from one; name another version with version="
            )
        self._pull(manifest, folder)
        return str(folder / paths[0])

    def _agree(self, trainer: Any, *_: Any, **__: Any) -> None:
        """The processes had no group yet when they resumed, and `latest` may have moved. This runs
        once they have one, and before Lightning reads the file."""
        own, self._resumed = self._resumed, None
        if trainer.world_size == 1:
            return  # One process of a group may have a Trainer of its own.
        first = group.from_first(lambda: own)

        def follow_first() -> None:
            if not own or not first or own.version_id() == first.version_id():
                return
            if self._fetch(first.manifest, own.folder) != own.path:
                raise Error(
                    f"{self._run} got a commit while the processes were resuming, so they would "
                    "begin at different steps; start the job again"
                )

        group.gather(follow_first)

    def load_checkpoint(self, *args: Any, **options: Any) -> Any:
        self._is_used = True
        return super().load_checkpoint(*args, **options)  # type: ignore[misc]

    def save_checkpoint(self, checkpoint: Json, path: PathLike, *args: Any, **options: Any) -> None:
        path = os.fspath(path)
        if path == self._path:
            self._saver.wait_for_room()  # Lightning may write over the file in place.
        super().save_checkpoint(checkpoint, path, *args, **options)  # type: ignore[misc]
        if _TEMPORARY.fullmatch(os.path.basename(path)):
            return
        if "global_step" not in checkpoint:
            raise ValueError(f"{path} is not uploaded, since it has no global_step to name it by")
        if self._saving_pid != os.getpid():
            # Each fit may start new processes, with a copy of this object as it was before.
            self._start(launch.new_attempt())
        if not self._path:
            self._saver.adopt_leftovers(None)
        self._is_used, self._saving_pid = True, os.getpid()
        last, upload = self._upload, _Upload(_moment(checkpoint), frozenset(checkpoint))
        step, scores = upload.moment[0], _monitored(checkpoint, path)
        # One moment of training may be saved under several names, such as the best and the last.
        if last and last.moment == upload.moment and last.parts >= upload.parts:
            self.score(step, scores)
            return
        self._begin_save(step)
        self.score(step, scores)
        metadata = {} if "optimizer_states" in checkpoint else {WEIGHTS_ONLY: True}
        self._submit({_FILE: _payload(checkpoint, path)}, step, 0, None, metadata=metadata)
        self._upload, self._path = upload, path

    def teardown(self) -> None:
        self._upload = None
        # A process that Lightning has forked ends without running the handlers of atexit.
        if multiprocessing.parent_process():
            self._saver.wait_for_uploads(self._options.exit_timeout)

    def wait(self, timeout: float | None = None) -> None:
        if self._is_first_process():
            self._saver.adopt_leftovers(None)  # Those of the processes that Lightning has started.
        super().wait(timeout)
