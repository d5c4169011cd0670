"""Keeping a view in memory up to date with a name that moves."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ckptd import names
from ckptd.arrays import Framework, RawTensor, from_raw
from ckptd.errors import ServerError, VerificationError
from ckptd.patches import read_patch

if TYPE_CHECKING:
    from ckptd.client import Client, Json

# The refusals of a patch that a whole load does not share.
_LOAD_WHOLE = {"not_found", "no_space", "nothing_selected"}


class Follower:
    """`manifest` and `tensors` are those of the version that it last reached."""

    def __init__(self, client: "Client", reference: str, view: "Json") -> None:
        self._client, self._reference, self._view = client, reference, view
        self.manifest: Json | None = None
        self.tensors: dict[str, RawTensor] = {}
        self._etag: str | None = None

    def advance(self) -> "Json":
        """Waits until the name means another version, and fetches that."""
        while True:
            known = self.manifest["id"] if self.manifest else None
            if not (manifest := self._client.wait(self._reference, known)):
                continue
            try:
                etag = self._view_etag(manifest)
                if not self._patch(manifest):
                    self._load(manifest)
            except ServerError as error:
                # Retention may take a version between the news of it and its first read.
                if error.code != "not_found" or self._client.find(names.pinned(manifest)):
                    raise
            else:
                self.manifest, self._etag = manifest, etag
                return manifest

    def _view_etag(self, manifest: "Json") -> str | None:
        """A layout or a name map can be deleted and stored anew. A patch then starts from another
        view than the one that is held, and its CRCs say nothing of the tensors that it omits."""
        if not (self._view.get("layout") or self._view.get("name_map")):
            return None
        http, path = self._client._http, names.version_path(names.pinned(manifest))
        # The refusal of a HEAD would not name its cause.
        headers = {**self._client._headers, "Range": "bytes=0-0"}
        reply = http.retry(
            lambda: http.open("GET", f"{path}/weights.safetensors", self._view, headers)
        )
        reply.drain_conn()
        return reply.headers.get("ETag")

    def _patch(self, manifest: "Json") -> bool:
        if not self.manifest:
            return False
        try:
            patch = read_patch(
                self._client, names.pinned(manifest), names.pinned(self.manifest), **self._view
            )
            if self._view_etag(self.manifest) != self._etag:
                return False
            patch.apply(self.tensors)
        except VerificationError:
            return False
        except ServerError as error:
            if error.code not in _LOAD_WHOLE:
                raise
            return False
        return True

    def _load(self, manifest: "Json") -> None:
        self.manifest, self.tensors = None, {}
        reference = names.pinned(manifest)
        with self._client._open_view(reference, "weights.safetensors", self._view, None) as view:
            self.tensors = dict(view.tensors(self._client.jobs))


def follow(
    client: "Client", reference: str, framework: Framework, in_place: bool, view: "Json"
) -> Iterator[tuple["Json", dict[str, Any]]]:
    # A patch takes both versions under one config, so that must not move between patches.
    follower = Follower(client, reference, client._with_pinned_config(view))

    def hand_over(raw: RawTensor) -> Any:
        own = raw if in_place else dataclasses.replace(raw, data=memoryview(bytearray(raw.data)))
        return from_raw(own, framework)

    while True:
        manifest = follower.advance()
        yield dict(manifest), {name: hand_over(raw) for name, raw in follower.tensors.items()}
