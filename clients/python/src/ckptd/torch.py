"""A StorageWriter and a StorageReader, so that torch.distributed.checkpoint goes straight to ckptd.

Tensors are saved as PyTorch's own sharded safetensors, so every view works on them. Other values,
which PyTorch pickles, are kept as plain files that the server never opens.
"""

import dataclasses
import io
import json
import os
import uuid
from collections import Counter
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import TensorProperties
from torch.distributed.checkpoint.planner import LoadItemType, WriteItemType
from torch.distributed.checkpoint.storage import WriteResult

from ckptd import folders, launch, names
from ckptd.arrays import type_name
from ckptd.client import Client, Json
from ckptd.errors import Error, ServerError
from ckptd.payload import tensors_payload

__all__ = ["StorageReader", "StorageWriter"]

_CONTENTS = "dcp/contents.json"


def _done(result: Any) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return future


class _Storage:
    def __init__(self, reference: str | None, client: Client | None) -> None:
        self._reference, self._client = reference or "", client or Client()

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        self._reference = os.fspath(checkpoint_id or self._reference)
        names.split(self._reference)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return "/" in os.fspath(checkpoint_id).strip("/")

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan


class StorageWriter(_Storage, dcp.StorageWriter):  # type: ignore[misc]
    """Saves to RUN/VERSION, given here or as `checkpoint_id`. The coordinator commits once every
    rank has uploaded; until then readers see nothing."""

    def __init__(
        self,
        reference: str | None = None,
        *,
        metadata: Json | None = None,
        replace: bool = False,
        client: Client | None = None,
    ) -> None:
        super().__init__(reference, client)
        self._metadata, self._replace, self._attempt = metadata, replace, ""
        self._ranks = 0

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("ckptd commits a version as a whole, so it needs use_collectives=True")

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        self._attempt = launch.as_name(f"{launch.shared_attempt() or 'dcp'}-{uuid.uuid4().hex}")
        self._ranks, numbered = len(plans), []
        for rank, plan in enumerate(plans):
            # The server takes one slice of a tensor from a rank, so a rank's further chunks are
            # stored as those of further ranks.
            further = max(Counter(item.index.fqn for item in plan.items).values(), default=1) - 1
            ranks = [rank, *range(self._ranks, self._ranks + further)]
            self._ranks += further
            numbered.append(dataclasses.replace(plan, storage_data=(ranks, self._attempt)))
        return numbered

    def write_data(self, plan: Any, planner: Any) -> Any:
        ranks, attempt = plan.storage_data
        rank, objects, results = ranks[0], io.BytesIO(), []
        files: list[list[Any]] = [[] for _ in ranks]
        seen: Counter[str] = Counter()
        for item in plan.items:
            if item.type == WriteItemType.BYTE_IO:
                start = objects.tell()
                size = objects.write(planner.resolve_data(item).getbuffer())
                results.append(WriteResult(item.index, size, (f"dcp/objects-{rank}.bin", start)))
            else:
                files[seen[item.index.fqn]].append(item)
                seen[item.index.fqn] += 1
                results.append(WriteResult(item.index, item.tensor_storage_size(), None))
        for holder, items in zip(ranks, files, strict=True):
            path = f"shard-{holder + 1:05}-model-00001-of-00001.safetensors"
            places = {
                i.index.fqn: {"saved_offsets": list(i.tensor_data.chunk.offsets)} for i in items
            }
            payload = tensors_payload(
                {item.index.fqn: planner.resolve_data(item) for item in items},
                {"format": "pt", "DCP_VERSION": "1.0", "DCP_SHARDING_INFO": json.dumps(places)},
            )
            self._client.upload_file(payload, self._reference, path, attempt=attempt)
        if objects.tell():
            path = f"dcp/objects-{rank}.bin"
            self._client.upload_file(objects.getvalue(), self._reference, path, attempt=attempt)
        return _done(results)

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        objects = {
            result.index.fqn: (*result.storage_data, result.size_in_bytes)
            for of_rank in results
            for result in of_rank
            if result.storage_data
        }
        contents = json.dumps({"format": 1, "objects": objects, "paths": metadata.planner_data})
        self._client.upload_file(
            contents.encode(), self._reference, _CONTENTS, attempt=self._attempt
        )
        self._client.commit(
            self._reference,
            metadata=self._metadata,
            attempt=self._attempt,
            ranks=self._ranks,
            replace=self._replace or None,
        )


class StorageReader(_Storage, dcp.StorageReader):  # type: ignore[misc]
    """Loads any version, however it was saved and cut: each rank asks for just its slices.
    `view` takes parameters such as name_map= and replicas=. PyTorch unpickles the values that are
    no tensors, so load those only from runs whose writers you trust."""

    def __init__(
        self, reference: str | None = None, *, client: Client | None = None, **view: Any
    ) -> None:
        super().__init__(reference, client)
        self._view, self._pinned = view, ""
        self._objects: Json = {}

    def _read_contents(self) -> Json:
        try:
            return dict(json.loads(self._client.read_file(self._pinned, _CONTENTS)))
        except ServerError as error:
            if error.code != "not_found":
                raise
            return {"objects": {}, "paths": None}

    def read_metadata(self, *args: Any, **kwargs: Any) -> Any:
        self._pinned = self._client.pin(self._reference)
        contents = self._read_contents()
        self._objects = contents["objects"]
        entries = {name: dcp.BytesStorageMetadata() for name in self._objects}
        for tensor in self._client.tensors(self._pinned, **self._view):
            if tensor["dtype"] != "STR":
                size = torch.Size(tensor["shape"])
                whole = dcp.ChunkStorageMetadata(torch.Size([0] * len(size)), size)
                properties = TensorProperties(dtype=getattr(torch, type_name(tensor["dtype"])))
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
        pickles = [item for item in plan.items if item.type == LoadItemType.BYTE_IO]
        paths = {self._objects[item.storage_index.fqn][0] for item in pickles}
        files = {path: self._client.read_file(self._pinned, path) for path in paths}
        for item in pickles:
            path, start, size = self._objects[item.storage_index.fqn]
            planner.load_bytes(item, io.BytesIO(files[path][start : start + size]))
        tensors = [item for item in plan.items if item.type != LoadItemType.BYTE_IO]
        folders.side_by_side(
            lambda item: self._read_slice(item, planner), tensors, self._client.jobs
        )
        return _done(None)

    def _read_slice(self, item: Any, planner: Any) -> None:
        spans = zip(item.storage_offsets, item.lengths, strict=True)
        cut = ",".join(f"{start}:{start + length}" for start, length in spans)
        found = self._client.load_tensor(
            self._pinned, item.storage_index.fqn, "torch", slice=cut or None, **self._view
        )
        target = planner.resolve_tensor(item).detach()
        if target.shape != found.shape:
            raise Error(f"{item.storage_index.fqn}: wanted {target.shape}, got {found.shape}")
        planner.commit_tensor(item, target.copy_(found))
