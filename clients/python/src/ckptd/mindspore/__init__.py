"""Saving to ckptd from a MindSpore job, and resuming from it."""

from ckptd.backlog import PendingSave
from ckptd.mindspore.callback import Checkpoint
from ckptd.mindspore.progress import Resumed

__all__ = ["Checkpoint", "PendingSave", "Resumed"]
