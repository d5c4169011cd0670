"""Hugging Face Transformers with ckptd in place of files."""

from ckptd.transformers.loading import from_pretrained

__all__ = ["from_pretrained"]
