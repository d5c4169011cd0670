"""Quantized weights are cut together with their zeros and scales, or not at all."""

import numpy as np
import pytest

from support import llms, st
from support.llms import upload
from support.tensors import patterned

GROUP = 128
AWQ_NIBBLE_OF_COLUMN = [0, 4, 1, 5, 2, 6, 3, 7]


def nibbles(words, axis, order=range(8)):
    """Unpacks 32-bit words into the eight 4-bit values that follow each other along the axis."""
    values = np.stack([(words >> (4 * place)) & 15 for place in order], axis + 1)
    return values.reshape([size * 8 if i == axis else size for i, size in enumerate(words.shape)])


class Awq:
    """A scheme gives its tensors, its rules for a cut of the rows or the columns of the
    [rows, columns] weight, and that weight dequantized."""

    def tensors(self, rows, columns):
        return {
            "qweight": patterned("qweight", (columns, rows // 8), "I32"),
            "qzeros": patterned("qzeros", (columns // GROUP, rows // 8), "I32"),
            "scales": patterned("scales", (columns // GROUP, rows), "F16"),
        }

    def rules(self, axis):
        if axis == 0:
            return [
                {"match": "scales", "split": [None, "tp"], "unit": 8},
                {"match": "*", "split": [None, "tp"]},
            ]
        return [
            {"match": "qweight", "split": ["tp"], "unit": GROUP},
            {"match": "*", "split": ["tp"]},
        ]

    def dequantize(self, held):
        values, zeros = (nibbles(held[k], 1, AWQ_NIBBLE_OF_COLUMN) for k in ("qweight", "qzeros"))
        scales = held["scales"].astype(np.float32)
        return ((values - zeros.repeat(GROUP, 0)) * scales.repeat(GROUP, 0)).T


class Gptq:
    """Without act-order, where g_idx only counts the groups off."""

    def tensors(self, rows, columns):
        return Awq().tensors(rows, columns) | {
            "qweight": patterned("qweight", (columns // 8, rows), "I32"),
            "g_idx": np.arange(columns, dtype=np.int32) // GROUP,
        }

    def rules(self, axis):
        if axis == 0:
            return [
                {"match": "g_idx", "split": []},
                {"match": "qzeros", "split": [None, "tp"]},
                {"match": "*", "split": [None, "tp"], "unit": 8},
            ]
        return [
            {"match": "qweight", "split": ["tp"], "unit": GROUP // 8},
            {"match": "g_idx", "split": ["tp"], "unit": GROUP},
            {"match": "*", "split": ["tp"]},
        ]

    def dequantize(self, held):
        group = held["g_idx"] - held["g_idx"][0]
        zeros, scales = nibbles(held["qzeros"], 1) + 1, held["scales"].astype(np.float32)
        return ((nibbles(held["qweight"], 0) - zeros[group]) * scales[group]).T


class BlockFp8:
    def tensors(self, rows, columns):
        return {
            "weight": patterned("weight", (rows, columns), "F8_E4M3"),
            "weight_scale_inv": patterned("scale", (rows // GROUP, columns // GROUP)),
        }

    def rules(self, axis):
        split = [None] * axis + ["tp"]
        return [{"match": "weight", "split": split, "unit": GROUP}, {"match": "*", "split": split}]

    def dequantize(self, held):
        scales = held["weight_scale_inv"].repeat(GROUP, 0).repeat(GROUP, 1)
        return held["weight"].astype(np.float32) * scales


SCHEMES = {"awq": Awq(), "gptq": Gptq(), "fp8": BlockFp8()}


def store(server, name, axis, rows, columns):
    """Returns the tensors, their version, and the parameter that cuts them in two."""
    tensors, layout = SCHEMES[name].tensors(rows, columns), f"{name}-{axis}"
    server.put_layout(layout, {"mesh": [["tp", 2]], "rules": SCHEMES[name].rules(axis)})
    server.put(f"{layout}/{rows}x{columns}", st.dumps(tensors))
    return tensors, f"{layout}/{rows}x{columns}", f"layout={layout}"


@pytest.mark.parametrize("name", SCHEMES)
@pytest.mark.parametrize("axis, shape", [(0, (512, 384)), (1, (128, 232 * GROUP))])
def test_a_share_dequantizes_to_its_slice_of_the_original(shared_server, name, axis, shape):
    tensors, version, query = store(shared_server, name, axis, *shape)
    slices = np.split(SCHEMES[name].dequantize(tensors), 2, axis)
    for rank, expected in enumerate(slices):
        held = shared_server.weights(version, f"{query}&rank={rank}")
        assert np.array_equal(SCHEMES[name].dequantize(held), expected)


@pytest.mark.parametrize("name", SCHEMES)
def test_231_groups_are_not_cut_in_two(shared_server, name):
    _, version, query = store(shared_server, name, 1, 128, 231 * GROUP)
    # The weight alone has an even length, so only its unit can stop the cut.
    weight = "weight" if name == "fp8" else "qweight"
    for only in ("", f"&include={weight}"):
        shared_server.get(f"{version}/weights.safetensors?{query}&rank=0{only}", 422)


def module(tensors, name):
    prefix = f"model.layers.1.{name}."
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}


@pytest.mark.parametrize("name", ["awq", "fp8"])
def test_the_fused_tensors_of_vllm_dequantize_to_the_rank_s_heads(shared_server, name):
    config, dequantize = llms.CONFIGS[f"llama-{name}"], SCHEMES[name].dequantize
    upload(shared_server, f"llama/{name}", config)
    whole = llms.weights(config)
    q, k, v, o = (dequantize(module(whole, f"self_attn.{x}_proj")) for x in "qkvo")
    held = shared_server.weights(f"llama/{name}", "engine=vllm&tp=4&rank=2")
    heads = np.concatenate([np.split(q, 4)[2], np.split(k, 2)[1], np.split(v, 2)[1]])
    assert np.array_equal(dequantize(module(held, "self_attn.qkv_proj")), heads)
    assert np.array_equal(dequantize(module(held, "self_attn.o_proj")), np.split(o, 4, 1)[2])


@pytest.mark.parametrize("name", ["awq", "fp8"])
def test_an_engine_size_that_cuts_a_group_is_refused(shared_server, name):
    config = llms.CONFIGS[f"llama-{name}"] | {"intermediate_size": 768, "num_hidden_layers": 1}
    upload(shared_server, f"six-groups/{name}", config)
    reply = shared_server.get(f"six-groups/{name}/weights.safetensors?engine=vllm&tp=4&rank=0", 422)
    assert reply.json()["detail"].endswith("whole quantization groups; sizes that fit: 1, 2")


@pytest.mark.parametrize(
    "model, engine, method",
    [
        ("llama", "vllm", {"quant_method": "gptq", "bits": 4, "group_size": 128}),
        ("llama", "vllm", {"quant_method": "bitsandbytes"}),
        ("llama", "vllm", llms.AWQ | {"version": "gemv"}),
        ("llama", "vllm", llms.AWQ | {"zero_point": False}),
        ("llama", "vllm", llms.FP8 | {"weight_block_size": None}),
        ("llama", "transformers", llms.AWQ),
        ("qwen3", "vllm", llms.FP8),
    ],
)
def test_a_quantization_that_no_engine_has_judged_is_refused(server, model, engine, method):
    config = llms.CONFIGS[model]
    upload(server, "r/v", config | {"quantization_config": method}, llms.weights(config))
    problem = server.get(f"r/v/weights.safetensors?engine={engine}&tp=1&rank=0", 422).json()
    assert problem["code"] == "unknown_quantization"
    assert method["quant_method"] in problem["detail"]


def test_quantized_weights_under_a_plain_config_are_refused(shared_server):
    config = llms.CONFIGS["llama-fp8"] | {"num_hidden_layers": 1}
    plain = {key: value for key, value in config.items() if key != "quantization_config"}
    upload(shared_server, "unsaid/v", plain, llms.weights(config))
    reply = shared_server.get("unsaid/v/weights.safetensors?engine=vllm&tp=1&rank=0", 422)
    assert "F8_E4M3" in reply.json()["detail"]
