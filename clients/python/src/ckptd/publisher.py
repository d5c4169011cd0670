"""Publishing one model again and again, by sending the elements that changed. It needs numpy."""

import importlib
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ckptd.delta import SMALLEST_REUSE, Change, Delta, Reuse
from ckptd.payload import Payload, tensors_payload
from ckptd.spans import Read, Span, reading, safetensors_spans
from ckptd.upload import Progress

if TYPE_CHECKING:
    from ckptd.client import Client

PATH = "model.safetensors"
"""The file that a dict of arrays becomes."""

# One change covers at most this many bytes. A gap of _SKIP passes elements and changes none.
_WINDOW, _SKIP = 256 << 10, 255


@dataclass
class _Published:
    reference: str
    file: bytearray
    spans: dict[str | None, Span]


def _change(new: Any, changed: Any) -> Change:
    """`changed` has the rising places of the elements of `new` to send."""
    numpy = importlib.import_module("numpy")
    skips, rests = numpy.divmod(numpy.diff(changed, prepend=-1) - 1, _SKIP)
    places = numpy.cumsum(skips + 1) - 1
    gaps = numpy.full(places[-1] + 1, _SKIP, "u1")
    gaps[places] = rests
    return Change(new.itemsize, gaps.tobytes(), new[changed].tobytes())


def _compare(read: Read, span: Span, last: bytearray, offset: int) -> Iterator[Reuse]:
    """Compares bits, not values, so a NaN is unchanged and a zero that changes its sign is not."""
    numpy, kind = importlib.import_module("numpy"), f"<u{span.width}"
    for done in range(0, span.size - SMALLEST_REUSE + 1, _WINDOW):
        size = min(span.size - done, _WINDOW)
        blocks = read(span.start + done, size)
        new = numpy.frombuffer(b"".join(blocks) if blocks[1:] else blocks[0], kind)
        differs = new != numpy.frombuffer(last, kind, new.size, offset + done)
        count = numpy.count_nonzero(differs)
        # Changes wait in memory until they are sent, so they must be well worth it.
        if count * (span.width + 1) <= size // 2:
            change = _change(new, numpy.flatnonzero(differs)) if count else None
            yield Reuse(span.start + done, size, PATH, offset + done, change)


class Publisher:
    """Holds one copy of the tensors that it sent last. One thread uses it at a time."""

    def __init__(self, client: "Client", run: str) -> None:
        self._client, self._run = client, run
        self._last: _Published | None = None

    def publish(
        self,
        version: str,
        tensors: Mapping[str, Any],
        *,
        metadata: dict[str, Any] | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Commits the tensors as that version of the run, and returns the manifest. They must not
        change during the call, and may afterwards. `options` are commit's parameters."""
        client, reference = self._client, f"{self._run}/{version}"
        payload, attempt = tensors_payload(tensors), options.pop("attempt", uuid.uuid4().hex)
        with reading(payload) as read:
            spans = safetensors_spans(read, payload.size)
            delta = self._delta(read, spans)
        if not self._last and (base := client._open_base(reference, "latest", {PATH: payload})):
            delta = base.delta(PATH, payload)
        client._upload(reference, PATH, payload, {"attempt": attempt}, progress, delta).run()
        manifest = client.commit(reference, metadata=metadata, attempt=attempt, **options)
        if manifest["id"]:
            self._keep(f"{self._run}/{manifest['id']}", payload, spans)
        return manifest

    def _delta(self, read: Read, spans: Mapping[str | None, Span]) -> Delta | None:
        if not (last := self._last):
            return None
        reuses = [
            reuse
            for name, span in spans.items()
            if name in last.spans and last.spans[name].size == span.size
            for reuse in _compare(read, span, last.file, last.spans[name].start)
        ]
        return Delta(last.reference, reuses) if reuses else None

    def _keep(self, reference: str, payload: Payload, spans: dict[str | None, Span]) -> None:
        file = self._last.file if self._last and len(self._last.file) == payload.size else None
        self._last, position = None, 0
        file = file or bytearray(payload.size)
        with memoryview(file) as room:
            for block in payload.blocks():
                room[position : position + block.nbytes] = block
                position += block.nbytes
        self._last = _Published(reference, file, spans)
