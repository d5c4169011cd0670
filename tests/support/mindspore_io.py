"""Tensor dicts to and from files, through MindSpore itself."""

import mindspore as ms
import numpy as np

from support.tensors import NUMPY_TYPES

_BF16 = NUMPY_TYPES["BF16"]


def _tensor(array):
    if array.dtype == _BF16:
        return ms.Tensor(array.astype(np.float32), ms.bfloat16)
    return ms.Tensor(array)


def _array(tensor):
    if isinstance(tensor, str):
        return tensor
    if tensor.dtype == ms.bfloat16:
        return np.frombuffer(tensor.get_bytes(), _BF16).reshape(tensor.shape)
    return tensor.asnumpy()


def save(path, tensors, **options):
    """The path's suffix picks the format. Returns the file's bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    entries = [{"name": name, "data": _tensor(array)} for name, array in tensors.items()]
    ms.save_checkpoint(entries, str(path), format=path.suffix[1:], **options)
    return path.read_bytes()


def load(path, **options):
    loaded = ms.load_checkpoint(str(path), format=path.suffix[1:], **options)
    return {name: _array(tensor) for name, tensor in loaded.items()}


def download(server, url, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(server.get(url, **options).content)
    return path


def files_under(folder):
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
