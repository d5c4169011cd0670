"""Saving to ckptd from a MindSpore job, and resuming from it."""

from ckptd.mindspore.callback import Checkpoint
from ckptd.mindspore.progress import Resumed
from ckptd.saver import PendingSave

__all__ = ["Checkpoint", "PendingSave", "Resumed"]
