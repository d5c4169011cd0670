"""A callback that uploads each checkpoint folder that Trainer saves, and fetches one to resume."""

import json
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from ckptd import folders, group
from ckptd.client import Json, PathLike
from ckptd.errors import Error, SaveError
from ckptd.hook import FileHook, HeldFile, new_attempt
from ckptd.publish import reference_for
from ckptd.saver import log

_STATE = "trainer_state.json"
# What an evaluation reports about itself, and not about the model.
_NOT_A_SCORE = re.compile(
    r"epoch|.*(_runtime|_per_second|_(preparation|compilation)_time|num_input_tokens_seen)"
)


def _times(folder: Path) -> dict[str, int]:
    """When each file of a folder was written. A process may have saved nothing."""
    if not folder.is_dir() or not any(folder.iterdir()):
        return {}
    return {path: file.stamp[1] for path, file in folders.scan(folder).items()}


def _states(output_dir: str) -> dict[int, int]:
    """When each whole checkpoint in Trainer's folder was written, by step."""
    return {
        int(step): path.stat().st_mtime_ns
        for path in Path(output_dir).glob(f"checkpoint-*/{_STATE}")
        if (step := path.parent.name.removeprefix("checkpoint-")).isdigit()
    }


class Checkpoint(FileHook, TrainerCallback):  # type: ignore[misc]
    """Uploads Trainer's checkpoints to `run` in the background, with its evaluations as scores.
    Every process makes one."""

    _resumed: tuple[tuple[int, str], ...] = ()  # Step and attempt of what `resume` fetched.
    _weights_step: int | None = None  # After training, whose weights the model holds.
    _is_training = False

    def resume(self, folder: PathLike, version: str = "latest") -> str | None:
        """Fetches a checkpoint into `folder`, which is best Trainer's `output_dir`, and returns the
        value for `resume_from_checkpoint`. That is None if the run has no commit yet."""
        if int(os.environ.get("WORLD_SIZE", "1")) > group.size():
            raise ValueError("the processes resume together, so make the TrainingArguments first")
        manifest = group.find_start(self._client, self._saver, self._run, version)
        if not manifest:
            return None
        step, best = group.from_first(lambda: self._read_steps(manifest))
        # Trainer deletes the oldest folders first, so the best is fetched before the newest.
        fetched = [*best, (step, manifest)]
        paths = [self._fetch(one, Path(folder) / f"checkpoint-{at}") for at, one in fetched]
        self._resumed = tuple((at, one["attempt"]) for at, one in fetched)
        return str(paths[-1])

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

    def _fetch(self, manifest: Json, folder: Path) -> Path:
        """The first process pulls. Then one for each other folder does, if it lacks the files."""
        group.from_first(lambda: self._pull(manifest, folder))
        place = socket.gethostname(), folder.resolve()
        puller = group.gather(lambda: place).index(place)
        pulled = group.gather(lambda: group.rank() == puller and self._pull(manifest, folder).name)
        return folder.with_name(str(pulled[puller]))

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_hyper_param_search:
            raise ValueError("the trials of a search cannot share one run; remove this callback")
        if args.world_size != group.size():
            raise ValueError("with several processes, this callback needs torch.distributed")
        self._start(group.from_first(new_attempt))
        self._earlier = dict(self._resumed) if state.global_step else {}
        self._known = _states(args.output_dir)
        self._is_training, self._scored = True, set[tuple[int, str]]()
        self._saver.adopt_leftovers(None)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._send(args, state, state.global_step)

    def _send(self, args: Any, state: Any, step: int) -> None:
        folder = Path(args.output_dir) / f"checkpoint-{step}"
        group.gather(lambda: None)  # Each process writes files of its own.
        seen = group.gather(lambda: _times(folder))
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
        self._attempt_for(step)
        self._known = _states(args.output_dir)
        metadata, best = {}, state.best_global_step
        if args.load_best_model_at_end and (attempt := (self._earlier | self._attempts).get(best)):
            metadata["best_checkpoint"] = [best, attempt]
        if files:
            self._submit(step, group.rank(), files, sorted(senders), metadata)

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
        self._weights_step = state.global_step
        if loaded_best:
            self._weights_step = int(loaded_best.rpartition("-")[2])
        self._is_training = False
