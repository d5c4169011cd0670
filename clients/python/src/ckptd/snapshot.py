"""Copies of live tensors, in memory that is kept from one save to the next. It needs numpy.

New pages cost several times as much as the copy that fills them, so the memory is used again. It is
used again only once nothing refers to the last copy any more, and nobody has to hand it back: an
upload, a retry or a spool that holds any part of a copy thereby keeps its values.
"""

import gc
import importlib
import mmap
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy

from ckptd import arrays
from ckptd.arrays import RawTensor
from ckptd.errors import SaveError

_ALIGNMENT = 64
# A thread copies a piece at a time. Tensors that must first be brought into row order, or off a
# MindSpore device, take memory of their own until their batch is copied.
_PIECE_SIZE, _BATCH_SIZE = 8 << 20, 256 << 20
_MOST_THREADS = 8
# The last reader may be just letting go. It gets as long as new pages take at this rate.
_NEW_BYTES_PER_SECOND = 5e9
_PINNED_FOR_ALL_DEVICES = 1  # cudaHostRegisterPortable

# A forked process lacks its parent's pinned pages. Unmapping them would hit what it has put there.
_left_with_parent: list[mmap.mmap] = []


def _address(pages: mmap.mmap) -> int:
    return int(numpy.frombuffer(pages, "u1").ctypes.data)


def _unpin(pages: mmap.mmap, device: Any, pid: int) -> None:
    if os.getpid() != pid:
        _left_with_parent.append(pages)
        return
    cuda = importlib.import_module("torch").cuda
    with cuda.device(device):
        cuda.cudart().cudaHostUnregister(_address(pages))


class _Memory:
    def __init__(self, size: int) -> None:
        self.size, self._pages, self._pid = size, arrays.new_pages(size), os.getpid()
        self._lent, self._pinned = threading.Lock(), False
        self._lent.acquire()

    def claim(self, patience: float = 0) -> bool:
        """Whether nothing refers any more to what was lent before.

        An exception that was handled long ago may, through a cycle of frames, and many trainers
        switch the garbage collector off. Its young generations are quick to search.
        """
        if os.getpid() != self._pid:
            return False
        for generation, seconds in enumerate([0, 0, patience]):
            if self._lent.acquire(timeout=seconds):
                return True
            gc.collect(generation)
        return self._lent.acquire(blocking=False)

    def lend(self) -> memoryview:
        """For whoever has made the memory, or has claimed it."""
        # Every view of the result, and every array made from one, keeps this array alive.
        loan = numpy.frombuffer(self._pages, "u1")
        weakref.finalize(loan, _Memory._take_back, self).atexit = False
        return loan.data

    def _take_back(self) -> None:
        self._lent.release()

    def pin(self, device: Any) -> None:
        """Lets a GPU write straight into it. PyTorch's own pinned memory is rounded up to a power
        of two, and is never given back."""
        if not self._pinned:
            cuda, address = importlib.import_module("torch").cuda, _address(self._pages)
            # After a fork, a write could move this process to other pages than the GPU's.
            self._pages.madvise(mmap.MADV_DONTFORK)
            with cuda.device(device):
                status = cuda.cudart().cudaHostRegister(address, self.size, _PINNED_FOR_ALL_DEVICES)
            try:
                cuda.check_error(status)
            except RuntimeError as cause:
                # CUDA reports the failure again at the next kernel, so training cannot go on.
                raise SaveError(
                    f"CUDA cannot pin {self.size} bytes of this machine's memory for a copy of the "
                    f"state: {cause}; free some memory, or move the state to the CPU before saving"
                ) from cause
            weakref.finalize(self, _unpin, self._pages, device, self._pid).atexit = False
            self._pinned = True


class _Copier:
    """Copies between buffers on several threads. A copy is done once `finish` has returned."""

    def __init__(self) -> None:
        self._pieces: list[tuple[Any, Any]] = []
        self._size = 0

    def add(self, room: memoryview, data: memoryview) -> None:
        target, source = numpy.frombuffer(room, "u1"), numpy.frombuffer(data, "u1")
        assert len(target) == len(source)
        for start in range(0, len(target), _PIECE_SIZE):
            piece = slice(start, start + _PIECE_SIZE)
            self._pieces.append((target[piece], source[piece]))
        self._size += len(target)
        if self._size >= _BATCH_SIZE:
            self.finish()

    def _work(self) -> None:
        while True:
            try:
                target, source = self._pieces.pop()
            except IndexError:
                return
            numpy.copyto(target, source)

    def finish(self) -> None:
        count = min(self._size // _PIECE_SIZE, os.cpu_count() or 1, _MOST_THREADS)
        with ThreadPoolExecutor(_MOST_THREADS, "ckptd-copy") as threads:
            try:
                helpers = [threads.submit(self._work) for _ in range(1, count)]
            except RuntimeError:
                helpers = []  # Executors take no work once the main thread has ended.
            self._work()
        for helper in helpers:
            helper.result()
        self._size = 0


class Snapshots:
    """It keeps the memory of one snapshot, until `close`. Threads may share it."""

    def __init__(self) -> None:
        self._memory: _Memory | None = None

    def close(self) -> None:
        """Snapshots that are in use stay valid, and a later one takes new memory."""
        memory, self._memory = self._memory, None
        if memory:
            memory.claim()

    def take(self, tensors: Mapping[str, Any]) -> dict[str, RawTensor]:
        """Copies arrays of numpy, PyTorch or MindSpore, which may change once this returns."""
        of_torch = {name: one for name, one in tensors.items() if arrays.is_torch(one)}
        forms = {name: arrays.stored_form(name, one) for name, one in of_torch.items()}
        rooms = dict(zip(tensors, self._rooms(list(tensors.values())), strict=True))
        _copy_from_torch([rooms[name] for name in of_torch], list(of_torch.values()))
        copies, copier = {}, _Copier()
        for name, room in rooms.items():
            if name in forms:
                copies[name] = RawTensor(*forms[name], room)
            else:
                raw = arrays.to_raw(name, tensors[name])
                copier.add(room, raw.data)
                copies[name] = RawTensor(raw.dtype, raw.shape, room, raw.int4)
        copier.finish()
        return copies

    def take_as_torch(self, tensors: Sequence[Any]) -> list[Any]:
        """Copies PyTorch tensors that are not empty into contiguous ones on the CPU."""
        torch, rooms = importlib.import_module("torch"), self._rooms(tensors)
        _copy_from_torch(rooms, tensors)
        return [
            torch.frombuffer(room, dtype=tensor.dtype).view(tensor.shape)
            for room, tensor in zip(rooms, tensors, strict=True)
        ]

    def _rooms(self, tensors: Sequence[Any]) -> list[memoryview]:
        spans, size = [], 0
        for length in map(_size_of, tensors):
            spans.append(slice(size, size + length))
            size += length + -length % _ALIGNMENT
        memory = self._memory
        if not (memory and memory.claim(size / _NEW_BYTES_PER_SECOND) and memory.size >= size):
            memory = self._memory = _Memory(max(size, _ALIGNMENT))
        loan = memory.lend()
        if devices := [one.device for one in tensors if arrays.is_torch(one) and _is_cuda(one)]:
            memory.pin(devices[0])
        return [loan[span] for span in spans]


def _is_cuda(tensor: Any) -> bool:
    """Ascend's transfer_to_npu makes `is_cuda` true for its own tensors."""
    return bool(tensor.device.type == "cuda")


def _size_of(value: Any) -> int:
    value = value.data if isinstance(value, RawTensor) else value
    return int((value if hasattr(value, "nbytes") else numpy.asarray(value)).nbytes)


def _copy_from_torch(rooms: Sequence[memoryview], tensors: Sequence[Any]) -> None:
    copier, devices = _Copier(), {tensor.device for tensor in tensors}
    arrays.synchronize(devices)
    try:
        for room, tensor in zip(rooms, tensors, strict=True):
            flat = arrays.torch_bytes(tensor)
            if flat.is_cpu:
                copier.add(room, memoryview(flat.numpy()))
            elif room:
                target = importlib.import_module("torch").frombuffer(room, dtype=flat.dtype)
                target.copy_(flat, non_blocking=_is_cuda(flat))
        copier.finish()
    finally:
        arrays.synchronize(devices)
