"""A StorageWriter and a StorageReader, so that torch.distributed.checkpoint goes to ckptd."""

from ckptd.torch.reader import StorageReader, resume
from ckptd.torch.writer import StorageWriter

__all__ = ["StorageReader", "StorageWriter", "resume"]
