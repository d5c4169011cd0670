"""`--load-format ckptd`, judged by vLLM's own loader. All cases share one set of processes."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import save_file

from support import model_types

EXPERT_TYPES = ["mixtral", "qwen3_moe", "qwen3_next", "deepseek_v3", "glm4_moe", "gpt_oss"]
EXPERT_TYPES += ["llama4_text", "minimax_m2", "qwen3_vl_moe", "qwen3_5_moe"]
QUANTIZED = [f"llama.{scheme}" for scheme in model_types.QUANTIZATIONS]
QUANTIZED += ["qwen3_moe.fp8-block", "deepseek_v3.fp8-block", "phi3.fp8-tensor"]
# A model, then its tensor and pipeline sizes, and whether experts are spread whole over the ranks.
CASES = {
    **{f"{model}-tp2": (model, 2, 1, False) for model in [*model_types.CONFIGS, *QUANTIZED]},
    **{f"{model}-ep2": (model, 2, 1, True) for model in [*EXPERT_TYPES, "qwen3_moe.fp8-block"]},
    **{f"{model}-tp2-pp2": (model, 2, 2, False) for model in ("llama", "qwen2", "gemma3")},
    **{f"{model}-ep2-pp2": (model, 2, 2, True) for model in ("deepseek_v3", "qwen3_next")},
}
LAYER = "model.layers.1"
# A model, the tensor that is absent or has the given shape, and what the error must name.
MISFITS = {
    "no-o": ("llama", f"{LAYER}.self_attn.o_proj.weight", None, f"{LAYER}.self_attn.o_proj.weight"),
    "no-v": ("llama", f"{LAYER}.self_attn.v_proj.weight", None, f"{LAYER}.self_attn.qkv_proj"),
    "no-head": ("llama", "lm_head.weight", None, "lm_head.weight"),
    "no-norm": ("llama", "model.norm.weight", None, "model.norm.weight"),
    "no-expert": ("qwen3_moe", f"{LAYER}.mlp.experts.2.up_proj.weight", None, "w13_weight"),
    "no-scale": ("llama.fp8-block", f"{LAYER}.mlp.up_proj.weight_scale_inv", None, "scale_inv"),
    "narrow": ("llama", f"{LAYER}.mlp.down_proj.weight", (256, 200), None),
    "wide": ("llama", f"{LAYER}.mlp.down_proj.weight", (256, 1024), None),
    "other-rows": ("llama", f"{LAYER}.mlp.down_proj.weight", (128, 512), None),
    "stranger": ("llama", f"{LAYER}.mlp.extra.weight", (4, 4), None),
}


def upload_as_training_ranks(client, tensors):
    """Other names, optimizer state, F32, and matrices cut over four ranks."""
    rules = [{"match": "*_proj.weight", "split": [None, "tp"]}]
    client.put_layout("train", {"mesh": [["tp", 4]], "rules": rules})
    client.put_name_map("to-hf", {"net.*": "*"})
    for rank in range(4):
        own = {
            f"net.{name}": (value.chunk(4, 1)[rank] if name.endswith("_proj.weight") else value)
            for name, value in tensors.items()
        }
        own = {name: value.float() for name, value in own.items()}
        own["adam_m.net.model.norm.weight"] = own["net.model.norm.weight"] * 0
        client.upload_file(own, "train/step-9", f"rank_{rank}/net.safetensors")
    client.commit("train/step-9", layout="train")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def results(client, run_ranks, home):
    tensors, jobs = {}, {}
    for name, (model, tp, pp, ep) in CASES.items():
        if model not in tensors:
            tensors[model] = model_types.write(home / model, *model.split("."))
            client.push(home / model, f"team/{model}/v1")
        jobs[name] = {
            "folder": str(home / model),
            "run": f"team/{model}",
            "tp": tp,
            "pp": pp,
            "ep": ep,
        }

    for name, (model, tensor, shape, _) in MISFITS.items():
        changed = {key: value for key, value in tensors[model].items() if key != tensor}
        changed |= {tensor: model_types.values(tensor, shape)} if shape else {}
        save_file(changed, shutil.copytree(home / model, home / name) / "model.safetensors")
        client.push(home / name, f"misfits/{name}")
        jobs[name] = {"folder": str(home / model), "run": "misfits", "revision": name, "tp": 2}
    jobs["allowed"] = jobs["no-o"] | {"folder": str(home / "no-o")}
    jobs["allowed"]["extra"] = {"allow_missing": ["*.o_proj.weight"]}

    model_types.write(home / "later", "qwen3", step="later", num_hidden_layers=3)
    client.push(home / "qwen3", "moving/v1")
    client.push(home / "later", "moving/v2")
    client.tag("moving/v1", "prod")
    client.tag("moving/v1", "base")
    jobs["moving"] = {"folder": str(home / "qwen3"), "run": "moving", "revision": "prod", "tp": 2}
    jobs["moving"]["then_tag"] = [("moving/v2", "prod")]

    several = shutil.copytree(home / "qwen3", home / "several")
    for name, changes in {"same": {}, "other": {"rms_norm_eps": 0.5}}.items():
        model_types.write(several / name, "qwen3", step=name, **changes)
        jobs[name] = {"folder": str(several / name), "run": "several", "tp": 2}
        jobs[name]["extra"] = {"model": name}
    client.push(several, "several/v1")

    trained = model_types.write(home / "trained", "qwen3", step="trained")
    upload_as_training_ranks(client, trained)
    extra = {"config": "moving/base", "name_map": "to-hf", "dtype": "bf16", "include": "net.*"}
    jobs["trained"] = {"folder": str(home / "trained"), "run": "train", "tp": 2, "extra": extra}
    jobs["trained"]["then_tag"] = [("moving/v2", "base")]
    return run_ranks("loading_ranks.py", jobs)


def assert_loaded(ranks):
    for rank in ranks:
        assert "error" not in rank, rank["at"]
        assert rank["digests"] == rank["expected"]
    assert ranks[0]["digests"] != ranks[1]["digests"]


@pytest.mark.parametrize("case", CASES)
def test_each_rank_holds_what_vllm_loads_and_fetches_little_more(results, home, table, case):
    ranks, (model, tp, pp, _) = results[case], CASES[case]
    assert len(ranks) == tp * pp
    assert_loaded(ranks)
    whole = Path(home, model, "model.safetensors").stat().st_size
    share = max(rank["fetched"] for rank in ranks) / whole
    excess = max(rank["fetched"] / rank["held"] for rank in ranks)
    requests = max(rank["requests"] for rank in ranks)
    table.append(
        f"{case:32} {share:.3f} of the model, {excess:.3f} of its own, {requests} requests"
    )
    assert 0.5 < excess <= 1.1 and requests <= 10


@pytest.mark.parametrize("case", MISFITS)
def test_a_version_that_does_not_fit_fails_with_a_name(results, case):
    _, tensor, _, parameter = MISFITS[case]
    error = results[case][0].get("error", "")
    assert error.startswith("DoesNotFit") and (parameter or tensor) in error


def test_a_parameter_can_be_excused(results):
    assert_loaded(results["allowed"])


def test_a_tag_that_moves_during_the_start_changes_nothing(results, client):
    assert_loaded(results["moving"])
    names, first = results["moving"][1]["names"], client.manifest("moving/v1")["id"]
    assert client.manifest("moving/prod")["version"] == "v2"
    assert (names["revision"], names["tokenizer_revision"]) == (first, first)


def test_one_of_several_models_is_never_served_with_the_config_of_another(results):
    assert_loaded(results["same"])
    for rank in results["other"]:
        assert rank["error"].startswith("DoesNotFit") and "rms_norm_eps" in rank["error"]


def test_a_sharded_training_checkpoint_is_served_with_a_borrowed_config(results, client):
    assert_loaded(results["trained"])
    first = client.manifest("moving/v1")["id"]
    assert results["trained"][1]["names"] == {
        **{"model": "moving", "tokenizer": "moving", "served_model_name": "train"},
        **{"revision": first, "tokenizer_revision": first},
    }
