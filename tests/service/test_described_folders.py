"""Folders whose own metadata says where each tensor is: indexes, PyTorch's and MindFormers'."""

import json

import numpy as np
import pytest

from support import st
from support.folders import inside, publish, refuse
from support.server import warning_codes
from support.tensors import assert_identical, patterned, patterned_model

WEIGHTS = patterned_model({"a": (4, 6), "b": (10, 2), "c": (5,)})
STALE = patterned_model({"a": (4, 6), "b": (10, 2), "c": (5,)}, step="stale")
SHARDS = {name: f"model-0000{i + 1}-of-00003.safetensors" for i, name in enumerate(WEIGHTS)}
INDEX = "model.safetensors.index.json"


@pytest.fixture
def server(shared_server):
    return shared_server


def without(mapping, *keys):
    return {key: value for key, value in mapping.items() if key not in keys}


def hugging_face(weights=WEIGHTS):
    files = {file: st.dumps({name: weights[name]}) for name, file in SHARDS.items()}
    return files | {INDEX: json.dumps({"weight_map": SHARDS}).encode()}


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("lost", "abc")
def test_a_missing_shard_is_named(server, version, indexed, lost):
    files = without(hugging_face(), SHARDS[lost], None if indexed else INDEX)
    problem = refuse(server, version, inside("m", files))
    assert problem["code"] == "missing_files" and SHARDS[lost] in problem["detail"]
    server.put(f"{version}/files/m/{SHARDS[lost]}", hugging_face()[SHARDS[lost]])
    assert server.post(f"{version}/commit", 201).json()["warnings"] == []
    assert_identical(server.weights(version), WEIGHTS)


def test_an_index_with_none_of_its_shards_is_no_version(server, version):
    index = {INDEX: hugging_face()[INDEX]}
    assert refuse(server, version, index)["code"] == "missing_files"
    merged = index | {"model.safetensors": st.dumps(WEIGHTS)}
    assert publish(server, version, merged) == {"stale_index"}
    assert_identical(server.weights(version), WEIGHTS)


@pytest.mark.parametrize("holder", "ac")
def test_the_index_decides_between_two_copies_even_after_a_restart(launch, holder):
    server = launch()
    stale = st.dumps({"b": STALE["b"][:3], holder: WEIGHTS[holder]})
    files = hugging_face() | {SHARDS[holder]: stale}
    assert publish(server, "r/v", files) == {"stale_shard"}
    server.restart()
    assert_identical(server.weights("r/v"), WEIGHTS)
    assert_identical(server.weights("r/v", "from=replicated"), WEIGHTS)


@pytest.mark.parametrize("copy", [WEIGHTS, STALE], ids=["equal", "other"])
def test_one_name_in_two_shards_with_no_index_is_refused(server, version, copy):
    files = without(hugging_face(), INDEX)
    files[SHARDS["c"]] = st.dumps({"c": WEIGHTS["c"], "a": copy["a"]})
    problem = refuse(server, version, files)
    assert problem["code"] == "duplicate_tensor"
    assert all(word in problem["detail"] for word in ("'a'", SHARDS["a"], SHARDS["c"]))


def test_a_stale_copy_never_stands_in_for_a_lost_tensor(server, version):
    files = hugging_face() | {SHARDS["b"]: st.dumps({})}
    files[SHARDS["c"]] = st.dumps({"c": WEIGHTS["c"], "b": STALE["b"]})
    assert refuse(server, version, files)["code"] == "missing_tensors"
    manifest = server.post(f"{version}/commit?allow_missing=tensors", 201).json()
    assert warning_codes(manifest) == {"tensors_missing", "stale_shard"}
    assert_identical(server.weights(version), without(WEIGHTS, "b"))


def test_files_that_the_index_does_not_name_are_no_part_of_its_model(server, version):
    files = hugging_face() | {
        "consolidated.safetensors": st.dumps(STALE),
        "ema.safetensors": st.dumps(STALE),
        "original/model.safetensors": st.dumps({"other": STALE["a"]}),
        "pytorch_model.bin.index.json": b'{"weight_map": {"a": "absent.bin"}}',
        "search.index.json": b"[1, 2]",
        f"._{INDEX}": b"\0\5\26\7",
    }
    assert publish(server, version, files) == {"file_not_used"}
    assert_identical(server.weights(version), WEIGHTS)
    assert publish(server, f"{version}2", files, "files=consolidated*") == set()
    assert_identical(server.weights(f"{version}2"), STALE)


