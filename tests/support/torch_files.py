"""Files as torch.save writes them, without PyTorch. tests/torch lets the real one write."""

import io
import pickle
import struct
import zipfile

import numpy as np

from support.tensors import dtype_of

STORAGES = {"F32": "Float", "F16": "Half", "BF16": "BFloat16", "I64": "Long", "U8": "Byte"}
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class Opcodes(bytes):
    """A value that is already pickled."""


def symbol(name):
    return Opcodes(pickle.GLOBAL + "{}\n{}\n".format(*name.rsplit(".", 1)).encode())


def plain(value):
    if isinstance(value, Opcodes):
        return value
    if isinstance(value, tuple):
        return pickle.MARK + b"".join(map(plain, value)) + pickle.TUPLE
    if isinstance(value, str):
        return pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
    return pickle.dumps(value, 2)[2:-1]


def call(name, *arguments):
    return Opcodes(symbol(name) + plain(arguments) + pickle.REDUCE)


def _owner(array):
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array


def _pickled(state, legacy):
    """Arrays that are views of one array share its storage, with their offsets and strides."""
    storages = {}

    def tensor(array):
        owner, width = _owner(array), array.itemsize
        key, _ = storages.setdefault(id(owner), (str(len(storages)), owner.tobytes("A")))
        kind = symbol(f"torch.{STORAGES[dtype_of(array)]}Storage")
        identity = ("storage", kind, key, "cpu", owner.nbytes // width) + (None,) * legacy
        return call(
            "torch._utils._rebuild_tensor_v2",
            Opcodes(plain(identity) + pickle.BINPERSID),
            (array.ctypes.data - owner.ctypes.data) // width,
            array.shape,
            tuple(step // width for step in array.strides),
            False,
            call("collections.OrderedDict"),
        )

    widths = {}

    def walk(value):
        if isinstance(value, np.ndarray):
            opcodes = tensor(value)
            widths[storages[id(_owner(value))][0]] = value.itemsize
            return opcodes
        if isinstance(value, dict):
            pairs = b"".join(walk(key) + walk(item) for key, item in value.items())
            return pickle.EMPTY_DICT + pickle.MARK + pairs + pickle.SETITEMS
        if isinstance(value, list):
            return pickle.EMPTY_LIST + pickle.MARK + b"".join(map(walk, value)) + pickle.APPENDS
        return plain(value)

    body = pickle.PROTO + b"\2" + walk(state) + pickle.STOP
    return body, dict(storages.values()), widths


def entries(state):
    body, storages, _ = _pickled(state, legacy=False)
    data = {f"data/{key}": content for key, content in storages.items()}
    return {"data.pkl": body, "byteorder": b"little"} | data | {"version": b"3\n"}


class _Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError


def pack(contents, sized=False, zip64=False, compression=zipfile.ZIP_STORED):
    """Unless it is `sized`, each size follows its entry, as in PyTorch's own files."""
    out = io.BytesIO() if sized else _Pipe()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in contents.items():
            info = zipfile.ZipInfo(f"archive/{name}")
            info.compress_type = compression
            with archive.open(info, "w", force_zip64=zip64) as entry:
                entry.write(content)
    return out.getvalue()


def dumps(state, **options):
    return pack(entries(state), **options)


def dumps_legacy(state, little_endian=True):
    body, storages, widths = _pickled(state, legacy=True)
    head = (LEGACY_MAGIC, 1001, {"little_endian": little_endian})
    keys = sorted(storages)
    return b"".join(
        [pickle.dumps(part, 2) for part in head]
        + [body, pickle.dumps(keys, 2)]
        + [struct.pack("<q", len(storages[key]) // widths[key]) + storages[key] for key in keys]
    )
