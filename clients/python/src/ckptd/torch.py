"""A StorageWriter and a StorageReader, so that torch.distributed.checkpoint goes straight to ckptd.

Tensors are saved as PyTorch's own sharded safetensors, so every view works on them. Other values,
which PyTorch pickles, are kept as plain files that the server never opens.
"""

import dataclasses
import io
import json
import os
import posixpath
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, SupportsFloat

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import LoadItemType, WriteItemType
from torch.distributed.checkpoint.staging import AsyncStager
from torch.distributed.checkpoint.storage import WriteResult

from ckptd import distcp, folders, group, launch, names, staging
from ckptd.arrays import in_stored_elements, synchronize, torch_form
from ckptd.client import Client, Json, PathLike
from ckptd.direct import Sender
from ckptd.errors import Error, ServerError
from ckptd.payload import MemoryPayload, Payload, tensors_payload
from ckptd.retention import Retention, finite_scores
from ckptd.saver import PendingSave, Saver
from ckptd.snapshot import Snapshots
from ckptd.spool import SaveInfo

__all__ = ["StorageReader", "StorageWriter", "resume"]

_CONTENTS = "dcp/contents.json"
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
        self._series = f"{launch.shared_attempt() or 'dcp'}-{uuid.uuid4().hex}"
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


def _done(result: Any) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return future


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


def resume(
    run: str,
    version: str = "latest",
    *,
    client: Client | None = None,
    spool_dir: PathLike | None = None,
) -> str | None:
    """Sends what the last launch left in the spool, and returns the reference for a StorageReader.
    That is None if the run has no commit yet. Every rank must call it."""
    client = client or Client()
    manifest = group.find_start(client, Saver(client, run, spool_dir), run, version)
    return f"{run}/{manifest['id']}" if manifest else None


class _Storage:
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


class StorageWriter(_Storage, dcp.StorageWriter, AsyncStager):  # type: ignore[misc]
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
        keep_last: int | None = None,
        keep_every_minutes: int | None = None,
        keep_best: Json | None = None,
        client: Client | None = None,
        spool_dir: PathLike | None = None,
        max_pending: int = 8,
        exit_timeout: float = 600,
    ) -> None:
        super().__init__(reference, client)
        self._step, self._metadata, self._replace = step, dict(metadata or {}), replace
        self._scores = finite_scores(f"the save to {reference}", scores or {})
        self._retention = Retention(keep_last, keep_every_minutes, keep_best)
        self._spooling = spool_dir, max_pending, exit_timeout
        self._attempt, self._rank, self._saved_at = "", 0, 0.0

    def _split(self) -> tuple[str, str | None]:
        """The run, and the version's name unless the step decides it."""
        return super()._split() if self._step is None else (self._reference, None)

    def _sender(self) -> Sender:
        return Sender(self._client, self._split()[0], *self._spooling)

    def pending(self) -> list[PendingSave]:
        """This rank's saves of the run that wait in the spool, each with the reason."""
        return self._sender().saver().pending()

    def wait(self, timeout: float | None = None) -> None:
        """Returns once none of them waits. Raises SaveError for one refused or too late."""
        self._sender().saver().wait(timeout)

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
        self._rank, self._saved_at = share.holders[0], time.time()
        info = self._info(commits=False)
        if not self._sender().send(info, payloads, self._scores, self._retention):
            written = _Written(attempt, self._rank, spooled=True)
            results.append(WriteResult(MetadataIndex(""), 0, written))
        return _done(results)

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
        files[_CONTENTS] = MemoryPayload([contents.encode()])
        paths = {*map(_shard_path, range(ranks)), *(span[0] for span in objects.values())}
        info = self._info(
            ranks,
            metadata=self._metadata,
            options={"replace": self._replace or None},
            paths=sorted(paths),
        )
        must_wait = any(place.spooled for _, place in written)
        self._sender().send(info, files, self._scores, self._retention, must_wait)


