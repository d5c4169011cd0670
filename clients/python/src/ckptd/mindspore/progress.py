"""How far training had come when a version was saved."""

import json
import posixpath
from dataclasses import dataclass
from typing import Any

from ckptd.client import Client, Json


@dataclass(frozen=True)
class Resumed:
    """Pass `epoch` to Model.train as `initial_epoch`, and skip `step_in_epoch` batches of it."""

    version: str
    step: int
    epoch: int  # Epochs that were finished.
    step_in_epoch: int
    info: dict[str, Any]  # What `append_info` held.


def _mindformers_counters(client: Client, pinned: str, manifest: Json) -> Json:
    """What the common.json beside the main model's files holds, if there is one."""
    weights = [path for model in manifest["models"] if model["main"] for path in model["files"]]
    wanted = {posixpath.join(posixpath.dirname(path), "common.json") for path in weights}
    for file in manifest["files"]:
        if file["path"] in wanted:
            common = json.loads(client.read_file(pinned, file["path"]))
            return common if isinstance(common, dict) else {}
    return {}


def progress_of(
    client: Client, pinned: str, manifest: Json, steps_per_epoch: int | None
) -> Resumed:
    metadata, counters = manifest["metadata"], manifest["values"]
    info = metadata.get("info", {})
    if common := _mindformers_counters(client, pinned, manifest):
        info = info or common
        counters = counters | {key: value for key, value in common.items() if value is not None}
        # Its PyNative trainer, which alone counts samples, puts the last step in step_num.
        if common.get("consumed_samples") is not None or "step_num" not in counters:
            counters["step_num"] = counters.get("global_step", 0)
    step = int(metadata.get("step", counters.get("step_num", 0)))
    epoch, in_epoch = metadata.get("position") or (0, 0)
    # Outside Model.train, the callback knows of no epochs.
    if not epoch and not in_epoch:
        epoch = counters.get("epoch_num", 0)
        if steps_per_epoch:
            epoch, in_epoch = divmod(step, steps_per_epoch)
    return Resumed(manifest["version"], step, int(epoch), in_epoch, info)
