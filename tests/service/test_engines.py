"""Engine views, compared with what vLLM and Transformers themselves cut from the same models."""

import json
from pathlib import Path

import numpy as np
import pytest

from support import llms, st
from support.llms import upload
from support.tensors import NUMPY_TYPES, assert_identical, patterned

FIXTURES = Path(__file__).parents[1] / "fixtures/engines"
PINNED = {
    engine: json.loads((FIXTURES / f"{engine}.json").read_text())["models"]
    for engine in ("vllm", "transformers")
}
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def refusal(server, version, query, status=422):
    return server.get(f"{version}/weights.safetensors?{query}", status).json()["detail"]


def assert_as_judged(server, version, engine, model, sizes, extra=""):
    for rank, (file_name, digest) in enumerate(PINNED[engine][model][sizes].items()):
        query = f"engine={engine}&{sizes}&rank={rank}{extra}"
        reply = server.get(f"{version}/weights.safetensors?{query}")
        assert llms.digest(st.loads(reply.content)) == digest, query
        if engine == "vllm":
            assert f'"{file_name}"' in reply.headers["Content-Disposition"]


@pytest.mark.parametrize(
    "engine, model", [(engine, model) for engine in PINNED for model in PINNED[engine]]
)
def test_every_rank_gets_what_the_engine_cuts_itself(shared_server, engine, model):
    version = upload(shared_server, f"{engine}/{model}", llms.config_for(model, engine))
    assert len(PINNED[engine][model]) >= 4
    for sizes in PINNED[engine][model]:
        assert_as_judged(shared_server, version, engine, model, sizes)


def test_every_family_with_a_plan_has_been_judged_by_both_engines(shared_server):
    config = llms.CONFIGS["llama"]
    upload(shared_server, "odd/type", config | {"model_type": "gpt2"}, llms.weights(config))
    detail = refusal(shared_server, "odd/type", "engine=vllm&tp=2&rank=0")
    assert '"gpt2"' in detail
    offered = set(detail.partition("only for ")[2].partition(";")[0].split(", "))
    for models in PINNED.values():
        assert offered == {llms.CONFIGS[model]["model_type"] for model in models}


def test_transformers_stages_hold_their_share_of_each_tensor(shared_server):
    """Transformers cannot be run with both sizes, so its two verdicts are combined."""
    version = upload(shared_server, "both/v", llms.config_for("llama-tied", "transformers"))
    for rank in range(4):
        stage = shared_server.weights(version, f"engine=transformers&tp=1&pp=2&rank={rank // 2}")
        share = shared_server.weights(version, f"engine=transformers&tp=2&rank={rank % 2}")
        served = shared_server.weights(version, f"engine=transformers&tp=2&pp=2&rank={rank}")
        assert_identical(served, {name: share[name] for name in stage})


@pytest.mark.parametrize(
    "fields, query, words",
    [
        ({}, "engine=vllm&tp=3", "8 attention heads; sizes that fit: 1, 2, 4, 8"),
        ({}, "engine=transformers&tp=4", "2 KV heads; sizes that fit: 1, 2"),
        (
            {"num_attention_heads": 24, "num_key_value_heads": 3},
            "engine=vllm&tp=8",
            "3 KV heads; sizes that fit: 1, 3, 6, 12, 24",
        ),
        ({"intermediate_size": 98}, "engine=vllm&tp=4", "gate_proj; sizes that fit: 1, 2"),
        ({}, "engine=vllm&tp=1&pp=7", "sizes that fit: 1 to 6"),
    ],
)
def test_a_size_that_does_not_fit_is_refused_with_those_that_do(server, fields, query, words):
    upload(server, "r/v", llms.CONFIGS["llama"] | fields)
    assert refusal(server, "r/v", f"{query}&rank=0").endswith(words)