class StorageReader(_Storage, dcp.StorageReader):  # type: ignore[misc]
    """Loads any version, even an uploaded .distcp folder: each rank asks for just its slices.
    `view` takes parameters such as name_map= and replicas=. PyTorch unpickles the values that are
    no tensors, so load those only from runs whose writers you trust."""

    def __init__(
        self, reference: str | None = None, *, client: Client | None = None, **view: Any
    ) -> None:
        super().__init__(reference, client)
        self._view, self._pinned = view, ""
        self._objects: Json = {}
        self._types: dict[str, Any] = {}

    def _read_contents(self) -> Json:
        wanted = self._view.get("model")
        for model in self._client.models(self._pinned):
            meant = model["name"] == wanted if wanted else model["main"]
            if meant and model["files"][0].endswith(".distcp"):
                path = posixpath.join(posixpath.dirname(model["files"][0]), ".metadata")
                return distcp.read_contents(path, self._client.read_file(self._pinned, path))
        try:
            return dict(json.loads(self._client.read_file(self._pinned, _CONTENTS)))
        except ServerError as error:
            if error.code != "not_found":
                raise
            return {"objects": {}, "paths": None}

    # With **kwargs, PyTorch would ask again after a failure, and this rank alone would then leave
    # the collectives in which the others wait.
    def read_metadata(self) -> Any:
        self._pinned = self._client.pin(self._reference)
        contents = self._read_contents()
        self._objects = contents["objects"]
        entries = {name: dcp.BytesStorageMetadata() for name in self._objects}
        for tensor in self._client.tensors(self._pinned, **self._view):
            if form := torch_form(tensor["dtype"], tensor["shape"]):
                size = torch.Size(form[1])
                self._types[tensor["name"]] = form[0]
                whole = dcp.ChunkStorageMetadata(torch.Size([0] * len(size)), size)
                properties = TensorProperties(dtype=form[0])
                entries[tensor["name"]] = dcp.TensorStorageMetadata(properties, size, [whole])
        paths = contents["paths"] and {name: tuple(p) for name, p in contents["paths"].items()}
        return dcp.Metadata(entries, planner_data=paths)

    def set_up_storage_reader(
        self, metadata: Any, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        pass

    def prepare_local_plan(self, plan: Any) -> Any:
        return dataclasses.replace(plan, storage_data=self._pinned)

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise Error(f"{self._reference} moved while the ranks were resolving it; load again")
        return plans

    def read_data(self, plan: Any, planner: Any) -> Any:
        self._read_values([i for i in plan.items if i.type == LoadItemType.BYTE_IO], planner)
        tensors = [item for item in plan.items if item.type != LoadItemType.BYTE_IO]
        folders.side_by_side(
            lambda item: self._read_slice(item, planner), tensors, self._client.jobs
        )
        return _done(None)

    def _read_values(self, items: list[Any], planner: Any) -> None:
        places = [tuple(self._objects[item.storage_index.fqn]) for item in items]
        by_file = defaultdict(list)
        found: dict[tuple[Any, ...], bytes] = {}
        for path, start, size in sorted(set(places)):
            by_file[path].append((start, size))
        for path, spans in by_file.items():
            parts = self._client.read_spans(self._pinned, path, spans)
            found |= {(path, *span): part for span, part in zip(spans, parts, strict=True)}
        for item, place in zip(items, places, strict=True):
            planner.load_bytes(item, io.BytesIO(found[place]))

    def _read_slice(self, item: Any, planner: Any) -> None:
        kind = self._types[item.storage_index.fqn]
        starts = in_stored_elements(kind, item.storage_offsets)
        spans = zip(starts, in_stored_elements(kind, item.lengths), strict=True)
        cut = ",".join(f"{start}:{start + length}" for start, length in spans)
        found = self._client.load_tensor(
            self._pinned, item.storage_index.fqn, "torch", slice=cut or None, **self._view
        )
        target = planner.resolve_tensor(item).detach()
        if target.shape != found.shape:
            raise Error(f"{item.storage_index.fqn}: wanted {target.shape}, got {found.shape}")
        # This thread is not on the caller's stream, whose work could else come too late or early.
        synchronize([target.device])
        planner.commit_tensor(item, target.copy_(found))
        synchronize([target.device])