def test_two_indexed_models_are_chosen_between_with_files(server, version):
    files = inside("new", hugging_face()) | inside("old", hugging_face(STALE))
    publish(server, version, files, "files=./old/*")
    assert_identical(server.weights(version), STALE)


def test_a_damaged_index_is_named(server, version):
    assert INDEX in refuse(server, version, hugging_face() | {INDEX: b'{"weight_map":'})["detail"]


@pytest.mark.parametrize("nested", [True, False])
def test_a_unified_folder_includes_its_hyper_parameters(server, version, nested):
    places = {"a": "part0.safetensors", "b": "part1.safetensors", "c": "part0.safetensors"}
    hyper = {"step_num": np.array(40)}
    files = {
        "part0.safetensors": st.dumps(without(WEIGHTS, "b")),
        "part1.safetensors": st.dumps({"b": WEIGHTS["b"]}),
        "hyper_param.safetensors": st.dumps(hyper),
        "param_name_map.json": json.dumps({"weight_map": places} if nested else places).encode(),
    }
    assert publish(server, version, files) == set()
    assert server.get(version).json()["values"] == {"step_num": 40}
    assert_identical(server.weights(version), WEIGHTS | hyper)

    files["hyper_param.safetensors"] = st.dumps({"accu_grads.a": STALE["a"][:2]})
    assert publish(server, f"{version}2", files) == {"unmerged_tensors"}


def pytorch_file(pieces):
    """`pieces` maps names to (array, offsets)."""
    info = {name: {"saved_offsets": offsets} for name, (_, offsets) in pieces.items()}
    tensors = {name: array for name, (array, _) in pieces.items()}
    return st.dumps(tensors, {"format": "pt", "DCP_SHARDING_INFO": json.dumps(info)})


def pytorch_path(rank, number=1, total=1):
    return f"shard-{rank + 1:05}-model-{number:05}-of-{total:05}.safetensors"


def pytorch_pieces(rank):
    pieces = {
        "b": (WEIGHTS["b"][3 * rank : 3 * rank + 3], [3 * rank, 0]),
        "c": (WEIGHTS["c"][2 * rank : 2 * rank + 2], [min(2 * rank, 5)]),
    }
    return pieces | ({"a": (WEIGHTS["a"], [0, 0])} if rank == 2 else {})


def pytorch_folder():
    return {pytorch_path(rank): pytorch_file(pytorch_pieces(rank)) for rank in range(4)}


def test_pytorch_shards_may_be_uneven_or_empty(server, version):
    assert publish(server, version, pytorch_folder(), "ranks=4") == set()
    assert_identical(server.weights(version), WEIGHTS)
    last = {"a": WEIGHTS["a"], "b": WEIGHTS["b"][9:], "c": WEIGHTS["c"][5:]}
    assert_identical(server.weights(version, "layout=source&rank=3"), last)
    metadata = st.header(server.get(f"{version}/weights.safetensors").content)["__metadata__"]
    assert metadata == {"format": "pt"}


def test_a_lost_pytorch_shard_is_noticed(server, version):
    middle = refuse(server, version, without(pytorch_folder(), pytorch_path(1)))
    assert (middle["code"], middle["missing_ranks"]) == ("incomplete", [1])
    short = without(pytorch_folder(), pytorch_path(3))
    for query in ("ranks=4", "ranks=4&allow_missing=ranks"):
        assert refuse(server, f"{version}2", short, query)["missing_ranks"] == [3]
    assert refuse(server, f"{version}2", short)["code"] == "ranks_required"


def test_a_rank_between_two_of_its_files_is_waited_for(server, version):
    files = {
        pytorch_path(rank, number, 2): pytorch_file({name: pytorch_pieces(rank)[name]})
        for rank in range(4)
        for number, name in ((1, "c"), (2, "b"))
    }
    late = pytorch_path(3, 2, 2)
    assert refuse(server, version, without(files, late), "ranks=4")["code"] == "missing_files"
    server.put(f"{version}/files/{late}", files[late])
    server.post(f"{version}/commit?ranks=4", 201)
    assert_identical(server.weights(version), without(WEIGHTS, "a"))


def test_pytorch_slices_that_overlap_are_refused(server, version):
    other_cut = pytorch_file({"b": (STALE["b"][2:6], [2, 0]), "c": pytorch_pieces(1)["c"]})
    problem = refuse(server, version, pytorch_folder() | {pytorch_path(1): other_cut})
    assert problem["code"] == "layout_mismatch" and pytorch_path(1) in problem["detail"]


