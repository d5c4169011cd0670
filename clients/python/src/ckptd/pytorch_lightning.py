"""The CheckpointIO plug-in for the package `pytorch_lightning`."""

import pytorch_lightning
from pytorch_lightning.plugins.io import TorchCheckpointIO

from ckptd.lightning_hook import LightningHook, watch_strategies

__all__ = ["CheckpointIO"]


class CheckpointIO(LightningHook, TorchCheckpointIO):  # type: ignore[misc]
    """Writes checkpoints where Lightning asks, and uploads them to `run` in the background."""

    _package = pytorch_lightning


watch_strategies(pytorch_lightning)
