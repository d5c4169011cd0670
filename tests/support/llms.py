"""Tiny language models as Hugging Face saves them, made by numpy alone.

The digests in tests/fixtures/engines are of these very values: after a change here, remake them.
"""

import hashlib
import json

import numpy as np

from support import st, tar
from support.tensors import dtype_of, patterned

_COMMON = {
    "hidden_size": 256,
    "intermediate_size": 96,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "num_hidden_layers": 5,
    "vocab_size": 131,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "dtype": "bfloat16",
}
# Heads that do not fill the hidden size exactly show a length taken from the wrong field.
_NARROW = {"hidden_size": 64, "head_dim": 32}
_QUANTIZED = {"head_dim": 128, "intermediate_size": 1024, "num_hidden_layers": 3}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


def _config(model_type, architecture, **fields):
    names = {"model_type": model_type, "architectures": [f"{architecture}ForCausalLM"]}
    return names | _COMMON | fields


CONFIGS = {
    "llama": _config(
        "llama", "Llama", **_NARROW, num_hidden_layers=6, attention_bias=True, mlp_bias=True
    ),
    "llama-tied": _config("llama", "Llama", **_NARROW, tie_word_embeddings=True),
    "llama-odd": _config("llama", "Llama", **_NARROW, intermediate_size=51, mlp_bias=True),
    "mistral": _config("mistral", "Mistral", **_NARROW),
    "qwen2": _config("qwen2", "Qwen2"),
    "qwen3": _config("qwen3", "Qwen3", **_NARROW, attention_bias=True, tie_word_embeddings=True),
    "gemma2": _config(
        "gemma2", "Gemma2", **_NARROW, attention_bias=True, hidden_act="gelu_pytorch_tanh"
    ),
    "phi3": _config("phi3", "Phi3", original_max_position_embeddings=64),
    "mixtral": _config(
        "mixtral", "Mixtral", **_NARROW, num_local_experts=11, num_experts_per_tok=2
    ),
    "mixtral-tied": _config(
        "mixtral", "Mixtral", **_NARROW, num_local_experts=4, tie_word_embeddings=True
    ),
    "qwen3-moe": _config(
        "qwen3_moe",
        "Qwen3Moe",
        **_NARROW,
        num_hidden_layers=12,
        num_experts=5,
        num_experts_per_tok=2,
        moe_intermediate_size=48,
        decoder_sparse_step=2,
        mlp_only_layers=[3],
        attention_bias=True,
    ),
    "llama-awq": _config(
        "llama",
        "Llama",
        **_QUANTIZED,
        attention_bias=True,
        dtype="float16",
        quantization_config=AWQ,
    ),
    "llama-fp8": _config("llama", "Llama", **_QUANTIZED, quantization_config=FP8),
}


def config_for(name, engine):
    """Transformers cannot share a KV head between ranks, so its models have one for each of 4."""
    return CONFIGS[name] | ({"num_key_value_heads": 4} if engine == "transformers" else {})


