"""Small models of current types, with the names and shapes that Transformers saves them under."""

import json
import re

import torch
import transformers
from safetensors.torch import load_file, save_file

from support.tensors import patterned

TEXT = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "vocab_size": 500,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "tie_word_embeddings": False,
}
TIED = {"tie_word_embeddings": True}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
EXPERTS |= {"norm_topk_prob": True}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 256}
ROUTED = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
ROUTED |= {"n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
ROUTED |= {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
LATENT = {"q_lora_rank": 128, "kv_lora_rank": 512, "num_key_value_heads": 4}
LATENT |= {"qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}
LINEAR = {"layer_types": ["linear_attention", "full_attention"]}
LINEAR |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
SHARED = {"shared_expert_intermediate_size": 256}
MROPE = {
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [16, 24, 24]}
}
VISION = {"depth": 2, "hidden_size": 128, "intermediate_size": 256, "num_heads": 4}
VISION |= {"out_hidden_size": 256, "patch_size": 4}
DEEPSTACK = VISION | {"deepstack_visual_indexes": [0], "num_position_embeddings": 64}
SIGLIP = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
SIGLIP |= {"num_attention_heads": 4, "image_size": 32, "patch_size": 4, "vision_use_head": False}

CONFIGS = {
    "llama": TEXT | {"attention_bias": True, "mlp_bias": True},
    "qwen2": TEXT | TIED | {"num_key_value_heads": 1},
    "qwen3": TEXT,
    "phi3": TEXT,
    "olmo3": TEXT,
    "ministral3": TEXT,
    "gemma2": TEXT | TIED,
    "gemma3_text": TEXT | TIED,
    "gemma3": {"text_config": TEXT | TIED, "vision_config": SIGLIP, "mm_tokens_per_image": 16},
    "mixtral": TEXT | LOCAL_EXPERTS,
    "qwen3_moe": TEXT | EXPERTS,
    "qwen3_next": TEXT | EXPERTS | LINEAR | SHARED,
    "deepseek_v3": TEXT | ROUTED | LATENT,
    "glm4_moe": TEXT | ROUTED | {"use_qk_norm": True, "attention_bias": True},
    "gpt_oss": TEXT | LOCAL_EXPERTS,
    "llama4_text": TEXT | LOCAL_EXPERTS | {"num_experts_per_tok": 1, "intermediate_size_mlp": 512},
    "minimax_m2": TEXT
    | LOCAL_EXPERTS
    | {"rotary_dim": 32, "scoring_func": "sigmoid", "use_routing_bias": True},
    "qwen2_5_vl": {
        "text_config": TEXT | MROPE | {"hidden_size": 512},
        "vision_config": VISION | {"out_hidden_size": 512},
    },
    "qwen3_vl": {"text_config": TEXT | MROPE, "vision_config": DEEPSTACK},
    "qwen3_vl_moe": {"text_config": TEXT | MROPE | EXPERTS, "vision_config": DEEPSTACK},
    "qwen3_5": {"text_config": TEXT | LINEAR, "vision_config": VISION},
    "qwen3_5_moe": {"text_config": TEXT | LINEAR | EXPERTS | SHARED, "vision_config": VISION},
}


def _compressed(form, weights, activations=None):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {
        "quant_method": "compressed-tensors",
        "format": form,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", "re:.*mlp.gate$"],
    }


FP8 = {"num_bits": 8, "type": "float", "symmetric": True}
INT4 = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 128}
# For each scheme, its config and what stands in place of a weight of so many rows and columns.
QUANTIZATIONS = {
    "fp8-block": (
        {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
        | {"ignored_layers": ["model.layers.0.mlp.gate", "model.layers.1.mlp.gate"]},
        lambda rows, columns: {
            "weight": ("F8_E4M3", [rows, columns]),
            "weight_scale_inv": ("F32", [-(-rows // 128), -(-columns // 128)]),
        },
    ),
    "fp8-tensor": (
        {"quant_method": "fp8", "activation_scheme": "static"},
        lambda rows, columns: {
            "weight": ("F8_E4M3", [rows, columns]),
            "weight_scale": ("F32", []),
            "input_scale": ("F32", []),
        },
    ),
    "compressed-fp8": (
        _compressed(
            "float-quantized",
            FP8 | {"strategy": "channel"},
            FP8 | {"strategy": "token", "dynamic": True},
        ),
        lambda rows, columns: {
            "weight": ("F8_E4M3", [rows, columns]),
            "weight_scale": ("BF16", [rows, 1]),
        },
    ),
    "compressed-w4a16": (
        _compressed("pack-quantized", INT4),
        lambda rows, columns: {
            "weight_packed": ("I32", [rows, columns // 8]),
            "weight_scale": ("BF16", [rows, columns // 128]),
            "weight_shape": ("I64", [2]),
        },
    ),
}
TYPES = {"BF16": torch.bfloat16, "F8_E4M3": torch.float8_e4m3fn}
TYPES |= {"F32": torch.float32, "I32": torch.int32, "I64": torch.int64}


def values(name, shape, dtype="BF16"):
    array = patterned(name, tuple(shape), dtype if dtype[0] == "I" else "F32")
    return torch.from_numpy(array).to(TYPES[dtype])


def auto_class(kind):
    sees = "vision_config" in CONFIGS[kind]
    return transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM


def write(folder, kind, quantization=None, step="", **changes):
    """Saves the model, and returns its tensors. Another `step` gives other values."""
    config = transformers.AutoConfig.for_model(
        kind, **json.loads(json.dumps(CONFIGS[kind] | changes))
    )
    auto_class(kind).from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    settings, replace = QUANTIZATIONS.get(quantization, (None, None))
    tensors = {}
    for name, saved in load_file(folder / "model.safetensors").items():
        # vLLM reads these two as they were released, which is not how they are saved today.
        if kind == "qwen3_vl_moe" and name.endswith("experts.gate_up_proj"):
            saved = saved.transpose(1, 2)
        if kind == "gemma3":
            name = re.sub(r"^vision_tower\.(vision_model\.)?", "vision_tower.vision_model.", name)
        if replace and re.search(r"_proj\w*\.weight$", name):
            for last, (dtype, shape) in replace(*saved.shape).items():
                own = name.removesuffix("weight") + last
                tensors[own] = values(own + step, shape, dtype)
        else:
            tensors[name] = values(name + step, saved.shape)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    if settings:
        saved = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(saved | {"quantization_config": settings}))
    return tensors
