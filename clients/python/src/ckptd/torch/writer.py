"""Saving through torch.distributed.checkpoint.

Tensors are saved as PyTorch's own sharded safetensors, so every view works on them. Other values,
which PyTorch pickles, are kept as plain files that the server never opens.
"""

import dataclasses
import io
import json
from collections import Counter
from collections.abc import Mapping
from typing import Any, SupportsFloat

import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import MetadataIndex
from torch.distributed.checkpoint.planner import WriteItemType
from torch.distributed.checkpoint.staging import AsyncStager
from torch.distributed.checkpoint.storage import WriteResult

from ckptd import clock, launch
from ckptd.arrays import in_stored_elements
from ckptd.backlog import PendingSave
from ckptd.client import Json
from ckptd.direct import Sender
from ckptd.errors import Error
from ckptd.hook import Options
from ckptd.payload import MemoryPayload, Payload, tensors_payload
from ckptd.retention import finite_scores
from ckptd.snapshot import Snapshots
from ckptd.spool import SaveInfo
from ckptd.torch import staging
from ckptd.torch.storage import CONTENTS, Storage, done

_FOREIGN_PLAN = (
    "the planner's cached plans were made for another save; give each kind of save a planner "
    "class of its own, or save without enable_plan_caching"
)


@dataclasses.dataclass(frozen=True)
class _Share:
    """What the coordinator tells a rank. A planner that caches plans gives the rank the same share
    again in later saves, so it holds nothing of one save."""

    series: str  # With the number of saves made under it, this names the attempt.
    # The server takes one slice of a tensor from a rank, so a rank's further chunks are stored as
    # those of further ranks.
    holders: list[int]


@dataclasses.dataclass(frozen=True)
class _Written:
    attempt: str
    holder: int
    span: tuple[str, int, int] | None = None  # Of a value that is no tensor: file, offset, size.
    spooled: bool = False  # Whether the rank's files have yet to reach the server.


class _Planning:
    """What the coordinator has handed out since it last saw the plans of all ranks."""

    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        self._series = launch.new_attempt()
        self._further: dict[tuple[int, int], int] = {}

    def share(self, rank: int, ranks: int, plan: Any) -> _Share:
        chunks = max(Counter(item.index.fqn for item in plan.items).values(), default=1)
        further = [
            self._further.setdefault((rank, chunk), ranks + len(self._further))
            for chunk in range(1, chunks)
        ]
        return _Share(self._series, [rank, *further])


# PyTorch caches plans for the whole process, and each save may have a new writer.
_planning = _Planning()
_saves: Counter[str] = Counter()
_snapshots = Snapshots()


def _shard_path(holder: int) -> str:
    return f"shard-{holder + 1:05}-model-00001-of-00001.safetensors"


def _shard(items: list[Any], planner: Any) -> Payload:
    places = {}
    for item in items:
        data = item.tensor_data
        offsets = in_stored_elements(data.properties.dtype, data.chunk.offsets)
        places[item.index.fqn] = {"saved_offsets": offsets}
    return tensors_payload(
        {item.index.fqn: planner.resolve_data(item) for item in items},
        {"format": "pt", "DCP_VERSION": "1.0", "DCP_SHARDING_INFO": json.dumps(places)},
    )


