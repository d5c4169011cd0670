"""The Hugging Face folders that ckptd builds, for pack=hf and the hub, are whole or refused."""

import json

import numpy as np
import pytest

from support import ckpt, llms, st, tar
from support.folders import from_hub, inside
from support.tensors import assert_identical, patterned, patterned_model

TINY = {"hidden_size": 8, "head_dim": 4, "intermediate_size": 12, "num_hidden_layers": 2}
TINY |= {"num_attention_heads": 4, "vocab_size": 21}
CONFIG = llms.CONFIGS["mistral"] | TINY
WEIGHTS = llms.weights(CONFIG)
LAYER = "model.layers.1."
LORA = {f"base_model.model.{LAYER}self_attn.q_proj.lora_{x}.weight": (8, 8) for x in "AB"}
TOKENIZER = {"tokenizer.json": b'{"model": {}}', "tokenizer_config.json": b"{}"}


@pytest.fixture
def server(shared_server):
    return shared_server


def without(tensors, *parts):
    return {name: v for name, v in tensors.items() if not any(part in name for part in parts)}


def adapter(step):
    return {
        "adapter_config.json": json.dumps({"peft_type": "LORA", "step": step}).encode(),
        "adapter_model.safetensors": st.dumps(patterned_model(LORA, step=step)),
    }


def packed(server, run, query=""):
    return tar.loads(server.get(f"{run}/v/weights.tar?pack=hf&{query}").content)


def shards_of(folder, index):
    weight_map = json.loads(folder[index])["weight_map"]
    return {name: st.loads(folder[path])[name] for name, path in weight_map.items()}


def test_the_hub_serves_a_trainers_folder_as_it_is(server, run):
    files = (
        adapter("final") | TOKENIZER | inside("checkpoint-5", adapter(5) | {"optimizer.pt": b"p"})
    )
    server.put(f"{run}/v", tar.dumps(files))
    assert from_hub(server, run) == files


def test_a_chosen_adapter_keeps_its_name_its_config_and_the_tokenizer_above(server, run):
    files = (
        adapter("final") | TOKENIZER | inside("checkpoint-5", adapter(5) | {"optimizer.pt": b"p"})
    )
    server.put(f"{run}/v?files=checkpoint-5/*", tar.dumps(files))
    folder = from_hub(server, run)
    assert folder == packed(server, run) == packed(server, run, "shard_size=100")
    assert_identical(
        st.loads(folder.pop("adapter_model.safetensors")), patterned_model(LORA, step=5)
    )
    assert folder == without(adapter(5), "safetensors") | TOKENIZER


@pytest.mark.parametrize(
    ("name", "shard", "index"),
    [
        ("consolidated", "consolidated-00002-of-00002", "consolidated.safetensors.index.json"),
        (
            "diffusion_pytorch_model.fp16",
            "diffusion_pytorch_model-00002-of-00002",
            "diffusion_pytorch_model.safetensors.index.json",
        ),
        ("step-100", "model-00002-of-00002", "model.safetensors.index.json"),
    ],
)
def test_a_model_has_the_file_names_that_its_loader_looks_for(server, run, name, shard, index):
    tensors = patterned_model({"a": (5, 5), "b": (5, 5)})
    server.put(
        f"{run}/v", tar.dumps({f"{name}.safetensors": st.dumps(tensors), "params.json": b"{}"})
    )
    assert set(packed(server, run)) == {shard.partition("-")[0] + ".safetensors", "params.json"}
    folder = packed(server, run, "shard_size=100")
    assert f"{shard}.safetensors" in folder
    assert_identical(shards_of(folder, index), tensors)


def test_every_side_file_is_kept(server, run):
    side = {
        "modules.json": b"[]",
        "1_Pooling/config.json": b'{"dtype": "float32"}',
        "notes.txt": b"n",
    }
    server.put(f"{run}/v", tar.dumps(llms.folder(CONFIG) | side))
    folder = packed(server, run, "dtype=f16")
    assert without(folder, "model.safetensors") == side | {"config.json": folder["config.json"]}


