"""The built-in name maps, compared with what MindFormers and Megatron themselves accepted."""

import gzip
import json
import random
import zlib

import numpy as np
import pytest

from support import llms, mapped_models, st, tar, torch_files
from support.mapped_models import CONFIGS, FIXTURES, query, upload
from support.tensors import assert_identical, patterned

VERDICTS = mapped_models.verdicts()
WEIGHTS = {family: mapped_models.weights(shapes) for family, shapes in VERDICTS["shapes"].items()}
TO_HF = "name_map=builtin:mindformers-to-hf"
HALVES = "use_interleaved_weight_layout_mlp"
FC1 = "decoder.layers.0.mlp.linear_fc1.weight"
BY_ROWS = {
    "mesh": [["tp", 2]],
    "rules": [{"match": "*.weight*", "split": ["tp"], "uneven": "ceil"}],
}


@pytest.fixture(scope="module")
def store(shared_server):
    """Each model as hf/FAMILY, and in MindFormers' default form as mindformers/FAMILY."""
    for family, config in CONFIGS.items():
        upload(shared_server, f"hf/{family}", config, WEIGHTS[family])
        mapped = shared_server.weights(f"hf/{family}", query("hf-to-mindformers"))
        upload(shared_server, f"mindformers/{family}", config, mapped)
    shared_server.put_layout("rows", BY_ROWS)
    return shared_server


def refusal(server, version, parameters, status=422):
    return server.get(f"{version}/weights.safetensors?{parameters}", status).json()["detail"]


@pytest.mark.parametrize("case", VERDICTS["cases"], ids=lambda case: case["digest"][:8])
def test_both_ways_agree_with_what_the_framework_accepted(store, version, case):
    framework, family, switches = case["framework"], case["family"], case["switches"]
    mapped = store.weights(f"hf/{family}", query(f"hf-to-{framework}", switches))
    assert llms.digest(mapped) == case["digest"]
    store.put(version, st.dumps(mapped))
    back = store.weights(version, f"{query(f'{framework}-to-hf', switches)}&config=hf/{family}")
    assert_identical(back, WEIGHTS[family])


@pytest.mark.parametrize("family", CONFIGS)
def test_megatrons_distributed_save_is_unstacked_and_loses_its_padding(store, version, family):
    store.put(version, (FIXTURES / f"{family}-dist.safetensors").read_bytes())
    back = store.weights(version, f"{query('megatron-to-hf')}&config=hf/{family}")
    assert_identical(back, WEIGHTS[family])


@pytest.mark.parametrize(
    "family, names",
    [
        (
            "qwen3",
            ["self_attention.linear_qkv.layer_norm_weight", "mlp.linear_fc1.layer_norm_weight"],
        ),
        ("qwen3_moe", ["pre_mlp_layernorm.weight", "mlp.experts.linear_fc2.weight2"]),
        (
            "deepseek_v3",
            ["input_layernorm.weight", "self_attention.linear_q_up_proj.layer_norm_weight"],
        ),
    ],
)
def test_transformer_engines_names_are_written_on_request_and_read_unasked(
    store, version, family, names
):
    switches = {"transformer_impl": "transformer_engine", "moe_grouped_gemm": True}
    mapped = store.weights(f"hf/{family}", query("hf-to-megatron", switches))
    assert {f"decoder.layers.1.{name}" for name in names} <= set(mapped)
    mapped["decoder.layers.0.mlp.linear_fc1._extra_state"] = patterned("extra", [5], "U8")
    upload(store, version, CONFIGS[family], {f"model.{name}": v for name, v in mapped.items()})
    assert_identical(store.weights(version, query("megatron-to-hf")), WEIGHTS[family])


