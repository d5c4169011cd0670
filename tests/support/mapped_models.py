"""The tiny models on which the real frameworks judged the built-in name maps."""

import json
from pathlib import Path

from support import st, tar
from support.tensors import NUMPY_TYPES, patterned

FIXTURES = Path(__file__).parents[1] / "fixtures/name_maps"

# No two lengths are equal where that can be helped, so that a wrong one shows.
_COMMON = {
    "hidden_size": 16,
    "intermediate_size": 10,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 22,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
}
_EXPERTS = {"moe_intermediate_size": 6, "num_experts_per_tok": 2, "norm_topk_prob": True}
_OWN = {
    "llama": {},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 6},
    "qwen3_moe": _EXPERTS | {"head_dim": 6, "num_experts": 3},
    "deepseek_v3": _EXPERTS
    | {
        "num_key_value_heads": 4,
        "q_lora_rank": 12,
        "kv_lora_rank": 14,
        "qk_nope_head_dim": 6,
        "qk_rope_head_dim": 4,
        "v_head_dim": 2,
        "first_k_dense_replace": 1,
        "n_routed_experts": 4,
        "n_shared_experts": 2,
        "n_group": 1,
        "topk_group": 1,
        "routed_scaling_factor": 1.5,
        "num_nextn_predict_layers": 0,
    },
}
CONFIGS = {family: _COMMON | own | {"model_type": family} for family, own in _OWN.items()}


def weights(shapes):
    """Norms lie around 1, and the routers' biases are small enough to leave no expert idle."""

    def value(name, shape):
        scale = 0.02 if name.endswith("correction_bias") else 0.5
        return (patterned(name, shape) * scale + ("norm" in name)).astype(NUMPY_TYPES["BF16"])

    return {name: value(name, shape) for name, shape in shapes.items()}


def verdicts():
    return json.loads((FIXTURES / "verdicts.json").read_text())


def upload(server, version, config, tensors, more_files=()):
    files = {"config.json": json.dumps(config).encode(), "model.safetensors": st.dumps(tensors)}
    server.put(version, tar.dumps(files | dict(more_files)), 201)
    return version


def query(name_map, switches=()):
    stated = ",".join(
        f"{name}:{'null' if value is None else value}" for name, value in dict(switches).items()
    )
    return f"name_map=builtin:{name_map}" + (f"&switches={stated}" if stated else "")
