"""Hugging Face folders that hold more than one model, or what an earlier save left behind."""

import json

import pytest

from support import llms, st, tar
from support.folders import from_hub, inside
from support.tensors import assert_identical

CONFIG = llms.CONFIGS["mistral"] | {"num_hidden_layers": 1}
WEIGHTS = llms.weights(CONFIG)
OLD = {name: -value for name, value in WEIGHTS.items()}
LONE, INDEX = "model.safetensors", "model.safetensors.index.json"
FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
HOMES = {name: FIRST if "layers" in name else SECOND for name in WEIGHTS}
NORM = "model.layers.0.input_layernorm.weight"


def shard(path, tensors):
    return {name: value for name, value in tensors.items() if HOMES[name] == path}


def sharded(tensors):
    files = {path: st.dumps(shard(path, tensors)) for path in (FIRST, SECOND)}
    documents = {"config.json": CONFIG, INDEX: {"weight_map": HOMES}}
    return files | {path: json.dumps(value).encode() for path, value in documents.items()}


def as_transformers_loads(files):
    """It prefers the lone file to the index, and takes all of each shard, in order of name."""
    paths = [LONE] if LONE in files else sorted({*json.loads(files[INDEX])["weight_map"].values()})
    return {name: value for path in paths for name, value in st.loads(files[path]).items()}


STALE_SHARD = st.dumps(shard(SECOND, WEIGHTS) | {NORM: OLD[NORM]})
ONLY_INDEX = {path: sharded(OLD)[path] for path in ("config.json", INDEX)}
MISLEADING = {
    "stale-shard": (sharded(WEIGHTS) | {SECOND: STALE_SHARD}, ""),
    "stale-file": (sharded(WEIGHTS) | {LONE: st.dumps(OLD)}, ""),
    "stale-index": (ONLY_INDEX | {"merged.safetensors": st.dumps(WEIGHTS)}, ""),
    "below-file": (llms.folder(CONFIG, OLD) | inside("best", sharded(WEIGHTS)), "?files=best/*"),
    "below-index": (sharded(OLD) | inside("best", sharded(WEIGHTS)), "?files=best/*"),
    "beside-index": (sharded(OLD) | {"ema.safetensors": st.dumps(WEIGHTS)}, "?files=ema.*"),
}
SOUND = {
    "shards": sharded(WEIGHTS) | {"consolidated.safetensors": st.dumps(OLD)},
    "old-index": ONLY_INDEX | llms.folder(CONFIG),
    "subfolders": sharded(WEIGHTS) | inside("checkpoint-5", sharded(OLD)),
}


@pytest.mark.parametrize("run", MISLEADING)
def test_the_hub_never_leads_a_loader_to_other_weights(shared_server, run):
    files, query = MISLEADING[run]
    shared_server.put(f"{run}/v{query}", tar.dumps(files), 201)
    assert_identical(as_transformers_loads(from_hub(shared_server, run)), WEIGHTS)


@pytest.mark.parametrize("run", SOUND)
def test_leftovers_that_no_loader_opens_leave_the_folder_as_it_is(shared_server, run):
    query = "?files=model-*" * (run == "subfolders")
    shared_server.put(f"{run}/v{query}", tar.dumps(SOUND[run]), 201)
    assert from_hub(shared_server, run) == SOUND[run]
    assert_identical(as_transformers_loads(SOUND[run]), WEIGHTS)


@pytest.mark.parametrize("other", ["", "large/"])
def test_the_config_is_the_one_beside_the_chosen_weights(server, other):
    """The other config fits the same shapes, so nothing else would show the mistake."""
    wider = {"head_dim": 64, "num_attention_heads": 4, "num_key_value_heads": 1}
    decoy = llms.folder(CONFIG | wider, OLD)
    chosen = llms.folder(CONFIG) | {"tokenizer.json": b"{}"}
    files = {other + path: content for path, content in decoy.items()} | inside("small", chosen)
    server.put("both/v?files=small/*", tar.dumps(files), 201)
    server.put("alone/v", tar.dumps(chosen), 201)
    query = "engine=vllm&tp=2&rank=1"
    assert_identical(server.weights("both/v", query), server.weights("alone/v", query))
    for view in ("both/v/weights.tar?pack=hf", "alone/v/weights.tar?pack=hf&config=both/v"):
        packed = tar.loads(server.get(view).content)
        assert (json.loads(packed["config.json"]), packed["tokenizer.json"]) == (CONFIG, b"{}")