@pytest.mark.parametrize("family", ["qwen3", "deepseek_v3"])
def test_a_sharded_jobs_optimizer_state_follows_its_weights(store, version, family):
    weights = store.weights(f"mindformers/{family}")
    job = weights | {f"adam_m.{name}": -value for name, value in weights.items()}
    counters = {
        "global_step": np.array([7], "i4"),
        "decoder.layers.1.mlp.router.fi_accu": np.ones(4, "f4"),
    }
    store.put(f"{version}-whole", st.dumps(job | counters))
    store.put_ranks(
        version, [store.weights(f"{version}-whole", f"layout=rows&rank={r}") for r in (0, 1)]
    )
    store.post(f"{version}/commit?layout=rows")
    mapping = f"{TO_HF}&config=hf/{family}"
    state = {f"adam_m.{name}": -value for name, value in WEIGHTS[family].items()}
    wanted = WEIGHTS[family] | state | {"global_step": counters["global_step"]}
    assert_identical(store.weights(version, mapping), wanted)
    packed = tar.loads(store.get(f"{version}/weights.tar?pack=hf&{mapping}").content)
    assert_identical(st.loads(packed["model.safetensors"]), WEIGHTS[family])
    dropped = store.get(f"{version}/plan?pack=hf&{mapping}").json()["dropped"]
    assert sorted(dropped) == sorted(set(job | counters) - set(weights))
    # The rule matches no name of the state, which is cut as its weight is, even without that.
    store.put_layout(
        "gate",
        {"mesh": [["tp", 2]], "rules": [{"match": "model.*gate_proj.weight", "split": ["tp"]}]},
    )
    share = store.weights(version, f"{mapping}&layout=gate&rank=1&include=adam_m.*")
    name = "adam_m.model.layers.0.mlp.gate_proj.weight"
    assert_identical({name: share[name]}, {name: state[name][5:]})


@pytest.mark.parametrize("family", ["qwen3", "qwen3_moe"])
@pytest.mark.parametrize(
    "view",
    [
        "dtype=f32",
        "layout=rows&rank=1&dtype=f16",
        "engine=vllm&tp=2&rank=1",
        "engine=transformers&tp=2&rank=0",
    ],
)
def test_a_mapped_model_is_cut_and_cast_as_the_original_is(store, family, view):
    wanted = store.weights(f"hf/{family}", view)
    assert_identical(store.weights(f"mindformers/{family}", f"{TO_HF}&{view}"), wanted)


@pytest.mark.parametrize("source, target", [("hf", "mindformers"), ("mindformers", "hf")])
def test_lists_slices_and_ranges_are_those_of_the_mapped_model(store, source, target):
    version, mapping = f"{source}/deepseek_v3", query(f"{source}-to-{target}")
    wanted = store.weights(f"{target}/deepseek_v3")
    listed = store.get(f"{version}/tensors?{mapping}").json()["tensors"]
    assert {t["name"]: tuple(t["shape"]) for t in listed} == {n: v.shape for n, v in wanted.items()}
    chance, items, values = random.Random(1), [], b""
    for name in sorted(wanted) * 10:
        bounds = [sorted(chance.choices(range(size + 1), k=2)) for size in wanted[name].shape]
        items.append({"tensor": name, "slice": ",".join(f"{a}:{b}" for a, b in bounds)})
        values += wanted[name][tuple(slice(*bound) for bound in bounds)].tobytes()
    assert store.post(f"{version}/slices?{mapping}", json={"slices": items}).content == values
    path = f"{version}/weights.safetensors?{mapping}"
    whole = store.get(path).content
    for _ in range(30):
        first, last = sorted(chance.choices(range(len(whole)), k=2))
        reply = store.get(path, 206, headers={"Range": f"bytes={first}-{last}"})
        assert reply.content == whole[first : last + 1]


def test_a_tied_head_that_megatron_saved_again_is_recognised_under_its_padding(store, version):
    saved = st.loads((FIXTURES / "qwen2-dist.safetensors").read_bytes())
    saved["output_layer.weight"] = saved["embedding.word_embeddings.weight"].copy()
    saved["output_layer.weight"][-1] = 0
    upload(store, version, CONFIGS["qwen2"], saved)
    view = "engine=vllm&tp=2&rank=0"
    mapped = store.weights(version, f"{query('megatron-to-hf')}&{view}")
    assert_identical(mapped, store.weights("hf/qwen2", view))


def yaml_with(line):
    return f"seed: 0\nmodel:\n  model_config:\n    seq_length: 64\n    {line}\n".encode()


