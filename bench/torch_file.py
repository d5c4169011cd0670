"""A model as the zip that torch.save writes, made without PyTorch."""

import math
import pickle
import struct
import zipfile
from pathlib import Path

from bench import models

STORAGES = {"BF16": b"BFloat16Storage", "F16": b"HalfStorage", "F32": b"FloatStorage"}


def _text(value: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()


def _number(value: int) -> bytes:
    return pickle.LONG1 + b"\x08" + struct.pack("<q", value)


def _row(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def _tensor(key: int, tensor: models.Tensor) -> bytes:
    shape, kind = tensor.shape, b"ctorch\n" + STORAGES[tensor.dtype] + b"\n"
    storage = _row(_text("storage"), kind, _text(str(key)), _text("cpu"), _number(math.prod(shape)))
    arguments = _row(
        storage + pickle.BINPERSID,
        _number(0),
        _row(*map(_number, shape)),
        _row(*(_number(math.prod(shape[dim + 1 :])) for dim in range(len(shape)))),
        pickle.NEWFALSE,
        b"ccollections\nOrderedDict\n" + _row() + pickle.REDUCE,
    )
    return b"ctorch._utils\n_rebuild_tensor_v2\n" + arguments + pickle.REDUCE


def write(path: Path, model: models.Model) -> Path:
    items = b"".join(_text(tensor.name) + _tensor(key, tensor) for key, tensor in enumerate(model))
    body = pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle.PROTO + b"\2" + body + pickle.STOP)
        for key, tensor in enumerate(model):
            with archive.open(f"model/data/{key}", "w", force_zip64=True) as entry:
                entry.writelines(models.blocks_of(tensor, ""))
        archive.writestr("model/version", "3\n")
    return path
