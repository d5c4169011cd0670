"""The ranks of a MindSpore job, acting together. Every rank must make each call."""

import hashlib
import os
from collections.abc import Sequence

import mindspore
import numpy
from mindspore import communication

from ckptd import launch


class Cluster:
    """`rank` and `ranks` default to the communication group's."""

    def __init__(self, rank: int | None, ranks: int | None) -> None:
        has_group = bool(communication.GlobalComm.INITED) and communication.get_group_size() > 1
        self.rank = rank if rank is not None else communication.get_rank() if has_group else 0
        self.ranks = ranks or (communication.get_group_size() if has_group else 1)
        if not 0 <= self.rank < self.ranks:
            raise ValueError(f"there is no rank {self.rank} among {self.ranks}")
        self._together = has_group and self.ranks > 1
        self.is_blind = not has_group and self.ranks > 1  # It cannot reach the other ranks.

    def _sum(self, values: Sequence[int]) -> list[int]:
        if not self._together:
            return list(values)
        tensor = mindspore.Tensor(numpy.array(values, numpy.float32))
        return [int(total) for total in mindspore.ops.AllReduce()(tensor).asnumpy()]

    def barrier(self) -> None:
        self._sum([0])

    def any(self, value: bool) -> bool:
        return self._sum([value]) != [0]

    def agrees_on(self, text: str) -> bool:
        own = list(hashlib.sha256(text.encode()).digest()[:8])
        count = self.ranks if self._together else 1
        return not self.any(self._sum(own) != [byte * count for byte in own])

    def choose_attempt(self, given: str | None) -> str:
        """A job id outlives a restart in place, so ranks that can agree on one add a salt."""
        shared = launch.as_name(given) if given else launch.shared_attempt()
        if self.is_blind:
            if not shared:
                raise ValueError("set CKPTD_ATTEMPT to an id that only this launch's ranks share")
            return shared
        salt = bytes(total % 256 for total in self._sum(list(os.urandom(8)))).hex()
        return launch.as_name(f"{shared}-{salt}" if shared else salt)
