"""dtype= rounds weights, and leaves optimizer state and quantization scales as they are."""

import io
import json
import re

import ml_dtypes
import numpy as np
import pytest

from support import st, tar
from support.tensors import assert_identical, patterned_model

WEIGHTS = patterned_model({"fc.weight": (4, 6), "norm.scale": (6,), "moments.lone": (4,)})
SPARED = patterned_model(
    {
        "adam_m.fc.weight": (4, 6),
        "moments.fc.weight": (4, 6),
        "fp32_param.fc.weight": (4, 6),
        "optimizer.state.fc.weight.exp_avg": (4, 6),
        "fc.weight_scale_inv": (2, 2),
        "fc.scale": (4,),
    }
)
CAST = {name: value.astype(np.float16) for name, value in WEIGHTS.items()} | SPARED


@pytest.fixture(scope="module")
def store(shared_server):
    """Some roles follow from a name in the other file."""
    files = {"a.safetensors": st.dumps(WEIGHTS), "b.safetensors": st.dumps(SPARED)}
    shared_server.put("net/v1", tar.dumps(files))
    shared_server.put_layout(
        "rows", {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": ["tp"]}]}
    )
    return shared_server


@pytest.mark.parametrize("form", ["safetensors", "ckpt"])
def test_a_whole_model_and_a_rank(store, form):
    assert_identical(store.weights("net/v1", "dtype=f16", form), CAST)
    halves = {name: np.split(value, 2)[1] for name, value in CAST.items()}
    assert_identical(store.weights("net/v1", "dtype=f16&layout=rows&rank=1", form), halves)
    assert_identical(store.weights("net/v1", "dtype=f16&layout=source&rank=0", form), CAST)


@pytest.mark.parametrize("path", ["files.tar?", "weights.tar?pack=unified&"])
def test_a_folder(store, path):
    found = {}
    for name, data in tar.loads(store.get(f"net/v1/{path}dtype=f16").content).items():
        found |= st.loads(data) if name.endswith(".safetensors") else {}
    assert_identical(found, CAST)


def test_a_tensor_keeps_its_role_when_its_weight_is_filtered_out(store):
    for name, value in CAST.items():
        reply = store.get(f"net/v1/tensors/{name}?dtype=f16&include={name}&slice=1:")
        assert reply.content == value[1:].tobytes(), name


def test_the_plan_lists_only_what_is_cast(store):
    assert store.get("net/v1/plan?dtype=f16").json()["cast"] == sorted(WEIGHTS)


def test_a_new_name_keeps_the_role_unless_it_is_the_weight_s(store):
    names = {
        "fp32_param.*": "*",
        "adam_m.*": "m.*",
        "fc.scale": "s",
        "norm.scale": "n.weight_scale",
    }
    store.put("/v1/name-maps/masters", json=names)
    query = "&".join(f"include={name}" for name in names) + "&name_map=masters&dtype=f16"
    expected = {
        "fc.weight": SPARED["fp32_param.fc.weight"].astype(np.float16),
        "m.fc.weight": SPARED["adam_m.fc.weight"],
        "s": SPARED["fc.scale"],
        "n.weight_scale": WEIGHTS["norm.scale"],
    }
    assert_identical(store.weights("net/v1", query), expected)


def test_state_follows_its_weight_in_renamed_files_and_their_index(store):
    files = {"a.safetensors": WEIGHTS, "b.safetensors": SPARED}
    places = {name: path for path, tensors in files.items() for name in tensors}
    index = "model.safetensors.index.json"
    folder = {path: st.dumps(tensors) for path, tensors in files.items()}
    store.put(
        "indexed/v1", tar.dumps(folder | {index: json.dumps({"weight_map": places}).encode()})
    )
    store.put("/v1/name-maps/head", json={"fc.weight": "head.weight", "lone": "other"})
    new = {name: re.sub(r"fc\.weight\b", "head.weight", name) for name in places}

    found = tar.loads(store.get("indexed/v1/files.tar?name_map=head").content)
    for path, tensors in files.items():
        assert_identical(st.loads(found[path]), {new[name]: tensors[name] for name in tensors})
    assert json.loads(found[index])["weight_map"] == {new[name]: places[name] for name in places}


@pytest.mark.parametrize("name", ["fc.weight", "adam_m.fc.weight", "fc.weight_scale"])
def test_numpy_gets_any_bf16_tensor_widened(store, name):
    value = np.arange(24, dtype=np.float32).reshape(4, 6)
    store.put(f"narrow/{name}", st.dumps({name: value.astype(ml_dtypes.bfloat16)}))
    reply = store.get(f"narrow/{name}/tensors/{name}?format=npy&dtype=f32&slice=1:")
    assert_identical({name: np.load(io.BytesIO(reply.content))}, {name: value[1:]})