@pytest.mark.parametrize(
    "text",
    [
        yaml_with(f"{HALVES}: False"),
        yaml_with(f"{HALVES}: *off").replace(b"seed: 0", b"seed: &off no"),
        yaml_with("<<: [*base]").replace(b"seed: 0", f"base: &base {{{HALVES}: false}}".encode()),
        b"\xef\xbb\xbf" + yaml_with(f"{HALVES}: no # halves").replace(b"\n", b"\r\n"),
        b"base_config: ../base/a.yaml\n" + yaml_with(f"{HALVES}: False"),
        b"base_config: [../base/a.yaml, ./b.yaml]\nrun_mode: finetune\n",
    ],
    ids=["plain", "alias", "merge", "windows", "overrides", "inherits"],
)
def test_the_jobs_yaml_decides_the_order(store, version, text):
    halves = store.weights("hf/qwen3", query("hf-to-mindformers", {HALVES: False}))
    others = {
        "job/train.yaml": text,
        "data.yaml": b"files: [a, b]",
        "broken.yml": b"model_config: [",
    }
    if b"a.yaml" in text:
        others["base/a.yaml"] = b"run_mode: train\n" + yaml_with(f"{HALVES}: true")
    if b"b.yaml" in text:
        others["job/b.yaml"] = b"run_mode: predict\n" + yaml_with(f"{HALVES}: false")
    upload(store, version, CONFIGS["qwen3"], halves, others)
    assert_identical(store.weights(version, TO_HF), WEIGHTS["qwen3"])
    plan = store.get(f"{version}/plan?{TO_HF}").json()
    assert plan["switches"][HALVES] == {"value": False, "from": "job/train.yaml"}
    assert plan["switches"]["rotary_interleaved"] == {"value": False, "from": "default"}
    assert plan["orders"] == {
        "decoder.layers.{layer}.mlp.linear_fc1.weight": "halves",
        "decoder.layers.{layer}.self_attention.linear_qkv.weight": "grouped",
    }
    stated = f"{TO_HF}&switches={HALVES}:true"
    plan = store.get(f"{version}/plan?{stated}").json()
    assert plan["switches"][HALVES] == {"value": True, "from": "switches="}
    assert plan["orders"]["decoder.layers.{layer}.mlp.linear_fc1.weight"] == "alternating"
    gate = store.weights(version, stated)["model.layers.0.mlp.gate_proj.weight"]
    assert gate.tobytes() == halves[FC1][::2].tobytes()
    tags = {
        store.head(f"{version}/weights.safetensors?{q}").headers["ETag"] for q in (TO_HF, stated)
    }
    assert len(tags) == 2


@pytest.mark.parametrize(
    "files, status, words",
    [
        ({"a.yaml": yaml_with(f"{HALVES}: false"), "b.yaml": yaml_with("")}, 409, "b.yaml"),
        ({"a.yaml": yaml_with(f"{HALVES}: 'False'")}, 422, "true or false"),
        ({"a.yaml": yaml_with(f"{HALVES}: [")}, 422, "cannot be read"),
        ({"a.yaml": yaml_with(f"{HALVES}: " + "[" * 200_000)}, 422, "levels"),
        ({"a.yaml": f"model: {{model_config: &a {{<<: *a}}}} # {HALVES}".encode()}, 422, "merges"),
        ({"a.yaml": b"base_config: ../b.yaml\n" + yaml_with("")}, 422, "../b.yaml"),
        ({"a.yaml": b"base_config: b.yaml"}, 422, f"switches={HALVES}:true,"),
        ({"a.yaml": b"base_config: [b.yaml]", "b.yaml": b"base_config: a.yaml"}, 422, "too many"),
    ],
    ids=["differ", "quoted", "malformed", "deep", "circular", "no base", "only a base", "loop"],
)
def test_settings_that_leave_the_order_open_need_the_switch_stated(
    store, version, files, status, words
):
    upload(store, version, CONFIGS["qwen3"], store.weights("mindformers/qwen3"), files)
    assert words in refusal(store, version, TO_HF, status)
    defaults = store.get("/v1/name-maps/builtin:mindformers-to-hf").json()["switches"]
    assert_identical(store.weights(version, query("mindformers-to-hf", defaults)), WEIGHTS["qwen3"])