def test_training_state_is_dropped_and_the_plan_says_so(server, run):
    state = {f"adam_m.{name}": patterned(f"m{name}", v.shape) for name, v in WEIGHTS.items()}
    state |= {"global_step": np.array([7]), "learning_rate": np.array(0.1, "f4")}
    files = {"net.ckpt": ckpt.dumps(WEIGHTS | state), "config.json": json.dumps(CONFIG).encode()}
    server.put(f"{run}/v", tar.dumps(files))
    assert_identical(st.loads(from_hub(server, run)["model.safetensors"]), WEIGHTS)
    assert from_hub(server, run) == packed(server, run)
    plan = server.get(f"{run}/v/plan?pack=hf").json()
    assert (set(plan["dropped"]), plan["tensor_count"]) == (set(state), len(WEIGHTS))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            '{"dtype": "bfloat16",\n "limit": [0.10, Infinity]}',
            '{"dtype": "float16",\n "limit": [0.10, Infinity]}',
        ),
        (
            '{"torch_dtype": "float32", "text_config": {"dtype": "float32"}}',
            '{"torch_dtype": "float16", "text_config": {"dtype": "float16"}}',
        ),
        ('{"quantization_config": {"dtype": "float32"}}', None),
        ("no JSON", None),
    ],
)
def test_a_cast_is_stated_in_the_config(server, run, before, after):
    files = {"config.json": before.encode(), "model.safetensors": st.dumps(WEIGHTS)}
    server.put(f"{run}/v", tar.dumps(files))
    assert packed(server, run)["config.json"] == before.encode()
    converted = tar.loads(server.get(f"{run}/v/files.tar?dtype=f16").content)
    for folder in (packed(server, run, "dtype=f16"), converted):
        assert folder["config.json"].decode() == (after or before)


def test_a_config_with_no_dtype_gains_one(server, run):
    server.put(f"{run}/v", tar.dumps(llms.folder(without(CONFIG, "dtype"), WEIGHTS)))
    assert json.loads(packed(server, run, "dtype=f32")["config.json"])["dtype"] == "float32"


@pytest.mark.parametrize("name", llms.CONFIGS)
def test_every_family_fits_its_own_config_and_not_with_a_weight_less(server, run, name):
    server.put(f"{run}/v", tar.dumps(llms.folder(llms.CONFIGS[name])))
    server.head(f"{run}/v/weights.tar?pack=hf")
    tensors = llms.weights(llms.CONFIGS[name])
    needed = [key for key in tensors if ".layers." not in key or ".layers.1." in key]
    if "quantization_config" in llms.CONFIGS[name]:
        needed = {key.rpartition(".")[0] for key in needed}
    for key in needed:
        problem = server.get(f"{run}/v/weights.tar?pack=hf&exclude={key}*", 422).json()
        assert problem["code"] == "missing_tensor" and key in problem["detail"]


BODY = without(WEIGHTS, "lm_head")
BASE = {name.removeprefix("model."): value for name, value in BODY.items()}
SCORE = patterned_model({"score.weight": (2, 8)})
CLASSIFIER = {"architectures": ["MistralForSequenceClassification"]}
FITTING = {
    "tied": ({"tie_word_embeddings": True}, BODY),
    "tied by the head": ({"tie_word_embeddings": True}, without(WEIGHTS, "embed_tokens")),
    "base model": ({"architectures": ["MistralModel"]}, BASE),
    "embedding model": ({}, BASE),
    "classifier": (CLASSIFIER, BODY | SCORE),
    "value head": ({}, WEIGHTS | patterned_model({"v_head.summary.weight": (1, 8)})),
    "rotary buffer": (
        {},
        WEIGHTS | patterned_model({LAYER + "self_attn.rotary_emb.inv_freq": (2,)}),
    ),
    "quantized": (
        {"quantization_config": {"quant_method": "bitsandbytes"}},
        WEIGHTS | patterned_model({LAYER + "mlp.up_proj.weight": (48, 1)}, "U8"),
    ),
    "unknown family": ({"model_type": "other"}, SCORE),
    "unknown class": ({"architectures": ["LlavaMistralForCausalLM"]}, SCORE),
}
MISFITS = {
    "other names": ({}, {f"net.{name}": v for name, v in WEIGHTS.items()}, "missing_tensor"),
    "no head": ({}, BODY, "missing_tensor"),
    "no scores": (CLASSIFIER, WEIGHTS, "missing_tensor"),
    "more layers": ({"num_hidden_layers": 3}, WEIGHTS, "missing_tensor"),
    "fewer layers": ({"num_hidden_layers": 1}, WEIGHTS, "unknown_tensor"),
    "a bias": (
        {},
        WEIGHTS | patterned_model({LAYER + "mlp.up_proj.bias": (12,)}),
        "unknown_tensor",
    ),
    "other sizes": ({"intermediate_size": 16}, WEIGHTS, "config_mismatch"),
    "default sizes": ({"hidden_size": None}, SCORE, "missing_tensor"),
}


