"""Loading a rank's share of a version into its parameters."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from ckptd import replicas
from ckptd.client import Client, Json
from ckptd.errors import Error
from ckptd.mindspore.parameters import STATISTICS, is_trained
from ckptd.mindspore.sharding import slices_of
from ckptd.strategy import Strategy

_MOST_PATTERNS = 64  # That one request may give a parameter.


class Loader:
    def __init__(self, client: Client, manifest: Json, rank: int, ranks: int) -> None:
        self._client, self._manifest, self._rank, self._ranks = client, manifest, rank, ranks
        self._pinned = f"{manifest['run']}/{manifest['id']}"

    def load(self, parameters: Mapping[str, Any], strategy: Strategy, settle: object) -> None:
        """`settle` is the view's `replicas`. If any parameter does not fit, none is changed."""
        tensors = self._client.load(
            self._pinned, "mindspore", **self._view(parameters, strategy, settle)
        )
        for name, parameter in parameters.items():
            found = tensors.setdefault(name, tensors.get(name + replicas.OWN_SUFFIX))
            if found is None or (found.shape, found.dtype) != (parameter.shape, parameter.dtype):
                has = "nothing" if found is None else f"{found.dtype} {found.shape}"
                raise Error(
                    f"{name} is {parameter.dtype} {parameter.shape}, but {self._pinned} has {has} "
                    "for it"
                )
        for name, parameter in parameters.items():
            # Without its mark, the next compilation would cut the slice again.
            parameter.set_data(tensors.pop(name), parameter.sliced)

    def _view(self, parameters: Mapping[str, Any], strategy: Strategy, settle: object) -> Json:
        manifest = self._manifest
        view: Json = {"replicas": settle}
        if "position" in manifest["metadata"]:
            # This callback saves slices only, even where all of them happen to be equal.
            view["from_"] = "source"
        paths = {file["path"] for file in manifest["files"]}
        source = manifest.get("source") or {}
        same_size = self._ranks > 1 and source.get("ranks") == self._ranks
        own_digests = replicas.digests_path(self._rank)
        if same_size and own_digests in paths:
            saved = json.loads(self._client.read_file(self._pinned, own_digests))
            slices = slices_of(strategy, self._rank, parameters).items()
            as_saved = all(saved.get(name, {}).get("slice") == which for name, which in slices)
            if as_saved:
                # The rank sent each copy that differs, so this settles only other ranks' tensors.
                view["replicas"] = "first"
        else:
            as_saved = same_size and not strategy and source["kind"] == "replicated"
        if as_saved:
            view |= {"layout": "source", "rank": self._rank}
        else:
            if replicas.COMPARISON in paths and not settle:
                view["replicas"] = self._settle_copies(parameters)
            if strategy:
                layout = strategy.as_tar()
                name = f"job-{hashlib.sha256(layout).hexdigest()[:24]}"
                self._client.put_layout(name, layout)
                view |= {"layout": name, "rank": self._rank}
        return view

    def _settle_copies(self, parameters: Mapping[str, Any]) -> list[str]:
        """The `replicas` for a job that is not laid out like the one that saved."""
        differ = json.loads(self._client.read_file(self._pinned, replicas.COMPARISON))["differ"]
        for name in differ:
            wanted = parameters.get(name)
            # Counters and seeds may differ freely; weights may not, even of one element.
            if wanted is not None and (wanted.size != 1 or is_trained(wanted)):
                raise Error(
                    f"{name} differs between the ranks that saved {self._pinned}, and no strategy "
                    "says how it is cut; resume with that job's ranks and strategy, or pass "
                    "replicas='first' to give every rank the lowest one's copy"
                )
        # A rank that gave up waiting for digests has sent its own statistics too.
        patterns = [f"*{word}" for word in STATISTICS]
        patterns += [name for name in differ if name not in parameters and "*" not in name]
        return [f"first:{pattern}" for pattern in patterns[:_MOST_PATTERNS]]
