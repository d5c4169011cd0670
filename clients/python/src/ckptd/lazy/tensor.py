"""A tensor whose values stay on the server until an operation needs them.

Views, copies, casts, `cat` and picking along one axis fetch nothing and give lazy tensors. Any
other operation fetches the elements of its arguments and runs on ordinary tensors.

A write into a stored tensor raises. A write into a copy of one, or taking its address, fetches that
whole copy, which is from then on ordinary memory for every view of it.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ckptd.arrays import type_name
from ckptd.lazy.reads import BITS, Copied, Indices, Joined, Permuted, Read, Stored, Values, View
from ckptd.lazy.source import Source

aten = torch.ops.aten
Operation = Any

_VIEWS = {
    *(aten.alias, aten.detach, aten.view, aten._unsafe_view, aten._reshape_alias, aten.expand),
    *(aten.slice, aten.select, aten.split, aten.split_with_sizes, aten.unbind, aten.diagonal),
    *(aten.t, aten.transpose, aten.permute, aten.squeeze, aten.unsqueeze, aten.unfold),
}
_VIEWS_IN_PLACE = {aten.t_, aten.transpose_, aten.squeeze_, aten.unsqueeze_}
_NEED_NO_VALUES = {
    *(aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like),
    *(aten.new_empty, aten.new_zeros, aten.new_ones, aten.new_full),
}


@dataclass
class _Storage:
    """What the views of one tensor share."""

    source: Source
    name: str
    values: Values
    memory: torch.Tensor | None = None  # Once set, it stands in place of `values`.


def written_arguments(func: Operation, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    return [
        leaf
        for at, formal in enumerate(func._schema.arguments)
        if formal.alias_info and formal.alias_info.is_write
        for leaf in tree_leaves(args[at] if at < len(args) else kwargs.get(formal.name))
    ]


class LazyTensor(torch.Tensor):  # type: ignore[misc]
    __torch_function__ = torch._C._disabled_torch_function_impl
    _shared: _Storage
    _meta: torch.Tensor  # The same shape, strides and dtype, with no values.

    def __new__(cls, shared: _Storage, meta: torch.Tensor, device: torch.device) -> "LazyTensor":
        self: LazyTensor = torch.Tensor._make_wrapper_subclass(
            cls, meta.shape, meta.stride(), meta.storage_offset(), dtype=meta.dtype, device=device
        )
        self._shared, self._meta = shared, meta
        return self

    @property
    def source(self) -> Source:
        return self._shared.source

    @property
    def stored_name(self) -> str:
        """The tensor that this one was made from; of several, the first."""
        return self._shared.name

    @property
    def is_lazy(self) -> bool:
        return self._shared.memory is None

    def _view(self) -> View:
        meta = self._meta
        return View(self._shared.values, meta.stride(), meta.storage_offset(), meta.itemsize)

    def plan(self, wanted: Sequence[Indices]) -> Read:
        """How to get those elements of a tensor that `is_lazy`."""
        read, dtype, device = self._view().read(wanted), self.dtype, self.device
        return Read(read.slices, lambda fetched: read.build(fetched).view(dtype).to(device))

    def fetch(self) -> torch.Tensor:
        """The values, as an ordinary tensor."""
        if not self.is_lazy:
            return self.in_memory()
        return self.source.read(self.plan([range(size) for size in self._meta.shape]))

    def in_memory(self) -> torch.Tensor:
        """Fetches all of the storage, unless that was done, and returns this view of it."""
        shared, meta = self._shared, self._meta
        if shared.memory is None:
            shape = shared.values.shape
            with torch.inference_mode(False):
                shared.memory = torch.empty(shape, dtype=BITS[meta.itemsize], device=self.device)
            if 0 not in shape:
                try:
                    shared.memory.copy_(
                        shared.source.read(shared.values.read([*map(range, shape)]))
                    )
                except BaseException:
                    shared.memory = None
                    raise
        typed = shared.memory.view(meta.dtype)
        return typed.as_strided(meta.shape, meta.stride(), meta.storage_offset())

    # These reach a tensor's memory without an operation that PyTorch would dispatch.

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        raise RuntimeError(f"the data of {self.stored_name!r} cannot be replaced")

    def tolist(self) -> Any:
        return self.fetch().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.in_memory().numpy(force=force)

    def data_ptr(self) -> Any:
        return self.in_memory().data_ptr()

    def untyped_storage(self) -> Any:
        return self.in_memory().untyped_storage()

    def __dlpack__(self, **options: Any) -> Any:
        return self.in_memory().__dlpack__(**options)

    def __deepcopy__(self, memo: object) -> torch.Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.fetch().clone().__reduce_ex__(protocol)

    def __format__(self, spec: str) -> str:
        return repr(self) if self.dim() else format(self.fetch(), spec)

    def __repr__(self) -> str:
        return f"LazyTensor({self.stored_name!r}, shape={list(self.shape)}, dtype={self.dtype})"

    @classmethod
    def __torch_dispatch__(
        cls, func: Operation, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Inference mode hands over `narrow`, `reshape` and `to` before they are broken down.
        if func.is_view and (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        rule = _RULES.get(func.overloadpacket)
        if rule and "out" not in kwargs:
            result = rule(func, *args, **kwargs)
            if result is not NotImplemented:
                return result
        return _run_on_values(func, args, kwargs)


def _mode_of(base: torch.Tensor) -> contextlib.AbstractContextManager[None]:
    """PyTorch wants a view to be an inference tensor exactly if its base is one."""
    differs = base.is_inference() != torch.is_inference_mode_enabled()
    return torch.inference_mode(base.is_inference()) if differs else contextlib.nullcontext()


def _run_on_values(func: Operation, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    written = [arg for arg in written_arguments(func, args, kwargs) if isinstance(arg, LazyTensor)]
    for tensor in written:
        if isinstance(tensor._shared.values, Stored) or torch.Tag.inplace_view in func.tags:
            raise RuntimeError(
                f"{func} would change the stored tensor {tensor.stored_name!r}; clone it first"
            )
        tensor.in_memory()
    if func.is_view:
        # The result must go on sharing its argument's memory.
        with _mode_of(args[0]):
            return func(*tree_map_only(LazyTensor, LazyTensor.in_memory, args), **kwargs)
    args, kwargs = tree_map_only(LazyTensor, LazyTensor.fetch, (args, kwargs))
    result = func(*args, **kwargs)
    return written[0] if len(written) == 1 and isinstance(result, torch.Tensor) else result


def _is_lazy(value: object) -> bool:
    return isinstance(value, LazyTensor) and value.is_lazy


def _view(func: Operation, tensor: LazyTensor, *args: Any, **kwargs: Any) -> Any:
    def wrap(meta: torch.Tensor) -> LazyTensor:
        with _mode_of(tensor):
            return LazyTensor(tensor._shared, meta, tensor.device)

    result = func(tensor._meta, *args, **kwargs)
    if not isinstance(result, torch.Tensor):
        return [wrap(meta) for meta in result]
    return wrap(result) if result.itemsize == tensor.itemsize else NotImplemented


def _view_in_place(func: Operation, tensor: LazyTensor, *args: Any) -> LazyTensor:
    tensor._meta = func(tensor._meta.detach(), *args)
    with torch._C._DisableTorchDispatch():
        func(tensor, *args)
    return tensor


def _made_from(
    tensor: LazyTensor, values: Values, meta: torch.Tensor, device: torch.device | None = None
) -> LazyTensor:
    """The new storage is laid out as PyTorch would, since later views depend on that."""
    order = sorted(range(meta.dim()), key=lambda axis: -meta.stride(axis))
    shared = _Storage(tensor.source, tensor.stored_name, Permuted(values, order))
    return LazyTensor(shared, meta, device or tensor.device)


def _copy(func: Operation, tensor: LazyTensor, **options: Any) -> Any:
    device = options.pop("device", None) or tensor.device
    if not tensor.is_lazy or options.pop("pin_memory", False):
        return NotImplemented
    meta = func(tensor._meta, **options)
    if device.type == "meta":
        return meta
    cast = None if meta.dtype == tensor.dtype else (tensor.dtype, meta.dtype)
    # A device may round in its own way.
    if meta.itemsize not in BITS or (cast and not tensor.is_cpu):
        return NotImplemented
    device = torch.empty(0, device=device).device  # With its index.
    return _made_from(tensor, Copied(tensor._view(), tuple(meta.shape), None, cast), meta, device)


def _picked(tensor: LazyTensor, axis: int, picks: list[int], meta: torch.Tensor) -> Any:
    if not all(0 <= pick < tensor.shape[axis] for pick in picks):
        return NotImplemented  # PyTorch has the words for that.
    return _made_from(tensor, Copied(tensor._view(), tuple(meta.shape), (axis, picks)), meta)


def _is_list_of_places(index: torch.Tensor) -> bool:
    return index.dim() == 1 and index.dtype in (torch.int32, torch.int64)


def _index_select(func: Operation, tensor: Any, axis: int, index: torch.Tensor) -> Any:
    if not _is_lazy(tensor) or not tensor.dim() or not _is_list_of_places(index):
        return NotImplemented
    shape = list(tensor.shape)
    shape[axis] = len(index)
    meta = torch.empty(shape, dtype=tensor.dtype, device="meta")
    return _picked(tensor, axis % tensor.dim(), index.tolist(), meta)


def _index(func: Operation, tensor: Any, indices: list[torch.Tensor | None]) -> Any:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if not _is_lazy(tensor) or len(given) != 1 or len(indices) > tensor.dim():
        return NotImplemented
    [(axis, index)] = given
    if index.dtype == torch.bool and index.shape == (tensor.shape[axis],):
        index = index.nonzero().flatten()
    if not _is_list_of_places(index):
        return NotImplemented
    picks = [pick + tensor.shape[axis] if pick < 0 else pick for pick in index.tolist()]
    meta = func(tensor._meta, [*[None] * axis, index.to("meta")])
    return _picked(tensor, axis, picks, meta)


def _cat(func: Operation, tensors: list[Any], dim: int = 0) -> Any:
    if not all(map(_is_lazy, tensors)):
        return NotImplemented
    if len({(tensor.source, tensor.dtype, tensor.device, tensor.dim()) for tensor in tensors}) > 1:
        return NotImplemented
    meta = func([tensor._meta for tensor in tensors], dim)
    views = [(tensor._view(), tensor.shape[dim]) for tensor in tensors]
    return _made_from(tensors[0], Joined(views, dim % meta.dim(), tuple(meta.shape)), meta)


def _like(func: Operation, tensor: LazyTensor, *args: Any, **options: Any) -> Any:
    return func(
        tensor._meta, *args, **{**options, "device": options.get("device") or tensor.device}
    )


def _copy_into(func: Operation, target: torch.Tensor, tensor: Any, *_: Any, **__: Any) -> Any:
    """Engines copy into meta tensors to count what they would load."""
    return func(target, tensor._meta) if target.is_meta else NotImplemented


_RULES: dict[Operation, Callable[..., Any]] = {
    **dict.fromkeys(_VIEWS, _view),
    **dict.fromkeys(_VIEWS_IN_PLACE, _view_in_place),
    **dict.fromkeys(_NEED_NO_VALUES, _like),
    aten.clone: _copy,
    aten._to_copy: _copy,
    aten.index_select: _index_select,
    aten.index: _index,
    aten.cat: _cat,
    aten.copy_: _copy_into,
}


def lazy_tensors(source: Source) -> Iterator[tuple[str, LazyTensor]]:
    """Every tensor of the source, in the order of their names."""
    for name, entry in sorted(source.tensors.items()):
        try:
            dtype = getattr(torch, type_name(entry["dtype"]))
        except TypeError as error:
            raise TypeError(f"tensor {name!r}: {error}") from error
        shared = _Storage(source, name, Stored(name, tuple(entry["shape"]), dtype.itemsize))
        meta = torch.empty(entry["shape"], dtype=dtype, device="meta")
        yield name, LazyTensor(shared, meta, torch.device("cpu"))