def upload_for_building(server, run, changes, tensors):
    config = json.dumps(CONFIG | changes).encode()
    server.put(f"{run}/v", tar.dumps({"config.json": config, "net.ckpt": ckpt.dumps(tensors)}))
    return config


@pytest.mark.parametrize("case", FITTING)
def test_what_transformers_loads_is_not_refused(server, run, case):
    upload_for_building(server, run, *FITTING[case])
    assert_identical(st.loads(from_hub(server, run)["model.safetensors"]), FITTING[case][1])


@pytest.mark.parametrize("case", MISFITS)
def test_weights_that_do_not_fit_the_config_are_refused(server, run, case):
    changes, tensors, code = MISFITS[case]
    config = upload_for_building(server, run, changes, tensors)
    for path in (f"{run}/v/weights.tar?pack=hf", f"{run}/v/plan?pack=hf", f"/hub/api/models/{run}"):
        assert server.get(path, 422).json()["code"] == code
    refusal = server.head(f"/hub/{run}/resolve/main/model.safetensors", 422)
    assert "config.json" in refusal.headers["X-HF-Warning"]
    assert server.get(f"/hub/{run}/resolve/main/config.json").content == config


def test_an_adapter_does_not_pass_for_its_base(server, run):
    server.put(f"{run}/base", tar.dumps(llms.folder(CONFIG)))
    server.put(f"{run}/v", tar.dumps(adapter(1)))
    problem = server.get(f"{run}/v/weights.tar?pack=hf&config={run}/base", 422).json()
    assert problem["code"] == "config_mismatch" and "adapter" in problem["detail"]


def test_a_second_naming_is_not_held_against_the_config_beside_it(server, run):
    native = patterned_model({"tok_embeddings.weight": (21, 8)})
    files = llms.folder(CONFIG) | {
        "consolidated.safetensors": st.dumps(native),
        "params.json": b"{}",
    }
    server.put(f"{run}/v", tar.dumps(files))
    folder = packed(server, run, "model=consolidated")
    assert_identical(st.loads(folder["consolidated.safetensors"]), native)
    assert "params.json" in folder and "model.safetensors" not in folder


def test_the_hub_shards_a_model_whose_file_its_clients_would_not_take(launch):
    server = launch("--hub-file-bytes", "2K")
    small = {"diffusion_pytorch_model.safetensors": st.dumps(SCORE), "config.json": b"{}"}
    rest = {"model_index.json": b"{}"} | inside("vae", small)
    large = inside("text_encoder", llms.folder(CONFIG))
    server.put("r/v", tar.dumps(rest | large))
    folder = from_hub(server, "r")
    assert max(map(len, folder.values())) <= 2048 < len(large["text_encoder/model.safetensors"])
    assert without(folder, "text_encoder/model") == rest | without(large, "text_encoder/model")
    encoder = {path.removeprefix("text_encoder/"): data for path, data in folder.items()}
    assert "model.safetensors" not in encoder
    assert_identical(shards_of(encoder, "model.safetensors.index.json"), WEIGHTS)


def test_a_sharded_variant_keeps_its_suffix_and_leaves_the_default_weights_alone(launch):
    server = launch("--hub-file-bytes", "2K")
    default = {"model.safetensors": st.dumps(SCORE)}
    server.put("r/v", tar.dumps(default | {"model.fp16.safetensors": st.dumps(WEIGHTS)}))
    folder = from_hub(server, "r")
    assert without(folder, "fp16") == default and "model.fp16.safetensors" not in folder
    assert_identical(shards_of(folder, "model.safetensors.index.fp16.json"), WEIGHTS)
