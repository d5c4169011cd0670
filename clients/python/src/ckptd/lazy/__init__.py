"""A version's tensors for PyTorch, fetched only as far as they are used.

An engine's own loading code cuts these tensors as it would cut those of a file, so ckptd needs no
knowledge of the model. `reads` turns a cut into slices, `source` fetches slices, `tensor` follows
the cuts, and `copies` fetches many of them at once.
"""

from ckptd.lazy.copies import CopyQueue
from ckptd.lazy.source import Source
from ckptd.lazy.tensor import LazyTensor, lazy_tensors

__all__ = ["CopyQueue", "LazyTensor", "Source", "lazy_tensors"]