def test_tensors_that_do_not_match_the_config_are_refused_on_every_stage(shared_server):
    config = llms.CONFIGS["mistral"]
    good, name = llms.weights(config), "model.layers.4.self_attn.k_proj"
    faults = {
        "absent": (f"{name}.weight", {k: v for k, v in good.items() if k != f"{name}.weight"}),
        "turned": (f"{name}.weight", good | {f"{name}.weight": patterned("k", (32, 128), "BF16")}),
        "integer": (f"{name}.weight", good | {f"{name}.weight": patterned("k", (64, 64), "I8")}),
        "adapter": (f"{name}.lora_A", good | {f"{name}.lora_A": patterned("a", (2, 64))}),
        "scale": (f"{name}.input_scale", good | {f"{name}.input_scale": patterned("s", ())}),
    }
    for fault, (culprit, tensors) in faults.items():
        version = upload(shared_server, f"faulty/{fault}", config, tensors)
        for rank in (0, 1):
            assert culprit in refusal(shared_server, version, f"engine=vllm&tp=1&pp=2&rank={rank}")
    plan = shared_server.get("faulty/absent/plan?engine=vllm&tp=2&rank=0").json()
    assert plan["missing"] == [f"{name}.weight"]
    without = "&exclude=*.lora_A"
    assert_as_judged(shared_server, "faulty/adapter", "vllm", "mistral", "tp=2&pp=1", without)


def test_a_tied_head_may_be_stored_under_either_name_or_both(shared_server):
    config = llms.CONFIGS["llama-tied"]
    tensors = llms.weights(config)
    both = tensors | {HEAD: tensors[EMBEDDING]}
    only_head = {name: value for name, value in both.items() if name != EMBEDDING}
    for version, stored in (("tied/both", both), ("tied/head", only_head)):
        upload(shared_server, version, config, stored)
        assert_as_judged(shared_server, version, "vllm", "llama-tied", "tp=2&pp=2")
    assert_identical(shared_server.weights("tied/both"), both)


def test_a_head_of_its_own_is_not_lost_to_a_tied_config(shared_server):
    config = llms.CONFIGS["llama-tied"]
    tensors = llms.weights(config)
    tensors[HEAD] = tensors[EMBEDDING].copy()
    tensors[HEAD][-1, -1] += 1
    upload(shared_server, "tied/apart", config, tensors)
    assert "tie_word_embeddings" in refusal(shared_server, "tied/apart", "engine=vllm&tp=1&rank=0")
    assert_identical(
        shared_server.weights("tied/apart", "engine=transformers&tp=1&rank=0"), tensors
    )


def test_weights_of_two_dtypes_are_joined_only_when_cast(shared_server):
    config = llms.CONFIGS["qwen2"]
    tensors, name = llms.weights(config), "model.layers.1.self_attn.k_proj.bias"
    upload(shared_server, "mixed/v", config, tensors | {name: tensors[name].astype(np.float32)})
    assert "dtype=" in refusal(shared_server, "mixed/v", "engine=vllm&tp=2&rank=0")
    assert_as_judged(shared_server, "mixed/v", "vllm", "qwen2", "tp=4&pp=1", "&dtype=bf16")


@pytest.mark.parametrize("engine", PINNED)
def test_experts_may_be_stored_in_stacks(shared_server, engine):
    config = llms.config_for("mixtral", engine)
    whole = upload(shared_server, f"stacks/{engine}-apart", config)
    stacked = shared_server.weights(whole, "engine=transformers&tp=1&rank=0")
    assert stacked["model.layers.0.mlp.experts.gate_up_proj"].shape == (11, 192, 64)
    version = upload(shared_server, f"stacks/{engine}", config, stacked)
    assert_as_judged(shared_server, version, engine, "mixtral", "tp=4&pp=1")


def test_any_range_of_a_joined_tensor_is_exact(shared_server):
    version = upload(shared_server, "ranges/awq", llms.CONFIGS["llama-awq"])
    path = f"{version}/weights.safetensors?engine=vllm&tp=4&rank=3"
    whole = shared_server.get(path).content
    for start in np.random.default_rng(5).integers(len(whole), size=40):
        headers = {"Range": f"bytes={start}-{start + 2998}"}
        assert shared_server.get(path, 206, headers=headers).content == whole[start : start + 2999]


# A trainer's checkpoint of the "llama" model: its own names, F32, gate and up fused, two ranks.
TO_HF = {
    "net.embedding.table": EMBEDDING,
    "net.output.table": HEAD,
    "net.final_norm.weight": "model.norm.weight",
    "net.blocks.*.mlp.fc1.*": "model.layers.*.mlp.gate_up_proj.*",
    "net.blocks.*": "model.layers.*",
}
OPTIMIZER = {"adam_m.net.output.table": patterned("m", (131, 64)), "global_step": np.array(7)}


def training_rules(parts):
    return {
        "mesh": [["tp", 2]],
        "rules": [
            {"match": "*.fc1.*", "split": ["tp"]} | ({"parts": parts} if parts else {}),
            {"match": "*.o_proj.weight", "split": [None, "tp"]},
            {"match": "*.down_proj.weight", "split": [None, "tp"]},
            {"match": "*.q_proj.*", "split": ["tp"]},
            {"match": "*.table", "split": ["tp"], "uneven": "ceil"},
        ],
    }


