"""A callback that uploads each checkpoint folder that Trainer saves, and fetches one to resume."""

import json
import os
import re
import socket
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from transformers import TrainerCallback

from ckptd import folders, group, launch
from ckptd.client import Json, PathLike
from ckptd.errors import Error, FileInTheWay, SaveError
from ckptd.file_hook import FileHook
from ckptd.payload import HeldFile
from ckptd.publish import reference_for
from ckptd.saver import log
from ckptd.spool import WEIGHTS_ONLY

_STATE = "trainer_state.json"
# What an evaluation reports about itself, and not about the model.
_NOT_A_SCORE = re.compile(
    r"epoch|.*(_runtime|_per_second|_(preparation|compilation)_time|num_input_tokens_seen)"
)


def _times(folder: Path) -> dict[str, int]:
    """When each file of a folder was written. A process may have saved nothing."""
    if not any(path.is_file() and not folders.is_own(path.name) for path in folder.rglob("*")):
        return {}
    return {path: file.stamp[1] for path, file in folders.scan(folder).items()}


def _states(output_dir: str) -> dict[int, int]:
    """When each whole checkpoint in Trainer's folder was written, by step."""
    return {
        step: path.stat().st_mtime_ns
        for path in Path(output_dir).glob(f"checkpoint-*/{_STATE}")
        if (step := _step_of(path.parent.name)) is not None
    }


def _step_of(folder: str | None) -> int | None:
    step = Path(folder or "").name.removeprefix("checkpoint-")
    return int(step) if step.isdigit() else None


class _Fetched(NamedTuple):
    attempt: str
    folder: Path