class StorageWriter(Storage, dcp.StorageWriter, AsyncStager):  # type: ignore[misc]
    """Saves to RUN/VERSION, given here or as `checkpoint_id`. The coordinator commits once every
    rank has uploaded; until then readers see nothing. With `step`, the reference is only RUN, and
    the version gets a name that is free. If the server is away, the save waits in the spool.

    Under dcp.async_save it also makes the copy of the state, in memory that all writers of the
    process share and keep for the next save.
    """

    _synchronize_after_execute = False

    def __init__(
        self,
        reference: str | None = None,
        *,
        step: int | None = None,
        metadata: Json | None = None,
        scores: Mapping[str, SupportsFloat] | None = None,
        replace: bool = False,
        **options: Any,
    ) -> None:
        given = Options(**options)
        super().__init__(reference, given.client)
        self._step, self._metadata, self._replace = step, dict(metadata or {}), replace
        self._scores = finite_scores(f"the save to {reference}", scores or {})
        self._retention = given.retention()
        self._spooling = given.spool_dir, given.max_pending, given.exit_timeout
        self._attempt, self._rank, self._saved_at = "", 0, 0.0

    def _split(self) -> tuple[str, str | None]:
        """The run, and the version's name unless the step decides it."""
        return super()._split() if self._step is None else (self._reference, None)

    def _sender(self) -> Sender:
        return Sender(self._client, self._split()[0], *self._spooling)

    def pending(self) -> list[PendingSave]:
        """The run's saves that wait in the spool, each with the reason. They include those of
        other processes, such as the one that AsyncCheckpointerType.PROCESS saves from."""
        saver = self._sender().saver()
        return saver.pending() + [save for save, _ in saver.held_by_others()]

    def wait(self, timeout: float | None = None) -> None:
        """Returns once none of them waits. Raises SaveError for one refused or too late."""
        self._sender().saver().wait_for_spool(timeout)

    def stage(self, state_dict: Any) -> Any:
        return staging.stage(state_dict, _snapshots)

    def close(self) -> None:
        """Frees the kept memory, as soon as no save needs it."""
        _snapshots.close()

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("ckptd commits a version as a whole, so it needs use_collectives=True")
        self._attempt = ""

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if all(getattr(plan, "usable", True) for plan in plans):
            _planning.start()
        return [
            dataclasses.replace(plan, storage_data=_planning.share(rank, len(plans), plan))
            for rank, plan in enumerate(plans)
        ]

    def write_data(self, plan: Any, planner: Any) -> Any:
        if not isinstance(share := plan.storage_data, _Share):
            raise Error(_FOREIGN_PLAN)
        if not self._attempt:
            _saves[share.series] += 1
            self._attempt = launch.as_name(f"{share.series}-{_saves[share.series]}")
        attempt, objects, results = self._attempt, io.BytesIO(), []
        objects_path = f"dcp/objects-{share.holders[0]}.bin"
        files: list[list[Any]] = [[] for _ in share.holders]
        seen: Counter[str] = Counter()
        for item in plan.items:
            if item.type == WriteItemType.BYTE_IO:
                start = objects.tell()
                size = objects.write(planner.resolve_data(item).getbuffer())
                written = _Written(attempt, share.holders[0], (objects_path, start, size))
            else:
                size = item.tensor_storage_size()
                written = _Written(attempt, share.holders[seen[item.index.fqn]])
                files[seen[item.index.fqn]].append(item)
                seen[item.index.fqn] += 1
            results.append(WriteResult(item.index, size, written))
        payloads: dict[str, Payload] = {
            _shard_path(holder): _shard(items, planner)
            for holder, items in zip(share.holders, files, strict=True)
        }
        if objects.tell():
            payloads[objects_path] = MemoryPayload([objects.getvalue()])
        self._rank, self._saved_at = share.holders[0], clock.next_time(self._split()[0])
        info = self._info(commits=False)
        if not self._sender().send(info, payloads, self._scores, self._retention):
            written = _Written(attempt, self._rank, spooled=True)
            results.append(WriteResult(MetadataIndex(""), 0, written))
        return done(results)

    def _info(self, ranks: int | None = None, **more: Any) -> SaveInfo:
        name = self._split()[1]
        return SaveInfo(
            self._step, self._attempt, self._rank, ranks, self._saved_at, name=name, **more
        )

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        written = [(result.index.fqn, result.storage_data) for each in results for result in each]
        if any(place.attempt != self._attempt for _, place in written):
            raise Error(_FOREIGN_PLAN)
        holders = {*range(len(results)), *(place.holder for _, place in written)}
        ranks = max(holders) + 1
        # A rank whose plan has changed may no longer need a number that it had.
        files = {_shard_path(unused): _shard([], None) for unused in set(range(ranks)) - holders}
        objects = {name: place.span for name, place in written if place.span}
        contents = json.dumps({"format": 1, "objects": objects, "paths": metadata.planner_data})
        files[CONTENTS] = MemoryPayload([contents.encode()])
        paths = {*map(_shard_path, range(ranks)), *(span[0] for span in objects.values())}
        info = self._info(
            ranks,
            metadata={**self._metadata, "saved_at": self._saved_at},
            options={"replace": self._replace or None},
            paths=sorted(paths),
        )
        must_wait = any(place.spooled for _, place in written)
        self._sender().send(info, files, self._scores, self._retention, must_wait)