def training_rank(rank):
    tensors = {k: v.astype(np.float32) for k, v in llms.weights(llms.CONFIGS["llama"]).items()}
    stored_names = {new: old for old, new in TO_HF.items()}
    held = {}
    for name, value in (tensors | OPTIMIZER).items():
        stored = stored_names.get(name, name.replace("model.layers.", "net.blocks."))
        if "gate_proj" in name:
            pair = value, tensors[name.replace("gate_proj", "up_proj")]
            shares = [np.split(half, 2)[rank] for half in pair]
            held[stored.replace("gate_proj", "fc1")] = np.concatenate(shares)
        elif name.endswith(("o_proj.weight", "down_proj.weight")):
            held[stored] = np.split(value, 2, axis=1)[rank].copy()
        elif "q_proj" in name or stored.endswith(".table"):
            held[stored] = np.array_split(value, 2)[rank]
        elif "up_proj" not in name:
            held[stored] = value
    return held


@pytest.fixture(scope="module")
def trained(shared_server):
    """The parameters that make an engine view of train/fused or train/unexplained."""
    shared_server.put("/v1/name-maps/to-hf", json=TO_HF)
    upload(shared_server, "base/v", llms.CONFIGS["llama"])
    for name, parts in (("fused", [96, 96]), ("unexplained", None)):
        shared_server.put_layout(name, training_rules(parts))
        shared_server.put_ranks(f"train/{name}", [training_rank(0), training_rank(1)])
        shared_server.post(f"train/{name}/commit?layout={name}&ranks=2", 201)
    return "&config=base/v&name_map=to-hf&dtype=bf16"


def test_a_sharded_training_checkpoint_gives_the_same_files(shared_server, trained):
    for sizes in ("tp=4&pp=1", "tp=2&pp=2"):
        assert_as_judged(shared_server, "train/fused", "vllm", "llama", sizes, trained)
    query = "engine=transformers&tp=2&rank=1"
    unfused = shared_server.weights("train/fused", query + trained)
    assert_identical(unfused, shared_server.weights("base/v", query))
    assert {value.dtype for value in unfused.values()} == {NUMPY_TYPES["BF16"]}


def test_the_plan_lists_the_training_state_that_is_dropped(shared_server, trained):
    plan = shared_server.get(f"train/fused/plan?engine=vllm&tp=2&rank=0{trained}").json()
    assert set(plan["dropped"]) == set(OPTIMIZER)
    assert plan["missing"] == []


def test_a_fused_tensor_is_never_merely_renamed(shared_server, trained):
    detail = refusal(shared_server, "train/unexplained", f"engine=vllm&tp=2&rank=0{trained}")
    assert "net.blocks.0.mlp.fc1.weight" in detail and "[96, 96]" in detail
    explained = f"{trained}&from=fused"
    assert_as_judged(shared_server, "train/unexplained", "vllm", "llama", "tp=2&pp=1", explained)


@pytest.mark.usefixtures("trained")
def test_a_training_checkpoint_is_told_what_it_lacks(shared_server):
    query = "engine=vllm&tp=2&rank=0"
    assert "config=" in refusal(shared_server, "train/fused", query, (409, 422))
    assert "name_map=" in refusal(shared_server, "train/fused", f"{query}&config=base/v")


def test_phi3_keeps_its_fused_tensors_only_under_their_own_names(shared_server):
    config = llms.CONFIGS["phi3"]
    tensors = llms.weights(config)
    upload(shared_server, "phi/wrapped", config, {f"module.{k}": v for k, v in tensors.items()})
    shared_server.put("/v1/name-maps/unwrap", json={"module.*": "*"})
    assert_as_judged(shared_server, "phi/wrapped", "vllm", "phi3", "tp=2&pp=1", "&name_map=unwrap")

    foreign = {name.replace("qkv_proj", "linear_qkv"): value for name, value in tensors.items()}
    upload(shared_server, "phi/foreign", config, foreign)
    shared_server.put("/v1/name-maps/qkv", json={"*.linear_qkv.weight": "*.qkv_proj.weight"})
    for engine in PINNED:
        query = f"engine={engine}&tp=2&rank=0&name_map=qkv"
        assert "linear_qkv" in refusal(shared_server, "phi/foreign", query)