class Checkpoint(FileHook, TrainerCallback):  # type: ignore[misc]
    """Uploads Trainer's checkpoints to `run` in the background, with its evaluations as scores.
    Every process makes one."""

    _fetched: Mapping[int, _Fetched] = {}  # What `resume` brought, by step.
    _best_step = 0  # Of Trainer's best checkpoint when that version was saved, if it had one.
    _weights_step: int | None = None  # After training, whose weights the model holds.
    _is_training = False

    def resume(self, folder: PathLike, version: str = "latest") -> str | None:
        """Fetches a checkpoint into `folder`, which is best Trainer's `output_dir`, and returns the
        value for `resume_from_checkpoint`. That is None if the run has no commit yet."""
        if int(os.environ.get("WORLD_SIZE", "1")) > group.size():
            raise ValueError("the processes resume together, so make the TrainingArguments first")
        manifest = self._find_start(version)
        if not manifest:
            return None
        step, best = group.from_first(lambda: self._read_steps(manifest))
        self._best_step = (manifest["metadata"].get("best_checkpoint") or [0])[0]
        # Trainer deletes the oldest folders first, so the best is fetched before the newest.
        self._fetched = {
            at: self._fetch(one, Path(folder) / f"checkpoint-{at}")
            for at, one in [*best, (step, manifest)]
        }
        return str(self._fetched[step].folder)

    def _read_steps(self, manifest: Json) -> tuple[int, list[tuple[int, Json]]]:
        """The version's step, and the earlier one that `load_best_model_at_end` would need."""
        pinned = f"{self._run}/{manifest['id']}"
        if all(file["path"] != _STATE for file in manifest["files"]):
            raise Error(
                f"{self._run}/{manifest['version']} has no {_STATE}, so Trainer cannot resume "
                "from it; name one of Trainer's checkpoints with version="
            )
        step = json.loads(self._client.read_file(pinned, _STATE))["global_step"]
        best_step, attempt = manifest["metadata"].get("best_checkpoint") or (step, "")
        if best_step == step:
            return step, []
        reference = reference_for(self._client, self._run, best_step, attempt)
        best = self._client.find(reference, attempt=attempt)
        if best and best["id"]:
            return step, [(best_step, best)]
        log.warning("%s is gone, so Trainer cannot load it as the best; set keep_best=", reference)
        return step, []

    def _fetch(self, manifest: Json, folder: Path) -> _Fetched:
        """The first process pulls. Then one for each other folder does, if it lacks the files."""
        group.from_first(lambda: self._pull(manifest, folder))
        place = socket.gethostname(), folder.resolve()
        puller = group.gather(lambda: place).index(place)
        group.gather(lambda: self._pull(manifest, folder) if group.rank() == puller else None)
        return _Fetched(manifest["attempt"], folder)

    def _pull(self, manifest: Json, folder: Path) -> None:
        """Trainer finds its best checkpoint by the folder's name, so another save must make way."""
        try:
            super()._pull(manifest, folder)
        except FileInTheWay:
            aside = folder.rename(f"{folder}-{uuid.uuid4().hex[:8]}")
            log.warning("%s held another launch's save, which is now %s", folder, aside)
            super()._pull(manifest, folder)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_hyper_param_search:
            raise ValueError("the trials of a search cannot share one run; remove this callback")
        if args.world_size != group.size():
            raise ValueError("with several processes, this callback needs torch.distributed")
        self._start(group.from_first(launch.new_attempt))
        if state.global_step != max(self._fetched, default=None):
            self._fetched = {}
        if args.load_best_model_at_end and (best := self._fetched.get(self._best_step)):
            # The state has the path of the launch that saved it.
            state.best_model_checkpoint = str(best.folder)
        self._known = _states(args.output_dir)
        # Trainer saves into a folder that an earlier launch has left, without emptying it.
        self._stale = {
            step: _times(folder)
            for folder in Path(args.output_dir).glob("checkpoint-*")
            if (step := _step_of(folder.name) or 0) > state.global_step
        }
        self._is_training, self._scored = True, set[tuple[int, str]]()
        self._saver.adopt_leftovers(None)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._send(args, state, state.global_step)

    def _send(self, args: Any, state: Any, step: int) -> None:
        folder = Path(args.output_dir) / f"checkpoint-{step}"
        group.gather(lambda: None)  # Each process writes files of its own.
        seen = group.gather(
            lambda: dict(_times(folder).items() - self._stale.get(step, {}).items())
        )
        # A file that several processes see is sent by the lowest of those with the newest copy.
        senders: dict[str, int] = {}
        for rank, times in enumerate(seen):
            for path, time in times.items():
                if time > seen[senders.setdefault(path, rank)][path]:
                    senders[path] = rank
        if _STATE not in senders:
            raise SaveError(f"Trainer has saved step {step}, but {folder} has no {_STATE}")
        own = [path for path, rank in senders.items() if rank == group.rank()]
        files: dict[str, HeldFile] = {}
        group.gather(lambda: files.update((path, HeldFile(folder / path)) for path in own))
        self._begin_save(step)
        self._known = _states(args.output_dir)
        metadata = group.from_first(lambda: self._metadata(args, state))
        if files:
            self._submit(files, step, group.rank(), None, metadata=metadata, paths=sorted(senders))

    def _metadata(self, args: Any, state: Any) -> Json:
        metadata: Json = {WEIGHTS_ONLY: True} if args.save_only_model else {}
        attempts = {step: one.attempt for step, one in self._fetched.items()} | self._attempts
        # `best_global_step` may be one that was evaluated, but not saved.
        best = _step_of(state.best_model_checkpoint)
        if args.load_best_model_at_end and best in attempts:
            metadata["best_checkpoint"] = [best, attempts[best]]
        return metadata

    def on_evaluate(
        self, args: Any, state: Any, control: Any, metrics: Mapping[str, Any], **_: Any
    ) -> None:
        step = state.global_step if self._is_training else self._weights_step
        if step is None:
            return
        # After training, a script may evaluate on other data under the same names.
        scores = {
            name: value
            for name, value in metrics.items()
            if not _NOT_A_SCORE.fullmatch(name)
            and (self._is_training or (step, name) not in self._scored)
        }
        self._scored.update((step, name) for name in scores)
        self.score(step, scores)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Trainer tells no callback of the checkpoint that `enable_jit_checkpoint` saves.
        states = group.from_first(lambda: _states(args.output_dir).items() - self._known.items())
        for step, _time in sorted(states):
            self._send(args, state, step)
        loaded_best = args.load_best_model_at_end and state.best_model_checkpoint
        self._weights_step = _step_of(loaded_best) if loaded_best else state.global_step
        self._is_training = False
