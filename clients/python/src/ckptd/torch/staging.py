"""The copy of a state dict that dcp.async_save makes before training goes on."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.checkpoint._state_dict_stager import StateDictStager
from torch.distributed.checkpoint.staging import BlockingAsyncStager
from torch.distributed.tensor import DTensor

from ckptd.snapshot import Snapshots


def _is_only_elements(tensor: Any) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return False
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_dense and not tensor.is_meta and tensor.numel() > 0 and not vars(tensor)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value._local_tensor if isinstance(value, DTensor) else value


def _identity(tensor: torch.Tensor) -> tuple[object, ...]:
    """The same for tied weights, which a state dict holds as different objects."""
    place = tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride()
    return *place, tensor.dtype, tensor.is_conj(), tensor.is_neg()


class _Stager(StateDictStager):  # type: ignore[misc]
    """PyTorch's own copies a tensor's storage, and forgets that it is conjugated or negated."""

    def deepcopy_with_tensor_offload(self, x: Any, memo: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(x, torch.Tensor) and id(x) not in memo and (x.is_conj() or x.is_neg()):
            x = x.resolve_conj().resolve_neg()
        return super().deepcopy_with_tensor_offload(x, memo, *args, **kwargs)


@torch.no_grad()  # type: ignore[untyped-decorator]
def stage(state: Mapping[str, Any], snapshots: Snapshots) -> Any:
    """Ordinary tensors go into a snapshot. PyTorch's default stager copies all that is left."""
    leaves = list(_leaves(state))
    found = [(tensor, _identity(tensor)) for tensor in filter(_is_only_elements, leaves)]
    distinct = {identity: tensor for tensor, identity in found}
    copies = dict(zip(distinct, snapshots.take_as_torch(list(distinct.values())), strict=True))
    copied = {id(tensor): copies[identity] for tensor, identity in found}
    # The default stager fails on a ShardedTensor, so that goes to FileSystemWriter's.
    copied |= BlockingAsyncStager().stage(
        {id(leaf): leaf for leaf in leaves if isinstance(leaf, ShardedTensor)}
    )
    return _Stager().deepcopy_with_tensor_offload(state, copied)
