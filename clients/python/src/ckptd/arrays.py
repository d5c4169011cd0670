"""Arrays of numpy, PyTorch and MindSpore as plain bytes and back, imported on first use."""

import contextlib
import importlib
import mmap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Framework = Literal["numpy", "torch", "mindspore"]

# The safetensors name of each type, and the name that all three frameworks give it.
_TYPE_NAMES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_DTYPES = {name: dtype for dtype, name in _TYPE_NAMES.items()}
# One element of this PyTorch type is two F4 values, which are neighbours in the last dimension.
F4_PAIR = "float4_e2m1fn_x2"


@dataclass(frozen=True)
class RawTensor:
    dtype: str
    shape: tuple[int, ...]
    data: memoryview  # Little-endian, row-major bytes.
    int4: bool = False  # MindSpore's qint4x2, held as I8.


def type_name(dtype: str) -> str:
    if dtype not in _TYPE_NAMES:
        raise TypeError(f"no array type holds {dtype}; download the file, or exclude the tensor")
    return _TYPE_NAMES[dtype]


def _dtype(name: str) -> str:
    if name not in _DTYPES:
        raise TypeError(f"a checkpoint cannot hold the type {name}")
    return _DTYPES[name]


def torch_form(dtype: str, shape: Sequence[int]) -> tuple[Any, tuple[int, ...]] | None:
    """The PyTorch type and shape that hold such a tensor, or None if there are none."""
    torch = importlib.import_module("torch")
    name = {"F4": F4_PAIR, "C128": "complex128"}.get(dtype, _TYPE_NAMES.get(dtype))
    if not name or not hasattr(torch, name) or (dtype == "F4" and (not shape or shape[-1] % 2)):
        return None
    return getattr(torch, name), (*shape[:-1], shape[-1] // 2) if dtype == "F4" else tuple(shape)


def in_stored_elements(torch_type: Any, numbers: Sequence[int]) -> list[int]:
    """The shape or offsets of a PyTorch tensor, as a checkpoint counts them."""
    if str(torch_type) != f"torch.{F4_PAIR}":
        return list(numbers)
    if not numbers:
        raise TypeError(f"a checkpoint cannot hold a {F4_PAIR} without dimensions")
    return [*numbers[:-1], 2 * numbers[-1]]


def _from_numpy(value: Any, copy: bool) -> RawTensor:
    numpy = importlib.import_module("numpy")
    array = numpy.asarray(value)
    dtype = _dtype(array.dtype.name)
    little = array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else array.dtype
    array = array.astype(little, order="C", copy=copy)
    return RawTensor(dtype, array.shape, memoryview(array.reshape(-1).view("u1")))


def _packages(value: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}


def is_torch(value: Any) -> bool:
    return "torch" in _packages(value)


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise TypeError(f"tensor {name!r}: {error}") from error


def stored_form(name: str, tensor: Any) -> tuple[str, tuple[int, ...]]:
    """The type and shape that a checkpoint gives a PyTorch tensor."""
    kind = str(tensor.dtype).removeprefix("torch.")
    with _naming(name):
        dtype = "F4" if kind == F4_PAIR else _dtype(kind)
        return dtype, tuple(in_stored_elements(tensor.dtype, tensor.shape))


def synchronize(devices: Iterable[Any]) -> None:
    """Waits for all streams of PyTorch's devices. A copy by itself waits for only one of them."""
    for device in devices:
        if device.type not in ("cpu", "meta"):
            importlib.import_module("torch").get_device_module(device).synchronize(device)


def torch_bytes(tensor: Any) -> Any:
    """Its elements in row order, as a flat tensor of bytes on the same device."""
    torch, tensor = importlib.import_module("torch"), tensor.detach()
    if str(tensor.dtype) == f"torch.{F4_PAIR}":
        tensor = tensor.view(torch.uint8)
    flat = tensor.resolve_conj().resolve_neg().contiguous().view(-1)
    # A tensor of no elements or one counts as contiguous whatever its stride.
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)


def _from_torch(name: str, tensor: Any, copy: bool) -> RawTensor:
    dtype, shape = stored_form(name, tensor)
    synchronize([tensor.device])
    return RawTensor(dtype, shape, memoryview(torch_bytes(tensor).to("cpu", copy=copy).numpy()))


def _from_mindspore(tensor: Any, copy: bool) -> RawTensor:
    kind = str(tensor.dtype)
    # asnumpy() need not copy, as get_bytes() does, but gives BF16 only under some numpy releases.
    numpy_types = importlib.import_module("mindspore.common.np_dtype")
    if kind == "Int4" or (kind == "BFloat16" and not hasattr(numpy_types, "bfloat16")):
        dtype = "I8" if kind == "Int4" else "BF16"
        data = memoryview(tensor.contiguous().get_bytes())
        return RawTensor(dtype, tuple(tensor.shape), data, int4=kind == "Int4")
    return _from_numpy(tensor.asnumpy(), copy)


def to_raw(name: str, value: Any, copy: bool = False) -> RawTensor:
    """With `copy`, the result no longer changes when `value` does."""
    if isinstance(value, RawTensor):
        return value
    if is_torch(value):
        return _from_torch(name, value, copy)
    with _naming(name):
        return (_from_mindspore if "mindspore" in _packages(value) else _from_numpy)(value, copy)


def new_pages(size: int) -> mmap.mmap:
    """Zeroed memory that nothing has touched yet. Huge pages make the first touch cheaper."""
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):  # Only Linux has them, and not every kernel.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def _to_numpy(raw: RawTensor) -> Any:
    numpy, name = importlib.import_module("numpy"), type_name(raw.dtype)
    if name.startswith(("bfloat", "float8")):
        kind = getattr(importlib.import_module("ml_dtypes"), name)
    else:
        kind = numpy.dtype(name)
    return numpy.frombuffer(raw.data, "u1").view(kind).reshape(raw.shape)


def _to_torch(raw: RawTensor) -> Any:
    torch = importlib.import_module("torch")
    if not (form := torch_form(raw.dtype, raw.shape)):
        raise TypeError(
            f"no PyTorch type holds {raw.dtype} of shape {list(raw.shape)}; download the file, or "
            "exclude the tensor"
        )
    kind, shape = form
    if not raw.data.nbytes:
        return torch.empty(shape, dtype=kind)
    return torch.frombuffer(raw.data, dtype=kind).reshape(shape)


def _to_mindspore(raw: RawTensor) -> Any:
    mindspore = importlib.import_module("mindspore")
    if raw.int4:
        return mindspore.Tensor(_to_numpy(raw), dtype=mindspore.qint4x2)
    return mindspore.Tensor(_to_numpy(raw))


_MAKERS = {"numpy": _to_numpy, "torch": _to_torch, "mindspore": _to_mindspore}


def require(framework: Framework) -> None:
    """Raises unless arrays of that framework can be made."""
    if framework not in _MAKERS:
        raise ValueError(f"the framework is one of {', '.join(_MAKERS)}, not {framework!r}")
    importlib.import_module(framework)


def from_raw(raw: RawTensor, framework: Framework) -> Any:
    require(framework)
    return _MAKERS[framework](raw)
