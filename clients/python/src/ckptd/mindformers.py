"""The MindSpore callback in MindFormers' registry, and resuming through MindFormers' own loader.

Importing this module registers the callback, so that a YAML file can name it.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy
from mindformers.core.callback import EvalCallBack

from ckptd.client import Json
from ckptd.errors import Error
from ckptd.mindspore import Checkpoint
from ckptd.payload import tensors_payload
from mindformers import MindFormerModuleType, MindFormerRegister

__all__ = ["CkptdCheckpoint", "resume"]

# MindFormers insists on this form, and puts in each rank's number. It reads no counter from it.
_FILE = "ckptd_rank_{}-0_0.safetensors"


def _flat(results: Mapping[str, Any]) -> Json:
    """A metric may report several numbers, as PerplexityMetric does."""
    flat: Json = {}
    for name, result in results.items():
        if isinstance(result, Mapping):
            flat |= {f"{name}.{part}": value for part, value in result.items()}
        else:
            flat[name] = result
    return flat


@MindFormerRegister.register(MindFormerModuleType.CALLBACK)
class CkptdCheckpoint(Checkpoint):
    """Also saves the counters that `resume_training` reads. `initial_step` is the step that the job
    goes on from; by default, the number of batches that MindFormers skips."""

    def __init__(self, run: str, *, initial_step: int | None = None, **options: Any) -> None:
        super().__init__(run, **options)
        self._initial_step = initial_step

    def on_train_begin(self, run_context: Any) -> None:
        args = run_context.original_args()
        self._saved_step = self._step = self._initial_step or args.train_dataset.get_init_step()
        super().on_train_begin(run_context)
        # MindFormers hands the results of an evaluation to no callback.
        for callback in args.list_callback:
            if isinstance(callback, EvalCallBack):
                callback.eval_func = partial(self._evaluate, callback.eval_func, args)

    def _evaluate(self, evaluate: Callable[[], Any], args: Any) -> Any:
        results = evaluate()
        if isinstance(results, Mapping):
            self.score(self._first_step + args.cur_step_num, _flat(results))
        return results

    def _counters(self) -> dict[str, Any]:
        finished, in_epoch = self._position
        return super()._counters() | {"epoch_num": numpy.int64(finished + (in_epoch > 0))}

    def _fetch(self, target: Path, version: str) -> Json | None:
        """Downloads this rank's file, and returns the version's scalars."""
        if not (manifest := self._find_start(version)):
            return None
        if "position" not in manifest["metadata"] or "epoch_num" not in manifest["values"]:
            raise Error(
                f"{self._run}/{manifest['version']} was not saved by CkptdCheckpoint; fetch it "
                "with `ckptctl pull`, and name that folder in load_checkpoint"
            )
        if (ranks := manifest["source"]["ranks"]) != self._ranks:
            raise Error(
                f"{self._run}/{manifest['version']} was saved by {ranks} ranks, and this job has "
                f"{self._ranks}; fetch each rank's file with layout= and rank=, and name their "
                "folder in load_checkpoint"
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        # The rank sent each copy that differs, so `replicas` settles only other ranks' tensors.
        view: Json = {"layout": "source", "from_": "source", "replicas": "first"}
        self._client.download(f"{self._run}/{manifest['id']}", target, rank=self._rank, **view)
        return dict(manifest["values"])


def _write_counters(folder: Path, values: Json, runner: Any) -> None:
    """A job that is not parallel reads them from a file of their own, which needs all four."""
    batch_size = runner.batch_size * (runner.gradient_accumulation_steps or 1)
    counters = {
        "step_num": numpy.int64(values["step_num"]),
        "epoch_num": numpy.int64(values["epoch_num"]),
        "loss_scale": numpy.float32(values.get("scale_sense", 1)),
        "global_batch_size": numpy.int64(batch_size),
    }
    with open(folder / "hyper_param.safetensors", "wb") as file:
        file.writelines(tensors_payload(counters).blocks())


def resume(config: Any, version: str = "latest") -> int | None:
    """Sets a MindFormerConfig to go on from the run that its CkptdCheckpoint names, and returns the
    step. If the run has no commit yet, it changes nothing and returns None. Call it on every rank,
    after `build_context`."""
    entries = [one for one in config.callbacks or [] if one["type"] == CkptdCheckpoint.__name__]
    if len(entries) != 1:
        raise ValueError("the config's callbacks need one entry of the type CkptdCheckpoint")
    if config.use_legacy_format is False or config.checkpoint:
        raise ValueError(
            "MindFormers reads a rank's own file only in its legacy format; remove "
            "use_legacy_format and the section `checkpoint` from the config"
        )
    options = {key: entries[0][key] for key in entries[0].keys() - {"type", "auto_register"}}
    checkpoint = CkptdCheckpoint(**options)
    # MindFormers tells from a folder's contents how to read it, so the two forms lie apart.
    form = "ranks" if config.use_parallel else "whole"
    folder = Path(config.output_dir or "output").absolute() / "ckptd-resume" / form
    own_folder = folder / f"rank_{checkpoint._rank}" if config.use_parallel else folder
    target = own_folder / _FILE.format(checkpoint._rank)
    if not (values := checkpoint._fetch(target, version)):
        return None
    if not config.use_parallel:
        _write_counters(folder, values, config.runner_config)
    entries[0]["initial_step"] = step = int(values["step_num"])
    config.load_checkpoint, config.load_ckpt_format = str(folder), "safetensors"
    config.resume_training = target.name if config.use_parallel else True
    config.auto_trans_ckpt = config.remove_redundancy = False
    return step
