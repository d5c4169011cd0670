"""Loading a version through torch.distributed.checkpoint, and finding the one to resume from."""

import dataclasses
import io
import json
import posixpath
from collections import defaultdict
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import TensorProperties
from torch.distributed.checkpoint.planner import LoadItemType

from ckptd import folders, group
from ckptd.arrays import in_stored_elements, synchronize, torch_form
from ckptd.client import Client, Json, PathLike
from ckptd.errors import Error, ServerError
from ckptd.saver import Saver
from ckptd.torch import distcp
from ckptd.torch.storage import CONTENTS, Storage, done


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


class StorageReader(Storage, dcp.StorageReader):  # type: ignore[misc]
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
            return dict(json.loads(self._client.read_file(self._pinned, CONTENTS)))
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
        return done(None)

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
