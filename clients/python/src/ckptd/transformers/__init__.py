"""Hugging Face Transformers with ckptd in place of files."""

from ckptd.transformers.callback import Checkpoint
from ckptd.transformers.loading import from_pretrained

__all__ = ["Checkpoint", "from_pretrained"]
