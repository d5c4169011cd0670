"""A client for ckptd. The training hooks are in modules named after their frameworks."""

from ckptd.client import Client
from ckptd.errors import (
    DoesNotFit,
    EngineError,
    Error,
    FileInTheWay,
    NotCommitted,
    SaveError,
    ServerError,
    Unreachable,
    VerificationError,
)

__version__ = "0.2.0"

__all__ = [
    "Client",
    "DoesNotFit",
    "EngineError",
    "Error",
    "FileInTheWay",
    "NotCommitted",
    "SaveError",
    "ServerError",
    "Unreachable",
    "VerificationError",
]