def test_one_pytorch_shard_alone_is_no_model(server, version):
    server.put(version, pytorch_file(pytorch_pieces(1)), 409)


def mindformers_folder(weights, writers, folder="iteration_00000020"):
    """Four ranks hold `a` in two column halves, and all of `c`. `writers` save them."""
    files, storage = {}, {}
    for number, rank in enumerate(writers):
        file, half = f"model-{number:07}-{len(writers):07}.safetensors", rank % 2
        tensors = {"a": np.split(weights["a"], 2, 1)[half], "c": weights["c"]}
        files[file] = st.dumps(tensors)
        for key, group in ((("a", (half,)), [half, half + 2]), (("c", (0,)), [0, 1, 2, 3])):
            copy = {"file_name": file, "storage_rank": rank, "rank_group": group}
            storage.setdefault(str(key), []).append(copy)
    described = {
        "a": {"global_shape": [4, 6], "axis_fragmentations": [1, 2]},
        "c": {"global_shape": [5], "axis_fragmentations": [1]},
    }
    metadata = {"state_dict_metadata": described, "storage_data": storage}
    return inside(folder, files | {"metadata.json": json.dumps(metadata).encode()})


@pytest.mark.parametrize("writers", [(0, 1, 2, 3), (0, 3)], ids=["all", "no redundancy"])
def test_a_mindformers_folder_explains_itself(server, version, writers):
    files = mindformers_folder(WEIGHTS, writers)
    last = max(path for path in files if path.endswith("safetensors"))
    assert refuse(server, version, without(files, last), "ranks=4")["missing_ranks"] == [3]
    assert publish(server, version, files, "ranks=4") == set()
    assert_identical(server.weights(version), without(WEIGHTS, "b"))
    second = {"a": WEIGHTS["a"][:, 3:], "c": WEIGHTS["c"]}
    assert_identical(server.weights(version, "layout=source&rank=1"), second)


@pytest.mark.parametrize("tensor_map", [[-1, 0], [[-1], [0]]], ids=["flat", "nested"])
def test_mindformers_1_8_names_its_replicas_only_in_its_layouts(server, version, tensor_map):
    files = mindformers_folder(WEIGHTS, (0, 3), "save")
    metadata = json.loads(files["save/metadata.json"])
    for copies in metadata["storage_data"].values():
        for copy in copies:
            del copy["rank_group"]
    for name, axes in {"a": tensor_map, "c": [-1]}.items():
        layout = {"device_matrix": [2, 2], "tensor_map": axes, "rank_list": [0, 1, 2, 3]}
        metadata["state_dict_metadata"][name]["layout"] = layout
    publish(
        server, version, files | {"save/metadata.json": json.dumps(metadata).encode()}, "ranks=4"
    )
    for rank in range(4):
        share = {"a": np.split(WEIGHTS["a"], 2, 1)[rank % 2], "c": WEIGHTS["c"]}
        assert_identical(server.weights(version, f"layout=source&rank={rank}"), share)


def test_mindformers_ranks_wait_for_their_metadata(server, version):
    files = without(mindformers_folder(WEIGHTS, range(4)), "iteration_00000020/metadata.json")
    assert refuse(server, version, files, "ranks=4")["code"] == "layout_required"


def test_mindformers_iterations_are_never_mixed(server, version):
    files = mindformers_folder(WEIGHTS, range(4))
    files |= mindformers_folder(STALE, range(4), "iteration_00000010")
    assert publish(server, version, files, "ranks=4") == set()
    assert server.get(f"{version}/weights.ckpt", 409).json()["code"] == "model_required"
    assert_identical(server.weights(version, "model=iteration_00000010"), without(STALE, "b"))
    publish(server, f"{version}2", files, "ranks=4&files=iteration_00000020/*")
    assert_identical(server.weights(f"{version}2"), without(WEIGHTS, "b"))


def test_a_single_mindformers_card_needs_no_metadata(server, version):
    state = {"adam_m.a": patterned("m", (4, 6))}
    files = {
        "iteration_00000001/run-model-0000000-0000001.safetensors": st.dumps(WEIGHTS),
        "iteration_00000001/run-opt-0000000-0000001.safetensors": st.dumps(state),
        "latest_checkpointed_iteration.txt": b"1",
    }
    assert publish(server, version, files) == set()
    assert_identical(server.weights(version), WEIGHTS | state)