def _attention(config):
    kind, hidden, heads = config["model_type"], config["hidden_size"], config["num_attention_heads"]
    head = config.get("head_dim", hidden // heads)
    queries, keys = heads * head, config["num_key_value_heads"] * head
    bias = config.get("attention_bias", False)
    if kind == "phi3":
        yield "qkv_proj", (queries + 2 * keys, hidden), False
    else:
        for name, rows in (("q_proj", queries), ("k_proj", keys), ("v_proj", keys)):
            yield name, (rows, hidden), bias or kind == "qwen2"
    yield "o_proj", (hidden, queries), bias
    if kind.startswith("qwen3"):
        yield "q_norm", (head,), False
        yield "k_norm", (head,), False


def _feed_forward(config, layer):
    kind, hidden, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    names, owners = ("gate_proj", "up_proj", "down_proj"), ["mlp"]
    if kind == "phi3":
        yield "mlp.gate_up_proj", (2 * inner, hidden), False
        yield "mlp.down_proj", (hidden, inner), False
        return
    if kind == "mixtral":
        count, names = config["num_local_experts"], ("w1", "w3", "w2")
        owners = [f"block_sparse_moe.experts.{expert}" for expert in range(count)]
        yield "block_sparse_moe.gate", (count, hidden), False
    elif kind == "qwen3_moe":
        on_step = (layer + 1) % config["decoder_sparse_step"] == 0
        if on_step and layer not in config["mlp_only_layers"]:
            count, inner = config["num_experts"], config["moe_intermediate_size"]
            owners = [f"mlp.experts.{expert}" for expert in range(count)]
            yield "mlp.gate", (count, hidden), False
    shapes = (inner, hidden), (inner, hidden), (hidden, inner)
    for owner in owners:
        for name, shape in zip(names, shapes, strict=True):
            yield f"{owner}.{name}", shape, config.get("mlp_bias", False)


def _modules(config):
    """Yields each module's name, its weight's shape, and whether it has a bias."""
    hidden, gemma = config["hidden_size"], config["model_type"] == "gemma2"
    yield "model.embed_tokens", (config["vocab_size"], hidden), False
    yield "model.norm", (hidden,), False
    if not config.get("tie_word_embeddings", gemma):
        yield "lm_head", (config["vocab_size"], hidden), False
    norms = ["input", "post_attention"] + ["pre_feedforward", "post_feedforward"] * gemma
    for layer in range(config["num_hidden_layers"]):
        inside = [(f"self_attn.{name}", shape, bias) for name, shape, bias in _attention(config)]
        inside += _feed_forward(config, layer)
        inside += [(f"{norm}_layernorm", (hidden,), False) for norm in norms]
        for name, shape, bias in inside:
            yield f"model.layers.{layer}.{name}", shape, bias


def _stored(config, module, shape, dtype):
    """The tensors that stand for a module's weight: their suffix, shape and dtype."""
    method = config.get("quantization_config", {})
    if not method or not module.endswith("_proj"):
        return [("weight", shape, dtype)]
    rows, columns = shape
    if method["quant_method"] == "fp8":
        high, wide = method["weight_block_size"]
        blocks = (-(-rows // high), -(-columns // wide))
        return [("weight", shape, "F8_E4M3"), ("weight_scale_inv", blocks, "F32")]
    groups = columns // method["group_size"]
    return [
        ("qweight", (columns, rows // 8), "I32"),
        ("qzeros", (groups, rows // 8), "I32"),
        ("scales", (groups, rows), dtype),
    ]


def weights(config):
    dtype = {"bfloat16": "BF16", "float16": "F16", "float32": "F32"}[config["dtype"]]
    tensors = {}
    for module, shape, bias in _modules(config):
        entries = _stored(config, module, shape, dtype) + [("bias", shape[:1], dtype)] * bias
        for suffix, stored_shape, stored_dtype in entries:
            name = f"{module}.{suffix}"
            tensors[name] = patterned(name, stored_shape, stored_dtype)
    return tensors


def folder(config, tensors=None):
    """The model's files, by path."""
    data = st.dumps(weights(config) if tensors is None else tensors, {"format": "pt"})
    return {"config.json": json.dumps(config).encode(), "model.safetensors": data}


def digest(tensors):
    """Covers every name, dtype, shape and bit, and not the order inside a file."""
    total = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        total.update(json.dumps([name, dtype_of(array), array.shape]).encode())
        total.update(array.tobytes())
    return total.hexdigest()[:32]


def upload(server, version, config, tensors=None):
    server.put(version, tar.dumps(folder(config, tensors)), 201)
    return version


def upload_as_ranks(server, version, config, count):
    """Commits the model as a sharded trainer saves it: every tensor cut by rows, and a config."""
    rules = [{"match": "*", "split": ["dp"], "uneven": "balanced"}]
    server.put_layout(f"rows-{count}", {"mesh": [["dp", count]], "rules": rules})
    shares = {name: np.array_split(value, count) for name, value in weights(config).items()}
    ranks = [{name: cut[rank] for name, cut in shares.items()} for rank in range(count)]
    server.put_ranks(version, ranks)
    server.put(f"{version}/files/config.json", json.dumps(config))
    return server.post(f"{version}/commit?layout=rows-{count}&ranks={count}", 201).json()
