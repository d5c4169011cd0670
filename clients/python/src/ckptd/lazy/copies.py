"""Queues copies out of lazy tensors, and fetches them in batches while the caller goes on.

    with CopyQueue(connections=4):
        parameter.copy_(tensor.narrow(0, start, length))  # Returns at once.

The caller cannot tell that a copy is late, for these reasons:

1. Other threads only fill buffers. The caller's own thread carries out the copies, in their order.
2. Every operation of that thread is watched. One that reads or writes memory which a queued copy
   will write, or that hands out its address, first waits for that copy.
3. A copy into memory that is shared with something else than PyTorch is not queued.
4. A copy that failed stays in the queue, so the block raises even if the caller caught the error.

Another thread must not use a destination before the block has ended.
"""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from ckptd.arrays import synchronize
from ckptd.lazy.reads import Read, Slice
from ckptd.lazy.source import Source, room_for
from ckptd.lazy.tensor import LazyTensor, Operation, aten, written_arguments

BATCH_BYTES = 32 << 20
_BATCH_SLICES = 4096
# PyTorch dispatches no operation for `tolist`, `torch.tensor([...])` and some others. So every call
# waits for the copies into its arguments, except these, which are known to dispatch what they read.
_DISPATCHING = {
    *("__get__", "__len__", "__hash__", "size", "dim", "numel", "stride", "storage_offset"),
    *("element_size", "is_contiguous", "is_floating_point", "__getitem__", "__setitem__", "copy_"),
    *("narrow", "select", "view", "reshape", "detach", "t", "transpose", "permute", "chunk"),
    *("split", "squeeze", "unsqueeze", "unbind", "flatten", "unflatten", "expand"),
}
# These hand out all of a storage.
_EXPOSING = {
    *("data_ptr", "const_data_ptr", "untyped_storage", "storage", "_typed_storage", "numpy"),
    *("__array__", "__dlpack__", "__reduce_ex__", "__deepcopy__", "share_memory_"),
}
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray", "new_tensor"}

Span = tuple[int, int]  # Of addresses, half-open.


def _spans(tensor: torch.Tensor) -> tuple[Span, Span]:
    """Where the tensor's storage lies, and where the tensor lies in it."""
    storage, start = tensor.untyped_storage(), tensor.data_ptr()
    if not tensor.numel():
        return (0, 0), (0, 0)
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    whole = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    return whole, (start, start + (last + 1) * tensor.itemsize)


