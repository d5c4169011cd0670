"""What the writer and the reader share."""

import os
from typing import Any

import torch

from ckptd import names
from ckptd.client import Client

CONTENTS = "dcp/contents.json"
"""The file of a version that says where its values that are no tensors lie."""


def done(result: Any) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return future


class Storage:
    def __init__(self, reference: str | None, client: Client | None) -> None:
        self._reference, self._client = reference or "", client or Client()

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        self._reference = os.fspath(checkpoint_id or self._reference)
        self._split()

    def _split(self) -> tuple[str, str | None]:
        return names.split(self._reference)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return "/" in os.fspath(checkpoint_id).strip("/")

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan
