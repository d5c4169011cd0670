"""Whether a version filled the whole model, and the model took the whole version.

vLLM's own check goes by the names that a model reports. It spares every linear layer, and cannot
see that one of Q, K and V, or one expert, is absent. These checks go by the elements instead.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any

import torch
from vllm.distributed import get_dp_group, get_pcp_group, get_tp_group
from vllm.model_executor.layers.quantization.kv_cache import BaseKVCacheMethod
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.model_executor.parameter import PerTensorScaleParameter

from ckptd.errors import DoesNotFit
from ckptd.lazy import Source
from ckptd.lazy.copies import is_plain
from ckptd.lazy.tensor import Operation, aten
from ckptd.output import brief

_BUILT_FROM_CONFIG = "input_scale_ub"


def _storage_of(tensor: torch.Tensor) -> int:
    """Tells meta tensors apart too, which have no address."""
    return int(tensor.untyped_storage()._cdata)


def _allowed(name: str, globs: list[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


class Coverage:
    """Hears of the writes into a model's parameters."""

    def __init__(self, model: torch.nn.Module, is_draft: bool) -> None:
        self._model, self._is_draft = model, is_draft
        # Online quantization puts other parameters in the place of these while it loads.
        self._parameters = {n: (p, p.data) for n, p in model.named_parameters() if is_plain(p)}
        self._writes: dict[int, dict[tuple[Any, ...], int]] = {
            _storage_of(data): {} for _, data in self._parameters.values()
        }

    def record(self, func: Operation, target: torch.Tensor) -> None:
        if not is_plain(target) or (writes := self._writes.get(_storage_of(target))) is None:
            return
        fills = func.overloadpacket in (aten.fill_, aten.zero_)
        if fills and 1 < target.numel() == target.untyped_storage().nbytes() // target.itemsize:
            return  # That clears a parameter, where a smaller one pads it.
        if fills or torch.Tag.pointwise not in func.tags:
            start = target.storage_offset() * target.itemsize
            writes[start, target.shape, target.stride()] = target.nbytes

    def _needs_no_weights(self, name: str, module: torch.nn.Module) -> bool:
        return (
            name.endswith(_BUILT_FROM_CONFIG)
            or isinstance(getattr(module, "quant_method", None), BaseKVCacheMethod)
            # A draft model is given its target's embedding and head later.
            or (self._is_draft and isinstance(module, VocabParallelEmbedding))
        )

    def _is_filled(self, parameter: torch.Tensor, data: torch.Tensor, module: Any) -> bool:
        writes = self._writes[_storage_of(data)]
        written = sum(writes.values())
        if written >= data.nbytes:
            return True
        if isinstance(parameter, PerTensorScaleParameter):
            # A weight that is stored fused has one scale.
            return bool(written == data.itemsize)
        if getattr(parameter, "fill_on_reload", False) and hasattr(module, "moe_config"):
            # Experts are padded to suit a kernel, all alike.
            size, by_expert = data.nbytes // len(data), Counter[int]()
            for (start, shape, _), count in writes.items():
                if len(shape) == data.dim() and shape[0] == len(data):
                    return True
                by_expert[start // size] += count
            return len(by_expert) == len(data) and len(set(by_expert.values())) == 1
        return False

    def _gaps(self, reported: Collection[str] | None) -> Iterator[tuple[str, str]]:
        now = dict(self._model.named_parameters(remove_duplicate=False))
        for name, (parameter, data) in self._parameters.items():
            module = self._model.get_submodule(name.rpartition(".")[0])
            if not data.numel() or self._needs_no_weights(name, module):
                continue
            if not data.is_meta and (name not in now or not now[name].is_set_to(data)):
                continue  # The model has replaced it.
            if not self._writes[_storage_of(data)]:
                if name not in (reported or ()):
                    yield name, name
            elif not self._is_filled(parameter, data, module):
                yield name, f"a part of {name}"

    def check(self, reference: str, reported: Collection[str] | None, allowed: list[str]) -> None:
        """`reported` is what the model's `load_weights` returned."""
        if gaps := [text for name, text in self._gaps(reported) if not _allowed(name, allowed)]:
            raise DoesNotFit(
                f"{reference} has no weights for {brief(gaps)}; check the version and its name "
                "map, or list a parameter that needs none in the option allow_missing"
            )


def check_used(source: Source, is_moe: bool, allowed: list[str]) -> None:
    """vLLM cuts a rank's share out of a tensor that is too large without a word. No rank's share is
    larger than the first rank's, so that one can tell."""
    groups = [get_tp_group(), *([get_dp_group(), get_pcp_group()] if is_moe else [])]
    ranks = 1
    for group in groups:
        if group.rank_in_group:
            return
        ranks *= group.world_size
    for name, size in source.fetched.items():
        entry = source.tensors[name]
        if size * ranks < entry["bytes"] and not _allowed(name, allowed):
            raise DoesNotFit(
                f"the tensor {name} of {source.reference} has the shape {entry['shape']}, which is "
                "more than the model takes; check the config, or list it in the option allow_unused"
            )
