"""A converted files.tar can be committed again to the same tensors, or is refused."""

import json

import numpy as np
import pytest

from support import ckpt, st, strategy, tar
from support.folders import inside
from support.tensors import assert_identical, patterned_model

WEIGHTS = patterned_model({"fc.weight": (8, 4), "it's.weight": (4, 2), "score.weight": (2, 1)})
QUERIES = (
    *("exclude=fc.*", "include=fc.*", "name_map=net", "dtype=f16", "crc=true"),
    "name_map=net&dtype=bf16&exclude=it*",
)


def pytorch_folder():
    """Three ranks, so that the last has an empty slice of some tensors."""
    files = {}
    for rank in range(3):
        starts = {name: min(rank * -(-len(v) // 3), len(v)) for name, v in WEIGHTS.items()}
        rows = {name: v[starts[name] :][: -(-len(v) // 3)] for name, v in WEIGHTS.items()}
        info = json.dumps({name: {"saved_offsets": [start, 0]} for name, start in starts.items()})
        path = f"shard-{rank + 1:05}-model-00001-of-00001.safetensors"
        files[path] = st.dumps(rows, {"DCP_VERSION": "1.0", "DCP_SHARDING_INFO": info})
    return files


def mindformers_folder():
    """The first tensor has files of its own, as optimizer state does."""
    files, storage, described = {}, {}, {}
    for rank in range(2):
        for kind, names in (("opt", list(WEIGHTS)[:1]), ("model", list(WEIGHTS)[1:])):
            path = f"net-{kind}-{rank:07}-0000002.safetensors"
            files[path] = st.dumps({name: np.split(WEIGHTS[name], 2)[rank] for name in names})
            for name in names:
                storage[str((name, (rank,)))] = [{"file_name": path, "storage_rank": rank}]
                described[name] = {
                    "properties": {"dtype": "Float32"},
                    "global_shape": WEIGHTS[name].shape,
                    "axis_fragmentations": [2, 1],
                }
    metadata = {"state_dict_metadata": described, "storage_data": storage}
    return files | {"metadata.json": json.dumps(metadata).encode()}


def mindspore_folder():
    cuts = dict.fromkeys(WEIGHTS, strategy.Cut((2,), (0, -1)))
    shares = strategy.shares(WEIGHTS | {"note": "kept"}, cuts)
    files = {f"rank_{rank}/net.ckpt": ckpt.dumps(share) for rank, share in enumerate(shares)}
    return files | {"strategy.ckpt": strategy.as_protobuf(cuts)}


def indexed_folder():
    places = {name: f"model-0000{i + 1}-of-00003.safetensors" for i, name in enumerate(WEIGHTS)}
    files = {path: st.dumps({name: WEIGHTS[name]}) for name, path in places.items()}
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": places}).encode()}


FOLDERS = {
    "pytorch": (pytorch_folder, "ranks=3"),
    "mindformers": (mindformers_folder, "ranks=2"),
    "mindspore": (mindspore_folder, "ranks=2"),
    "indexed": (indexed_folder, ""),
}


@pytest.fixture(scope="module")
def store(shared_server):
    for run, (folder, commit) in FOLDERS.items():
        shared_server.put(f"{run}/v?{commit}", tar.dumps(folder()))
    shared_server.put("/v1/name-maps/net", json={"*": "net.*"})
    return shared_server


def assert_commits_again(store, run, query, view):
    converted = store.get(f"{run}/v/files.tar?{query}").content
    manifest = store.put(f"{run}/again?replace=true&{FOLDERS[run][1]}", converted).json()
    assert manifest["warnings"] == []
    assert_identical(
        store.weights(f"{run}/again", form="ckpt"), store.weights(f"{run}/v", view, "ckpt")
    )
    return tar.loads(converted)


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("run", ["pytorch", "mindformers", "indexed"])
def test_a_converted_folder_commits_to_the_tensors_of_the_same_view(store, run, query):
    assert_commits_again(store, run, query, query)


def test_mindformers_metadata_has_the_new_names_and_types(store):
    folder = tar.loads(
        store.get("mindformers/v/files.tar?name_map=net&dtype=bf16&exclude=fc.*").content
    )
    metadata = json.loads(folder["metadata.json"])
    names = "net.it's.weight", "net.score.weight"
    assert set(metadata["storage_data"]) == {str((n, (rank,))) for n in names for rank in range(2)}
    types = {
        name: entry["properties"]["dtype"]
        for name, entry in metadata["state_dict_metadata"].items()
    }
    assert types == dict.fromkeys(names, "BFloat16")


@pytest.mark.parametrize("view", ["dtype=f16", "exclude=note"])
def test_a_strategy_passes_while_it_fits(store, view):
    folder = assert_commits_again(store, "mindspore", view, view)
    assert folder["strategy.ckpt"] == mindspore_folder()["strategy.ckpt"]


@pytest.mark.parametrize(
    ("run", "query"),
    [
        ("pytorch", "format=ckpt"),
        ("mindformers", "format=ckpt"),
        ("mindspore", "name_map=net"),
        ("mindspore", "exclude=fc.*"),
    ],
)
def test_a_folder_that_would_lose_its_layout_is_refused(store, run, query):
    assert "pack=ranks" in store.get(f"{run}/v/files.tar?{query}", 422).json()["detail"]
    store.get(f"{run}/v/weights.tar?pack=ranks&layout=source&{query}")


def test_the_weights_alone_are_converted_if_files_leaves_the_strategy_out(store):
    folder = tar.loads(store.get("mindspore/v/files.tar?name_map=net&files=rank_*").content)
    assert "net.fc.weight" in ckpt.loads(folder["rank_1/net.ckpt"])


def test_each_model_of_a_folder_is_converted(store):
    files = {f"part/{path}": data for path, data in indexed_folder().items()}
    files |= {"model.safetensors": st.dumps(patterned_model({"fc.weight": (3, 3)}))}
    store.put("several/v", tar.dumps(files))
    query = "name_map=net&dtype=f16"
    store.put("several/again", store.get(f"several/v/files.tar?{query}").content)
    for model in ("model", "part"):
        again = store.weights("several/again", f"model={model}")
        assert_identical(again, store.weights("several/v", f"model={model}&{query}"))


def test_two_models_of_one_folder_are_not_merged_as_ckpt_files(store):
    files = dict.fromkeys(("model.safetensors", "model.fp16.safetensors"), st.dumps(WEIGHTS))
    store.put("variants/v", tar.dumps(files))
    assert "files=" in store.get("variants/v/files.tar?format=ckpt", 422).json()["detail"]
    store.get("variants/v/files.tar?format=ckpt&files=model.fp16.*")


def test_tensors_of_two_files_do_not_get_one_name(store):
    store.put("/v1/name-maps/clash", json={"fc.weight": "score.weight"})
    assert store.get("indexed/v/files.tar?name_map=clash", 409).json()["code"] == "name_clash"


def test_an_engines_rank_files_keep_their_ranks_as_ckpt_files(store):
    cuts = dict.fromkeys(WEIGHTS, strategy.Cut((2,), (0, -1)))
    store.put_layout("tp2", strategy.as_protobuf(cuts))
    shares = enumerate(strategy.shares(WEIGHTS, cuts))
    files = {f"model-rank-{rank}-part-0.safetensors": st.dumps(share) for rank, share in shares}
    store.put("vllm/v?layout=tp2&ranks=2", tar.dumps(files))
    store.put("vllm/again?layout=tp2&ranks=2", store.get("vllm/v/files.tar?format=ckpt").content)
    assert_identical(store.weights("vllm/again"), WEIGHTS)


def test_filters_that_leave_nothing_of_a_model_are_refused(store):
    assert store.get("indexed/v/files.tar?include=absent", 422).json()["code"] == "nothing_selected"


SHARED = {"tokenizer.json": b"{}"}
FP16 = {
    "model.fp16-00001-of-00001.safetensors": st.dumps(patterned_model({"fc.weight": (3, 3)})),
    "model.safetensors.index.fp16.json": json.dumps(
        {"weight_map": {"fc.weight": "model.fp16-00001-of-00001.safetensors"}}
    ).encode(),
}
CONFIG = {"config.json": b'{"dtype": "float32"}'}
OWN_FILES = {
    "model": indexed_folder() | CONFIG,
    "model.fp16": FP16 | CONFIG,
    "checkpoint-5": inside("checkpoint-5", indexed_folder() | CONFIG),
}


@pytest.fixture(scope="module")
def trainer(store):
    files = SHARED | {"checkpoint-5/optimizer.pt": b"state", "other.index.json": b"[]"}
    for own in OWN_FILES.values():
        files |= own
    store.put("trainer/v", tar.dumps(files))
    return store


@pytest.mark.parametrize("model", OWN_FILES)
def test_model_picks_its_weights_its_index_and_its_side_files(trainer, model):
    folder = tar.loads(trainer.get(f"trainer/v/files.tar?model={model}").content)
    assert folder == OWN_FILES[model] | SHARED


@pytest.mark.parametrize("query", [*QUERIES, "format=ckpt"])
@pytest.mark.parametrize("model", OWN_FILES)
def test_one_model_is_converted_whatever_that_would_do_to_the_others(trainer, model, query):
    if (model, query) == ("model.fp16", "exclude=fc.*"):
        trainer.get(f"trainer/v/files.tar?model={model}&{query}", 422)
        return
    converted = trainer.get(f"trainer/v/files.tar?model={model}&{query}").content
    assert len(trainer.put("trainer/again?replace=true", converted).json()["models"]) == 1
    view = f"model={model}&{query}".removesuffix("&format=ckpt")
    assert_identical(
        trainer.weights("trainer/again", form="ckpt"), trainer.weights("trainer/v", view, "ckpt")
    )


def test_files_narrows_the_files_of_a_model(trainer):
    address = "trainer/v/files.tar?model=checkpoint-5"
    folder = tar.loads(trainer.get(f"{address}&files=*config.json&dtype=f16").content)
    assert folder == {"checkpoint-5/config.json": b'{"dtype": "float16"}'}
    assert trainer.get(f"{address}&files=model*", 422).json()["code"] == "nothing_selected"
    assert "checkpoint-5" in trainer.get("trainer/v/files.tar?model=absent", 404).json()["detail"]


@pytest.mark.parametrize("run", ["pytorch", "mindformers", "mindspore"])
def test_a_job_keeps_its_own_layout_and_not_that_of_another(store, run):
    jobs = {job: inside(job, FOLDERS[run][0]() | CONFIG) for job in ("actor", "critic")}
    store.put(f"{run}/jobs?{FOLDERS[run][1]}", tar.dumps(jobs["actor"] | jobs["critic"]))
    for job, files in jobs.items():
        assert tar.loads(store.get(f"{run}/jobs/files.tar?model={job}").content) == files


def test_a_job_keeps_a_strategy_that_lies_outside_its_folder(store):
    files = mindspore_folder()
    files = {"strategy/0.ckpt": files.pop("strategy.ckpt")} | inside("saved", files)
    [model] = store.put("apart/v?ranks=2", tar.dumps(files)).json()["models"]
    assert tar.loads(store.get(f"apart/v/files.tar?model={model['name']}").content) == files
