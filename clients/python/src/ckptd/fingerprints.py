"""What an import remembers of a checkpoint, to know it again when its version has been deleted."""

from collections.abc import Iterable
from typing import NamedTuple

import xxhash

from ckptd.past_saves import Order, PastSave, is_weights, kind_of


class Fingerprint(NamedTuple):
    order: Order
    identity: str  # Of its files' places, sizes and times. If it is the same, nothing is read.
    kinds: str  # Of how many weights files it has of each kind.
    weights: str  # Of their paths and bytes.
    content: str  # Of the paths and bytes of all its files.

    def as_text(self) -> str:
        return " ".join([".".join(map(str, self.order)), *self[1:]])

    @classmethod
    def parse(cls, text: str) -> "Fingerprint":
        order, *digests = text.split()
        return cls(tuple(map(int, order.split("."))), *digests)


def _digest(items: Iterable[object]) -> str:
    return xxhash.xxh3_64_hexdigest(repr(list(items)).encode())


def identity_of(save: PastSave) -> str:
    return _digest(
        (file.path.absolute(), file.stamp, file.changed_at) for file in save.own.values()
    )


def fingerprint_of(save: PastSave) -> Fingerprint:
    """Reads every byte of the checkpoint's own files."""
    digests = {}
    for path, file in sorted(save.own.items()):
        digest = xxhash.xxh3_128()
        for block in file.blocks():
            digest.update(block)
        digests[path] = digest.hexdigest()
    weights = {path: digest for path, digest in digests.items() if is_weights(path)}
    kinds = _digest(sorted(map(kind_of, weights)))
    return Fingerprint(
        save.order, identity_of(save), kinds, _digest(weights.items()), _digest(digests.items())
    )
