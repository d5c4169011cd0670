"""One view of one version, from which slices are fetched."""

import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from ckptd.client import Client
from ckptd.lazy.reads import Read, Slice
from ckptd.slices import read_slices

_ALIGNMENT = 8  # Of the widest element.


def room_for(slices: Sequence[Slice]) -> int:
    return sum(part.size + -part.size % _ALIGNMENT for part in slices)


class Source:
    """The reference and `config=` are resolved to ids once. Threads may share a source.

    `fetched` counts the bytes that have arrived of each tensor, and `requests` the requests.
    """

    def __init__(self, client: Client, reference: str, **view: Any) -> None:
        self.client, self.reference = client, client.pin(reference)
        self.view = client._with_pinned_config(view)
        self.tensors = {
            entry["name"]: entry for entry in client.tensors(self.reference, **self.view)
        }
        self.fetched: Counter[str] = Counter()
        self.requests = 0
        self._counting = threading.Lock()

    def fetch(self, slices: Sequence[Slice], buffer: torch.Tensor) -> list[torch.Tensor]:
        """Returns the bytes of each slice, as parts of a buffer of at least `room_for` bytes."""
        if not slices:
            return []
        memory, items, parts, start = memoryview(buffer.numpy()), [], [], 0
        for part in slices:
            items.append((part.tensor, part.bounds, memory[start : start + part.size]))
            parts.append(buffer[start : start + part.size])
            start += room_for([part])
        read_slices(self.client, self.reference, items, **self.view)
        with self._counting:
            self.requests += 1
            for part in slices:
                self.fetched[part.tensor] += part.size
        return parts

    def read(self, read: Read) -> torch.Tensor:
        buffer = torch.empty(room_for(read.slices), dtype=torch.uint8, device="cpu")
        return read.build(iter(self.fetch(read.slices, buffer)))
