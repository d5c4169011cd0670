"""Speed counts only if the bytes are right, so replies are compared with what numpy makes."""

import json
import mmap
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from bench import models

Parts = Iterator[tuple[str, memoryview]]  # By tensor name; a .ckpt may split a tensor.
Expected = Callable[[models.Tensor], bytes]


def _safetensors(data: memoryview) -> Parts:
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(bytes(data[8:start])).items():
        if name != "__metadata__":
            first, end = entry["data_offsets"]
            yield name, data[start + first : start + end]


def _varint(data: memoryview) -> tuple[int, memoryview]:
    size = next(place for place, byte in enumerate(data) if byte < 0x80) + 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[:size])), data[size:]


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Those of a protobuf message that have a length. A .ckpt's others are varints."""
    while message:
        key, message = _varint(message)
        number, message = _varint(message)
        if key & 7 == 2:
            yield key >> 3, message[:number]
            message = message[number:]


def _ckpt(data: memoryview) -> Parts:
    for _, record in _fields(data):
        value = dict(_fields(record))
        yield str(value[1], "utf-8"), dict(_fields(value[2]))[3]


def _parts(file: Path, form: str) -> Parts:
    with file.open("rb") as opened:
        data = memoryview(mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ))
    if form != "tar":
        yield from _ckpt(data) if form == "ckpt" else _safetensors(data)
        return
    with tarfile.open(file) as tar:
        for member in tar:
            if member.name.endswith(".safetensors"):
                yield from _safetensors(data[member.offset_data :][: member.size])


def check(file: Path, view: str, model: models.Model, expected: Expected) -> None:
    """`file` holds the reply to `view`, whose path ends in its format."""
    found = defaultdict[str, list[memoryview]](list)
    for name, part in _parts(file, view.partition("?")[0].rpartition(".")[2]):
        found[name].append(part)
    if found.keys() != {tensor.name for tensor in model}:
        raise RuntimeError(f"{view} has other tensors than the model")
    for tensor in model:
        if b"".join(found[tensor.name]) != expected(tensor):
            raise RuntimeError(f"{view} has wrong values in {tensor.name}")


def share(ranks: int, rank: int) -> Expected:
    def cut(tensor: models.Tensor) -> bytes:
        whole = models.elements(tensor)
        held = whole if tensor.axis is None else np.split(whole, ranks, tensor.axis)[rank]
        return held.tobytes()

    return cut


def as_bf16(tensor: models.Tensor) -> bytes:
    return models.rounded_to_bf16(models.elements(tensor)).tobytes()