def _overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its storage holds its elements. Other tensors may wrap any memory."""
    wraps = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return not wraps and tensor.layout == torch.strided and not tensor.is_nested


@dataclass
class _Batch:
    source: Source
    copies: list[tuple[torch.Tensor, Read]] = field(default_factory=list)
    slices: list[Slice] = field(default_factory=list)
    size: int = 0
    targets: dict[Span, list[Span]] = field(default_factory=dict)  # By storage.
    buffer: torch.Tensor | None = None
    fetched: Future[list[torch.Tensor]] | None = None

    def writes(self, span: Span) -> bool:
        near = (spans for storage, spans in self.targets.items() if _overlap(storage, span))
        return any(_overlap(target, span) for spans in near for target in spans)

    def carry_out(self) -> torch.Tensor:
        """Returns the buffer, which is free again."""
        assert self.fetched and self.buffer is not None
        fetched = iter(self.fetched.result())
        devices = {target.device for target, _ in self.copies}
        # The caller may be on another stream than when it asked for a copy.
        synchronize(devices)
        with torch.inference_mode():
            for target, read in self.copies:
                target.copy_(read.build(fetched))
        synchronize(devices)
        return self.buffer


class CopyQueue:
    """It holds `connections` + 1 buffers of `batch_bytes`. `on_write` hears of each operation that
    writes into a tensor, queued or not."""

    def __init__(
        self,
        connections: int,
        batch_bytes: int = BATCH_BYTES,
        on_write: Callable[[Operation, torch.Tensor], None] = lambda *_: None,
    ) -> None:
        self._connections, self._batch_bytes, self._on_write = connections, batch_bytes, on_write
        self._batches: deque[_Batch] = deque()  # Only the last may be unsent.
        self._spare: list[torch.Tensor] = []
        self._threads = ThreadPoolExecutor(connections, "ckptd-fetch")
        self._watch = contextlib.ExitStack()

    def __enter__(self) -> "CopyQueue":
        self._watch.enter_context(_Operations(self))
        self._watch.enter_context(_Calls(self))
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._watch.close()
        try:
            if kind is None:
                self._finish_all()
        finally:
            self._threads.shutdown(cancel_futures=True)
            self._batches.clear()
            self._spare.clear()

    def _cut_to_fit(
        self, target: torch.Tensor, tensor: LazyTensor, wanted: list[range], read: Read
    ) -> Iterator[tuple[torch.Tensor, Read]]:
        """Cuts a copy that is larger than a batch, along an axis where that adds no bytes."""
        count = math.ceil(read.size / self._batch_bytes)
        axes = sorted(range(len(wanted)), key=lambda axis: -tensor.stride(axis))
        for axis in axes if count > 1 else []:
            along, step = wanted[axis], math.ceil(len(wanted[axis]) / count)
            starts = range(0, len(along), step)
            parts = [[*wanted[:axis], along[at : at + step], *wanted[axis + 1 :]] for at in starts]
            reads = [tensor.plan(part) for part in parts]
            if len(parts) > 1 and sum(own.size for own in reads) <= read.size * 1.05:
                for start, part, own in zip(starts, parts, reads, strict=True):
                    narrowed = target.narrow(axis, start, len(part[axis]))
                    yield from self._cut_to_fit(narrowed, tensor, part, own)
                return
        yield target, read

    def _add(self, target: torch.Tensor, tensor: LazyTensor) -> None:
        wanted = [range(size) for size in target.shape]
        # An alias keeps its place in memory, whatever the caller does to its own tensor.
        for part, read in self._cut_to_fit(aten.alias(target), tensor, wanted, tensor.plan(wanted)):
            size = room_for(read.slices)
            batch = self._batch_for(tensor.source, size)
            batch.copies.append((part, read))
            batch.slices += read.slices
            batch.size += size
            storage, span = _spans(part)
            batch.targets.setdefault(storage, []).append(span)

    def _batch_for(self, source: Source, size: int) -> _Batch:
        if self._batches and not (last := self._batches[-1]).fetched:
            fits = last.size + size <= self._batch_bytes and len(last.slices) < _BATCH_SLICES
            if fits and last.source is source:
                return last
            self._send(last)
        self._finish(len(self._batches) - self._connections)
        self._batches.append(_Batch(source))
        return self._batches[-1]

    def _send(self, batch: _Batch) -> None:
        if self._spare and batch.size <= self._batch_bytes:
            batch.buffer = self._spare.pop()
        else:
            size = max(batch.size, self._batch_bytes)
            batch.buffer = torch.empty(size, dtype=torch.uint8, device="cpu")
        batch.fetched = self._threads.submit(batch.source.fetch, batch.slices, batch.buffer)

    def _finish(self, count: int) -> None:
        """Carries out the oldest batches, unseen by this watch and by any of the caller's."""
        if count <= 0:
            return
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            if count == len(self._batches) and not self._batches[-1].fetched:
                self._send(self._batches[-1])
            for _ in range(count):
                buffer = self._batches[0].carry_out()
                self._batches.popleft()
                if len(buffer) == self._batch_bytes:
                    self._spare.append(buffer)

    def _finish_all(self) -> None:
        self._finish(len(self._batches))

    def _finish_copies_into(self, arguments: object) -> None:
        for tensor in tree_leaves(arguments) if self._batches else []:
            if not isinstance(tensor, torch.Tensor) or tensor.is_meta:
                continue
            if is_plain(tensor):
                _, span = _spans(tensor)
                writing = [at + 1 for at, batch in enumerate(self._batches) if batch.writes(span)]
                self._finish(max(writing, default=0))
            elif not (isinstance(tensor, LazyTensor) and tensor.is_lazy):
                self._finish_all()

    def _run(self, func: Operation, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with torch._C.DisableTorchFunction():
            if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
                for written in written_arguments(func, args, kwargs):
                    if isinstance(written, torch.Tensor):
                        self._on_write(func, written)
            if func is aten.copy_.default and _can_wait(args[0], args[1]):
                self._add(args[0], args[1].expand(args[0].shape))
                return args[0]
            self._finish_copies_into((args, kwargs))
            return func(*args, **kwargs)


def _can_wait(target: torch.Tensor, tensor: object) -> bool:
    if not isinstance(tensor, LazyTensor) or not tensor.is_lazy or not is_plain(target):
        return False
    if tensor.dim() > target.dim():
        return False
    # PyTorch fixes the size of a storage that it has borrowed, or has lent to numpy.
    return not target.is_meta and target.numel() > 0 and bool(target.untyped_storage().resizable())


class _Operations(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, queue: CopyQueue) -> None:
        super().__init__()
        self._queue = queue

    def __torch_dispatch__(
        self, func: Operation, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not func.is_view or func.namespace != "aten":
            return self._queue._run(func, args, kwargs)
        if not func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            return func(*args, **kwargs)
        # Such as `reshape` in inference mode, which may turn out to be a copy.
        with self:
            return func.decompose(*args, **kwargs)


class _Calls(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, queue: CopyQueue) -> None:
        super().__init__()
        self._queue = queue

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__set__" and isinstance(args[-1], LazyTensor):
            # `parameter.data = tensor` takes over a storage, and a lazy tensor has none.
            args = (*args[:-1], args[-1].in_memory())
        elif name in _CONSTRUCTORS:
            args = tree_map_only(LazyTensor, LazyTensor.fetch, args)
        if name in _EXPOSING:
            self._queue._finish_all()
        elif name not in _DISPATCHING:
            self._queue._finish_copies_into((args, kwargs))
        elif name in ("__getitem__", "__setitem__") and not isinstance(args[1], int | slice):
            self._queue._finish_copies_into(args[1])
        return func(*args, **kwargs)
