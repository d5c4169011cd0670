"""Made-up models, written a block at a time so that their size does not matter."""

import itertools
import json
import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

HIDDEN, INNER, HEAD = 2048, 5632, 128
BLOCK = 4 << 20
WIDTHS = {"F16": 2, "BF16": 2, "F32": 4}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    axis: int | None  # The dimension that tensor parallelism cuts.
    dtype: str = "BF16"

    @property
    def size(self) -> int:
        return math.prod(self.shape) * WIDTHS[self.dtype]


Model = list[Tensor]
Block = bytes | memoryview


def llama(gigabytes: float, dtype: str = "BF16", embedding_share: float = 0.065) -> Model:
    """A Llama of about that size, whose attention output and MLP output are cut by columns."""
    total, width = gigabytes * 1e9, WIDTHS[dtype]
    vocabulary = math.ceil(total * embedding_share / (HIDDEN * width * 64)) * 64
    ends: Model = [
        Tensor("model.embed_tokens.weight", (vocabulary, HIDDEN), 0, dtype),
        Tensor("model.norm.weight", (HIDDEN,), None, dtype),
        Tensor("lm_head.weight", (vocabulary, HIDDEN), 0, dtype),
    ]
    layer = [
        *(Tensor(f"self_attn.{x}_proj", (HIDDEN, HIDDEN), 0, dtype) for x in "qkv"),
        Tensor("self_attn.o_proj", (HIDDEN, HIDDEN), 1, dtype),
        *(Tensor(f"mlp.{x}_proj", (INNER, HIDDEN), 0, dtype) for x in ("gate", "up")),
        Tensor("mlp.down_proj", (HIDDEN, INNER), 1, dtype),
        *(Tensor(f"{x}_layernorm", (HIDDEN,), None, dtype) for x in ("input", "post_attention")),
    ]
    count = max(1, round((total - size_of(ends)) / size_of(layer)))
    return ends + [
        replace(tensor, name=f"model.layers.{number}.{tensor.name}.weight")
        for number in range(count)
        for tensor in layer
    ]


def config(model: Model, **settings: Any) -> bytes:
    """The config.json of a model that has the sizes of `llama`."""
    sizes = {
        "hidden_size": HIDDEN,
        "intermediate_size": INNER,
        "num_attention_heads": HIDDEN // HEAD,
        "num_hidden_layers": sum(tensor.name.endswith("q_proj.weight") for tensor in model),
        "vocab_size": model[0].shape[0],
    }
    return json.dumps(sizes | settings).encode()


def tiny(count: int, rows: int) -> Model:
    """Many small tensors, so that the work per tensor is all there is to measure."""
    return [Tensor(f"layers.{i // 10}.w{i % 10}", (rows, 4), 0, "F32") for i in range(count)]


def size_of(model: Model) -> int:
    return sum(tensor.size for tensor in model)


def rules(model: Model, ranks: int) -> bytes:
    """A layout of JSON rules, one for each kind of tensor."""
    axes = {".".join(t.name.split(".")[-2:]): t.axis for t in model if t.axis is not None}
    listed = [{"match": f"*{end}", "split": [None] * axis + ["tp"]} for end, axis in axes.items()]
    return json.dumps({"mesh": [["tp", ranks]], "rules": listed}).encode()


def strategy(model: Model, ranks: int) -> bytes:
    """The same cut as a MindSpore strategy, in its JSON form."""
    layouts = {
        tensor.name: {
            "dev_matrix": [ranks],
            "tensor_map": [0 if dim == tensor.axis else -1 for dim in range(len(tensor.shape))],
            "field": 0,
            "opt_weight_shard_step": 0,
            "opt_weight_shard_size": 0,
        }
        for tensor in model
    }
    operators = {"MatMul_w": {"stage": 0, "parallel_strategy": []}}
    document = {"parallel_strategy_item": operators, "parallel_layout_item": layouts}
    return json.dumps({"current_stage": 1, **document}).encode()


@cache
def _noise() -> NDArray[np.uint64]:
    return np.random.default_rng(0).integers(0, 1 << 64, BLOCK // 8, np.uint64)


def blocks_of(tensor: Tensor, seed: str) -> Iterator[bytes]:
    """Finite values. No two blocks are equal, so none is stored for free."""
    finite = np.uint64(0xBFFF_BFFF_BFFF_BFFF)
    first = zlib.crc32(f"{seed}/{tensor.name}".encode()) << 20
    for number, start in enumerate(range(0, tensor.size, BLOCK)):
        size = min(BLOCK, tensor.size - start)
        salt = np.uint64((first + number) * 0x9E3779B97F4A7C15 % (1 << 64))
        yield ((_noise()[: (size + 7) // 8] ^ salt) & finite).tobytes()[:size]


def share(model: Model, ranks: int) -> Model:
    """The shapes that one of that many ranks holds."""

    def cut(tensor: Tensor) -> tuple[int, ...]:
        return tuple(n // ranks if dim == tensor.axis else n for dim, n in enumerate(tensor.shape))

    return [replace(tensor, shape=cut(tensor)) for tensor in model]


def elements(tensor: Tensor) -> NDArray[np.unsignedinteger[Any]]:
    """The bits of a tensor written with the default seed."""
    whole = np.frombuffer(b"".join(blocks_of(tensor, "")), f"u{WIDTHS[tensor.dtype]}")
    return whole.reshape(tensor.shape)


def rounded_to_bf16(values: NDArray[Any]) -> NDArray[np.uint16]:
    """The bits of finite F32 values, rounded to nearest with ties to even."""
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def safetensors_header(model: Model) -> bytes:
    ends = itertools.accumulate(tensor.size for tensor in model)
    entries = {
        t.name: {"dtype": t.dtype, "shape": t.shape, "data_offsets": [end - t.size, end]}
        for t, end in zip(model, ends, strict=True)
    }
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def safetensors(model: Model, seed: str = "") -> Iterator[bytes]:
    yield safetensors_header(model)
    for tensor in model:
        yield from blocks_of(tensor, seed)


def stamped(model: Model) -> Iterator[Block]:
    """A safetensors file that costs nothing to make: its blocks differ in their first bytes alone.

    Each block is valid only until the next is asked for.
    """
    block, numbers = memoryview(bytearray(_noise().tobytes())), itertools.count()
    yield safetensors_header(model)
    for tensor in model:
        for start in range(0, tensor.size, BLOCK):
            block[:8] = next(numbers).to_bytes(8, "little")
            yield block[: min(BLOCK, tensor.size - start)]


def write(path: Path, blocks: Iterable[bytes]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(blocks)
    return path
