"""The half of the client that looks at what is stored and keeps it in order."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, SupportsFloat

from ckptd import names
from ckptd.errors import Error, ServerError
from ckptd.transport import Params, Transport, segment

Json = dict[str, Any]
PathLike = str | os.PathLike[str]


class Catalog:
    def __init__(self, http: Transport, key: bytes | None) -> None:
        self._http = http
        self._headers = {"Checkpoint-Key": key.hex()} if key else {}

    def _pages(
        self, path: str, params: Params, headers: dict[str, str] | None = None
    ) -> Iterator[Json]:
        page = self._http.json("GET", path, params, headers)
        yield page
        while page["next"] is not None:
            page = self._http.json("GET", path, {**params, "after": page["next"]}, headers)
            yield page

    def runs(self) -> list[Json]:
        return [run for page in self._pages("/v1/checkpoints", {}) for run in page["runs"]]

    def versions(self, run: str) -> list[Json]:
        """The newest first, each with its `tags`."""
        return [
            {**version, "tags": _tags_of(version, page["tags"])}
            for page in self._pages(names.run_path(run), {})
            for version in page["versions"]
        ]

    def manifest(self, reference: str, *, attempt: str | None = None) -> Json:
        return self._http.json("GET", names.version_path(reference), {"attempt": attempt})

    def find(self, reference: str, *, attempt: str | None = None) -> Json | None:
        """The manifest, or None if the server itself says that there is no such version."""
        try:
            return self.manifest(reference, attempt=attempt)
        except ServerError as error:
            if error.code == "not_found":
                return None
            raise

    def pin(self, reference: str) -> str:
        """RUN/ID for the version that the reference means now; ranks that must agree share it."""
        return names.pinned(self.manifest(reference))

    def _with_pinned_config(self, view: Json) -> Json:
        return {**view, "config": self.pin(view["config"])} if view.get("config") else view

    def models(self, reference: str) -> list[Json]:
        """Each model's `name`, which `model=` takes, its `files`, `tensor_count` and `main`."""
        return list(self.manifest(reference)["models"])

    def tensors(self, reference: str, **view: Any) -> list[Json]:
        pages = self._pages(f"{names.version_path(self.pin(reference))}/tensors", view)
        return [tensor for page in pages for tensor in page["tensors"]]

    def history(self, run: str) -> list[Json]:
        """Each commit's scores and stored statistics, the oldest first."""
        pages = self._pages(f"/v1/history/{names.run_segment(run)}", {})
        return [version for page in pages for version in page["versions"]]

    def summary(self, reference: str, *, model: str | None = None) -> Json:
        """A model's `parameters`, `dtypes` and `state_bytes`."""
        return self._http.json("GET", f"{names.version_path(reference)}/summary", {"model": model})

    def stats(self, reference: str, **view: Any) -> Json:
        """The totals `nan` and `inf`, and in `tensors` the statistics of each one."""
        path = f"{names.version_path(self.pin(reference))}/stats"
        pages = list(self._pages(path, view, self._headers))
        tensors = [tensor for page in pages for tensor in page["tensors"]]
        return {"nan": pages[0]["nan"], "inf": pages[0]["inf"], "tensors": tensors}

    def plan(self, reference: str, **view: Any) -> Json:
        return self._http.json("GET", f"{names.version_path(reference)}/plan", view, self._headers)

    def diff(self, reference: str, against: str, **view: Any) -> Json:
        path = f"{names.version_path(reference)}/diff"
        return self._http.json("GET", path, {"against": against, **view}, self._headers)

    def status(self) -> Json:
        return self._http.json("GET", "/v1/status")

    def tag(self, reference: str, tag: str, *, if_at: str | None = None) -> Json:
        """With `if_at`, the tag moves only from the version with that id, or with "none" only if it
        is new. Otherwise that is 412 `precondition_failed`, unless it already names `reference`."""
        run, version = names.split(reference)
        guard = {"If-None-Match": "*"} if if_at == "none" else {"If-Match": f'"{if_at}"'}
        path, headers = _tag_path(run, tag), None if if_at is None else guard
        try:
            return self._http.json("PUT", path, headers=headers, body={"version": version})
        except ServerError as error:
            # An earlier try may have moved the tag, and only its reply was lost.
            tagged = self.find(f"{run}/{tag}") if error.status == 412 else None
            if not tagged or tagged["id"] != self.manifest(reference)["id"]:
                raise
        return self._http.json("GET", path)

    def set_scores(self, reference: str, scores: Mapping[str, SupportsFloat]) -> Json:
        """Adds or replaces scores of a committed version, and returns all that it then has.
        A value may be a tensor of one element. If one is NaN or infinite, none is sent."""
        body = {name: float(value) for name, value in scores.items()}
        for name, value in body.items():
            if not math.isfinite(value):
                raise Error(f"the score {name!r} is {value}; leave out those that are not finite")
        path = f"{names.version_path(reference)}/scores"
        return dict(self._http.json("PUT", path, body=body)["scores"])

    def untag(self, run: str, tag: str) -> None:
        self._http.json("DELETE", _tag_path(run, tag))

    def delete(self, reference: str, *, attempt: str | None = None, dry_run: bool = False) -> Json:
        """A dry run returns {"freed_bytes"}."""
        params = {"attempt": attempt, "dry_run": dry_run or None}
        return self._http.json("DELETE", names.version_path(reference), params)

    def delete_run(self, run: str, *, dry_run: bool = False) -> Json:
        return self._http.json("DELETE", names.run_path(run), {"dry_run": dry_run or None})

    def retention(self, run: str) -> Json:
        """The run's policy. One that has none is 404 `not_found`."""
        return self._http.json("GET", f"/v1/retention/{names.run_segment(run)}")

    def set_retention(self, run: str, **policy: Any) -> Json:
        """Replaces the whole policy with `keep_last=5`, `keep_every_minutes=360` and
        `keep_best={"score": "eval_loss", "mode": "min", "count": 2}`, or some of them. The reply's
        `would_delete` lists the versions that it does not keep. `dry_run=True` stores nothing."""
        params = {"dry_run": policy.pop("dry_run", False) or None}
        path = f"/v1/retention/{names.run_segment(run)}"
        return self._http.json("PUT", path, params, body=policy)

    def delete_retention(self, run: str) -> None:
        self._http.json("DELETE", f"/v1/retention/{names.run_segment(run)}")

    def put_layout(self, name: str, layout: Json | bytes | PathLike) -> Json:
        """Takes rules as a dict, or a layout's bytes or file."""
        body = layout if isinstance(layout, dict | bytes) else Path(layout).read_bytes()
        return self._http.json("PUT", f"/v1/layouts/{segment(name)}", body=body)

    def put_name_map(self, name: str, renames: Mapping[str, Any]) -> Json:
        return self._http.json("PUT", f"/v1/name-maps/{segment(name)}", body=dict(renames))


def _tag_path(run: str, tag: str) -> str:
    return f"/v1/tags/{names.run_segment(run)}/{segment(tag)}"


def _tags_of(version: Json, tags: Mapping[str, str]) -> list[str]:
    return [tag for tag, name in tags.items() if name == version["name"] and version["id"]]
