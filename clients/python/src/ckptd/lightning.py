"""The CheckpointIO plug-in for the package `lightning`."""

import lightning.pytorch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ckptd.lightning_hook import LightningHook, watch_strategies

__all__ = ["CheckpointIO"]


class CheckpointIO(LightningHook, TorchCheckpointIO):  # type: ignore[misc]
    """Writes checkpoints where Lightning asks, and uploads them to `run` in the background."""

    _package = lightning.pytorch


watch_strategies(lightning.pytorch)
