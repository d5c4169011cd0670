"""A client for ckptd. The training hooks are in `ckptd.mindspore` and `ckptd.torch`."""

from ckptd.client import Client
from ckptd.errors import Error, SaveError, ServerError, Unreachable, VerificationError

__all__ = ["Client", "Error", "SaveError", "ServerError", "Unreachable", "VerificationError"]