@pytest.mark.parametrize(
    "parameters, status, words",
    [
        (f"{TO_HF}&switches=rotary_interleaved:true", 422, "rotary_interleaved"),
        (f"{TO_HF}&switches={HALVES}:flase", 400, "true or false"),
        (f"{TO_HF}&switches=halves:true", 400, HALVES),
        (f"{TO_HF}&switches={HALVES}", 400, "NAME:VALUE"),
        (f"switches={HALVES}:true", 400, "name_map="),
        ("name_map=builtin:to-hf", 404, "builtin:megatron-to-hf"),
        ("name_map=builtin:megatron-to-hf&switches=apply_layernorm_1p:true", 422, "less one"),
        ("name_map=builtin:hf-to-megatron", 422, "no rule"),
        (f"{TO_HF}&layout=source&rank=0", 422, "layout=source"),
    ],
)
def test_a_request_that_the_map_cannot_honour_is_refused(store, parameters, status, words):
    assert words in refusal(store, "mindformers/qwen3", parameters, status)


@pytest.mark.parametrize(
    "family, change, words",
    [
        ("qwen3", {"num_attention_heads": 6, "num_key_value_heads": 1}, "linear_proj"),
        ("qwen3", {"num_hidden_layers": 3}, "number 2"),
        ("qwen3", {"num_hidden_layers": 1}, "decoder.layers.1."),
        ("qwen3", {"vocab_size": 20}, "[20, 16]"),
        ("qwen3", {"intermediate_size": None}, '"intermediate_size"'),
        ("qwen3", {"attention_bias": True}, "q_proj.bias"),
        ("llama", {"mlp_bias": True}, "mlp_bias"),
        ("qwen3", {"model_type": "gemma"}, "model_type"),
        ("qwen3_moe", {"mlp_only_layers": [1]}, "decoder.layers.1.mlp.experts"),
        ("deepseek_v3", {"first_k_dense_replace": 0}, "decoder.layers.0.mlp"),
        ("deepseek_v3", {"rope_interleave": False}, "rope_interleave"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_by_name(store, version, family, change, words):
    store.put(version, tar.dumps({"config.json": json.dumps(CONFIGS[family] | change).encode()}))
    store.get(f"mindformers/{family}/weights.safetensors?{TO_HF}")
    assert words in refusal(store, f"mindformers/{family}", f"{TO_HF}&config={version}")


@pytest.mark.parametrize(
    "name, words",
    [
        (FC1 + "_scale_inv", "quantization"),
        ("decoder.layers.0.mlp.expert_mapping", "no rule"),
        ("exp_avg_sq_row_" + FC1, "optimizer state"),
    ],
)
def test_what_cannot_move_is_refused_unless_it_is_left_out(store, version, name, words):
    tensors = store.weights("mindformers/qwen3") | {name: patterned(name, [20])}
    upload(store, version, CONFIGS["qwen3"], tensors)
    detail = refusal(store, version, TO_HF)
    assert name in detail and words in detail
    assert_identical(store.weights(version, f"{TO_HF}&exclude={name}"), WEIGHTS["qwen3"])


def test_a_map_needs_a_config(store, version):
    store.put(version, st.dumps(WEIGHTS["llama"]))
    assert "config=" in refusal(store, version, query("hf-to-megatron"))


def test_a_built_in_map_is_a_document_that_anyone_could_store(store):
    store.put("/v1/name-maps/copy", store.get("/v1/name-maps/builtin:hf-to-mindformers").content)
    copied = store.weights("hf/qwen3_moe", "name_map=copy")
    assert_identical(copied, store.weights("mindformers/qwen3_moe"))


def test_megatrons_args_in_common_pt_are_read(store, version):
    mapped = store.weights("hf/qwen3", query("hf-to-megatron"))
    common = {"common.pt": (FIXTURES / "common.pt").read_bytes()}
    upload(store, version, CONFIGS["qwen3"], mapped, common)
    assert "rotary_interleaved" in refusal(store, version, query("megatron-to-hf"))
    stated = store.weights(version, query("megatron-to-hf", {"rotary_interleaved": False}))
    assert_identical(stated, WEIGHTS["qwen3"])


def test_a_torch_dist_folder_is_mapped_by_its_own_args(store, version):
    """Its vocabulary is padded to 24, which only its args make a padding."""
    store.put(version, gzip.decompress((FIXTURES / "torch_dist.tar.gz").read_bytes()))
    mapping = f"{query('megatron-to-hf')}&config=hf/qwen3_moe"
    assert_identical(store.weights(version, f"{mapping}&dtype=bf16"), WEIGHTS["qwen3_moe"])
    switches = store.get(f"{version}/plan?{mapping}").json()["switches"]
    assert switches["make_vocab_size_divisible_by"] == {"value": 24, "from": ".metadata"}
    assert "128" in refusal(store, version, f"{mapping}&switches=make_vocab_size_divisible_by:128")


def test_megatrons_optimizer_state_is_unstacked_with_its_weights(store, version):
    saved = st.loads((FIXTURES / "qwen3_moe-dist.safetensors").read_bytes())
    prefixes = ["optimizer.state.param.", "chained_1.optimizer.state.exp_avg."]
    flat = {"optimizer.distributed.dp_group_idx_0.gbuf_idx_0.param": patterned("flat", [9])}

    def with_state(weights):
        return weights | flat | {p + name: -v for p in prefixes for name, v in weights.items()}

    upload(store, version, CONFIGS["qwen3_moe"], with_state(saved))
    mapping = query("megatron-to-hf")
    assert_identical(store.weights(version, mapping), with_state(WEIGHTS["qwen3_moe"]))
    packed = tar.loads(store.get(f"{version}/weights.tar?pack=hf&{mapping}").content)
    assert_identical(st.loads(packed["model.safetensors"]), WEIGHTS["qwen3_moe"])


def test_a_patch_holds_the_changes_of_the_mapped_model(store, version):
    changed = dict(store.weights("mindformers/qwen3"))
    changed[FC1] = changed[FC1].copy()
    changed[FC1][3, 2] = 9
    upload(store, version, CONFIGS["qwen3"], changed)
    path = f"{version}/patch.safetensors?against=mindformers/qwen3&{TO_HF}"
    patch = st.loads(store.get(path).content)
    name = "model.layers.0.mlp.up_proj.weight"
    assert {key: value.tolist() for key, value in patch.items()} == {
        f"gaps/{name}": [16 + 2],
        f"values/{name}": [9],
    }


@pytest.mark.parametrize(
    "text",
    [b"run_mode: 'predict'\n" + yaml_with(""), b"run_mode: predict", yaml_with("use_past: True")],
)
def test_what_an_inference_model_saved_is_refused_unless_no_rows_are_fused(store, version, text):
    for family in ("qwen3", "llama"):
        tensors = store.weights(f"mindformers/{family}")
        upload(store, f"{version}-{family}", CONFIGS[family], tensors, {"job.yaml": text})
    assert_identical(store.weights(f"{version}-llama", TO_HF), WEIGHTS["llama"])
    detail = refusal(store, f"{version}-qwen3", TO_HF)
    assert FC1 in detail and "switches=inference_model:false" in detail
    stated = store.weights(f"{version}-qwen3", f"{TO_HF}&switches=inference_model:false")
    assert_identical(stated, WEIGHTS["qwen3"])


def test_names_and_shapes_that_only_an_inference_model_has_are_refused(store, version):
    upload(store, version, CONFIGS["qwen2"], store.weights("hf/qwen2", query("hf-to-megatron")))
    assert "inference model" in refusal(store, version, TO_HF)
    stated = query("mindformers-to-hf", {"inference_model": False, HALVES: False})
    assert_identical(store.weights(version, stated), WEIGHTS["qwen2"])
    tensors, name = store.weights("mindformers/qwen3_moe"), "decoder.layers.0.mlp.experts.weight1"
    tensors[name] = tensors[name].reshape(3, 16, -1)
    upload(store, f"{version}-moe", CONFIGS["qwen3_moe"], tensors)
    assert name in refusal(store, f"{version}-moe", TO_HF)


def test_the_legacy_converters_bias_has_a_switch(store, version):
    tensors = store.weights("hf/qwen2", query("hf-to-mindformers", {"qkv_concat": True}))
    for layer in range(2):
        parts = [WEIGHTS["qwen2"][f"model.layers.{layer}.self_attn.{x}_proj.bias"] for x in "qkv"]
        tensors[f"model.layers.{layer}.attention.w_qkv.bias"] = np.concatenate(parts)
    upload(store, version, CONFIGS["qwen2"], tensors)
    stated = query("mindformers-to-hf", {"contiguous_qkv_bias": True})
    assert_identical(store.weights(version, stated), WEIGHTS["qwen2"])


def test_megatrons_rank_files_must_be_joined_by_parts(store, version):
    for name, parts in [("plain", {}), ("halves", {"parts": [10, 10]})]:
        rules = [{"match": "*.linear_fc1.weight", "split": ["tp"]} | parts, {"match": "*"}]
        store.put_layout(name, {"mesh": [["tp", 2]], "rules": rules})
    for rank in range(2):
        share = store.weights("hf/qwen3", f"{query('hf-to-megatron')}&layout=halves&rank={rank}")
        path = f"{version}/files/mp_rank_0{rank}/model_optim_rng.pt?rank={rank}"
        store.put(path, torch_files.dumps({"model": share}))
    store.post(f"{version}/commit?layout=plain")
    mapping = f"{query('megatron-to-hf')}&config=hf/qwen3"
    detail = refusal(store, version, mapping)
    assert FC1 in detail and '"parts": [10, 10]' in detail
    assert_identical(store.weights(version, f"{mapping}&from=halves"), WEIGHTS["qwen3"])


@pytest.mark.parametrize("framework", ["mindformers", "megatron"])
@pytest.mark.parametrize("family", ["qwen2", "deepseek_v3"])
def test_no_tensor_that_the_config_asks_for_can_go_missing(store, version, family, framework):
    there = store.weights(f"hf/{family}", query(f"hf-to-{framework}"))
    for name_map, tensors in [
        (f"hf-to-{framework}", WEIGHTS[family]),
        (f"{framework}-to-hf", there),
    ]:
        for lost in (name for name in tensors if "layers.0" not in name):
            rest = {name: value for name, value in tensors.items() if name != lost}
            own = upload(
                store, f"{version}-{name_map[0]}-{zlib.crc32(lost.encode())}", CONFIGS[family], rest
            )
            assert "has nothing for it" in refusal(store, own, query(name_map)), lost


def test_a_missing_tensor_is_named_and_can_be_done_without(store, version):
    tensors = store.weights("mindformers/qwen3")
    del tensors["output_layer.weight"]
    upload(store, version, CONFIGS["qwen3"], tensors)
    assert "exclude=lm_head.weight" in refusal(store, version, f"{TO_HF}&include=*")
    headless = store.weights(version, f"{TO_HF}&exclude=lm_head.weight")
    assert set(WEIGHTS["qwen3"]) - set(headless) == {"lm_head.weight"}


def test_two_readings_of_the_same_shapes_share_no_etag(store, version):
    """The number of KV heads changes no shape here, but it does change which rows are k and v."""
    tensors, tags, bodies = store.weights("mindformers/llama"), set(), set()
    for heads in (2, 4, 8):
        config = CONFIGS["llama"] | {
            "num_attention_heads": heads,
            "num_key_value_heads": heads // 2,
        }
        upload(store, f"{version}-{heads}", config, tensors)
        mapping = f"{query('hf-to-megatron')}&config={version}-{heads}"
        reply = store.get(f"hf/llama/weights.safetensors?{mapping}")
        tags.add(reply.headers["ETag"])
        bodies.add(reply.content)
    assert len(tags) == len(bodies) == 3
