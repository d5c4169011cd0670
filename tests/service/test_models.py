"""Folders that hold several models, as trainers and publishers leave them."""

import io
import json
import zipfile

import numpy as np
import pytest

from support import ckpt, st, tar
from support.folders import from_hub
from support.server import warning_codes
from support.tensors import assert_identical, patterned_model

SHAPES = {"fc.weight": (8, 4), "norm.weight": (4,)}
ROWS = {"mesh": [["tp", 2]], "rules": [{"match": "fc.*", "split": ["tp"]}]}
UNET = "diffusion_pytorch_model"


@pytest.fixture
def server(shared_server):
    return shared_server


def weights(salt, shapes=SHAPES):
    return patterned_model(shapes, step=salt)


def lone(path, name):
    return {path: st.dumps(weights(name))}


def sharded(stem, name):
    places = {t: f"{stem}-0000{i + 1}-of-00002.safetensors" for i, t in enumerate(SHAPES)}
    files = {path: st.dumps({tensor: weights(name)[tensor]}) for tensor, path in places.items()}
    index = {"weight_map": {tensor: path.rpartition("/")[2] for tensor, path in places.items()}}
    return files | {f"{stem}.safetensors.index.json": json.dumps(index).encode()}


def torch_save():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("last/data.pkl", b"\x80\x02}.")
    return stream.getvalue()


def half(tensors, rank):
    return tensors | {"fc.weight": np.split(tensors["fc.weight"], 2)[rank]}


# Each folder with its main model, and then the others. A model's values are made from its name.
FOLDERS = {
    "trainer": (
        lone("model.safetensors", "model")
        | sharded("checkpoint-5/model", "checkpoint-5")
        | lone("checkpoint-10/model.safetensors", "checkpoint-10")
        | {"checkpoint-10/optimizer.pt": torch_save(), "last.ckpt": torch_save()},
        ["model", "checkpoint-10", "checkpoint-5"],
    ),
    "peft": (
        lone("adapter_model.safetensors", "adapter_model")
        | lone("checkpoint-5/adapter_model.safetensors", "checkpoint-5")
        | {"adapter_config.json": b"{}"},
        ["adapter_model", "checkpoint-5"],
    ),
    "mistral": (
        sharded("model", "model") | sharded("consolidated", "consolidated"),
        ["model", "consolidated"],
    ),
    "variant": (
        lone("model.safetensors", "model") | lone("model.fp16.safetensors", "model.fp16"),
        ["model", "model.fp16"],
    ),
    "sentence-transformers": (
        lone("model.safetensors", "model")
        | lone("2_Dense/model.safetensors", "2_Dense")
        | {"modules.json": b"[]"},
        ["model", "2_Dense"],
    ),
    "diffusers": (
        lone(f"unet/{UNET}.safetensors", "unet")
        | lone(f"unet/{UNET}.fp16.safetensors", "unet.fp16")
        | lone("xl.safetensors", "xl")
        | lone("xl_vae.safetensors", "xl_vae")
        | {"model_index.json": b"{}"},
        [None, "unet.fp16", "unet", "xl", "xl_vae"],
    ),
    "text-encoders": (
        lone(f"vae/{UNET}.safetensors", "vae")
        | lone("vae/fixed.safetensors", "vae/fixed")
        | lone("text_encoders/clip_g.safetensors", "text_encoders/clip_g")
        | lone("text_encoders/clip_l.safetensors", "text_encoders/clip_l")
        | {"model_index.json": b"{}", "vae/config.json": b"{}"},
        [None, "text_encoders/clip_g", "text_encoders/clip_l", "vae", "vae/fixed"],
    ),
    "any-variant": (
        lone("model.safetensors", "model") | lone("model.v2.safetensors", "model.v2"),
        ["model", "model.v2"],
    ),
    "open-clip": (
        lone("model.safetensors", "model") | lone("open_clip_model.safetensors", "open_clip_model"),
        ["model", "open_clip_model"],
    ),
    "pickled-final": (
        lone("checkpoint-5/model.safetensors", "checkpoint-5")
        | {"pytorch_model.bin": torch_save()},
        [None, "checkpoint-5"],
    ),
}


@pytest.mark.parametrize("kind", FOLDERS)
def test_a_folder_uploads_as_it_lies_and_each_model_is_itself(launch, kind):
    files, (main, *others) = FOLDERS[kind]
    server = launch()
    manifest = server.put("r/v", tar.dumps(files), 201).json()
    assert warning_codes(manifest) <= {"not_read_as_weights"}
    listed = [(model["name"], model["main"], model["tensor_count"]) for model in manifest["models"]]
    assert listed == [(name, name == main, 2) for name in filter(None, [main, *others])]
    server.restart()
    assert server.get("r/v").json() == manifest
    assert from_hub(server, "r") == files
    if main:
        assert_identical(server.weights("r/v"), weights(main))
    else:
        problem = server.get("r/v/tensors", 409).json()
        assert problem["code"] == "model_required"
        assert all(f"'{name}'" in problem["detail"] for name in others)
    for name, _, _ in listed:
        assert_identical(server.weights("r/v", f"model={name}"), weights(name))
    tags = {server.head(f"r/v/weights.ckpt?model={name}").headers["ETag"] for name, *_ in listed}
    assert len(tags) == len(listed)
    assert others[0] in server.get("r/v/weights.ckpt?model=absent", 404).json()["detail"]


def test_files_chooses_the_main_model_and_the_others_stay_within_reach(server, run):
    files, _ = FOLDERS["trainer"]
    server.put(f"{run}/v?files=checkpoint-5/*", tar.dumps(files), 201)
    assert_identical(server.weights(f"{run}/v"), weights("checkpoint-5"))
    assert_identical(server.weights(f"{run}/v", "model=model"), weights("model"))


def test_a_checkpoint_that_was_being_written_is_no_model_and_no_obstacle(server, run):
    files = dict(FOLDERS["trainer"][0])
    del files["checkpoint-5/model-00002-of-00002.safetensors"]
    manifest = server.put(f"{run}/v", tar.dumps(files), 201).json()
    assert [model["name"] for model in manifest["models"]] == ["model", "checkpoint-10"]
    assert any("model-00002-of-00002" in warning["detail"] for warning in manifest["warnings"])
    server.get(f"{run}/v/weights.ckpt?model=checkpoint-5", 404)


@pytest.mark.parametrize("lost", [["00002-of"], ["00001-of", "00002-of"]], ids=len)
@pytest.mark.parametrize("stem", ["model", f"unet/{UNET}"])
def test_a_model_that_matters_must_be_whole(server, run, stem, lost):
    files = sharded(stem, "a") | lone("other/model.safetensors", "b")
    files = {path: data for path, data in files.items() if not any(s in path for s in lost)}
    assert server.put(f"{run}/v", tar.dumps(files), 409).json()["code"] == "missing_files"


def test_a_network_beside_its_optimizer_is_one_model(server, run):
    state = weights("") | patterned_model({"moments.fc.weight": (8, 4)})
    files = {"net-3_20.ckpt": ckpt.dumps(weights("")), "optimizer.ckpt": ckpt.dumps(state)}
    server.put(f"{run}/v", tar.dumps(files), 201)
    assert_identical(server.weights(f"{run}/v"), state)


@pytest.mark.parametrize(
    "pattern",
    ["model-rank-{}-part-0", "model-rank-{}", "model-pp-0-tp-{}-part-0", "x_lora_rank_{}"],
)
def test_rank_files_join_under_a_layout_and_are_no_model_without(server, run, pattern):
    server.put_layout("rows", ROWS)
    files = [{f"{pattern.format(r)}.safetensors": st.dumps(half(weights(""), r))} for r in (0, 1)]
    for number, part in enumerate([*files, files[0] | files[1]]):
        problem = server.put(f"{run}/{number}", tar.dumps(part), 409).json()
        assert problem["code"] == "layout_required"
    assert server.post(f"{run}/0/commit?layout=rows&ranks=2", 409).json()["missing_ranks"] == [1]
    server.post(f"{run}/2/commit?layout=rows&ranks=2", 201)
    assert_identical(server.weights(f"{run}/2"), weights(""))


@pytest.mark.parametrize(
    "folder", ["mp_rank_0{}", "tp{}", "device_{}", "{}", "global_rank_{}", "model_tp{}", "cuda:{}"]
)
def test_the_folders_of_processes_are_not_published_as_models(server, run, folder):
    files = {
        f"{folder.format(rank)}/{name}": data
        for rank in (0, 1)
        for name, data in [
            ("model.safetensors", st.dumps(half(weights(""), rank))),
            ("config.json", b"{}"),
        ]
    }
    assert server.put(f"{run}/v", tar.dumps(files), 409).json()["code"] == "duplicate_tensor"


@pytest.mark.parametrize("path", ["ckpt_{}/net-1_10.ckpt", "model.tp{}.safetensors"])
def test_other_files_of_processes_are_not_published_as_models(server, run, path):
    dumps = ckpt.dumps if path.endswith(".ckpt") else st.dumps
    files = {path.format(rank): dumps(half(weights(""), rank)) for rank in (0, 1)}
    for number, merged in enumerate([{}, lone("model.safetensors", "")]):
        reply = server.put(f"{run}/{number}", tar.dumps(files | merged), (201, 409)).json()
        assert [model["name"] for model in reply.get("models", [])] in ([], ["model"])


@pytest.mark.parametrize("folder", ["2025-01-31/12-00-00", "005000", "train_1", "ckpt_500"])
def test_a_folder_named_by_a_date_or_a_step_is_no_process(server, run, folder):
    files = lone(f"{folder}/model.safetensors", "a") | lone(f"{folder}/ema/model.safetensors", "b")
    server.put(f"{run}/v", tar.dumps(files), 201)
    assert_identical(server.weights(f"{run}/v"), weights("a"))


@pytest.mark.parametrize(
    "files",
    [
        lone("net/model.safetensors", "net") | lone("optimizer.safetensors", "state"),
        lone("model.safetensors", "net") | sharded("optimizer", "state"),
        lone("net/model.safetensors", "net") | lone(".trash/model.safetensors", "old"),
        lone("model.safetensors", "net")
        | lone("model_1.safetensors", "critic")
        | {"random_states_0.pkl": torch_save()},
    ],
    ids=["state-above", "indexed-state", "hidden", "accelerate"],
)
def test_the_network_is_the_main_model(server, run, files):
    assert len(server.put(f"{run}/v", tar.dumps(files), 201).json()["models"]) == 2
    assert_identical(server.weights(f"{run}/v"), weights("net"))


def test_a_variant_alone_keeps_its_name_and_a_part_joins_the_model(server, run):
    files = lone("model.v2.safetensors", "") | {"config.json": b"{}"}
    server.put(f"{run}/alone", tar.dumps(files), 201)
    assert from_hub(server, run) == files
    head = patterned_model({"head.weight": (2, 4)})
    files = lone("model.safetensors", "") | {"model.head.safetensors": st.dumps(head)}
    server.put(f"{run}/parts", tar.dumps(files), 201)
    assert_identical(server.weights(f"{run}/parts"), weights("") | head)


def test_each_step_of_a_job_is_proven_on_its_own(server, run):
    server.put_layout("rows", ROWS)
    files = lone("model.safetensors", "final") | {
        f"step_{step}/rank_{rank}/net.ckpt": ckpt.dumps(half(weights(step), rank))
        for step in ("5", "9")
        for rank in (0, 1)
    }
    last = files.pop("step_9/rank_1/net.ckpt")
    assert "step_9" in server.put(f"{run}/v?layout=rows&ranks=2", tar.dumps(files), 409).text
    server.put(f"{run}/v/files/step_9/rank_1/net.ckpt", last)
    server.post(f"{run}/v/commit?layout=rows&ranks=2", 201)
    for name, salt in {"model": "final", "step_5": "5", "step_9": "9"}.items():
        assert_identical(server.weights(f"{run}/v", f"model={name}"), weights(salt))


def test_a_lora_named_after_its_rank_is_a_whole_model(server, run):
    files = lone("style_lora_rank_16.safetensors", "")
    assert server.put(f"{run}/v", tar.dumps(files), 201).json()["files"][0]["rank"] is None
    assert_identical(server.weights(f"{run}/v"), weights(""))
    assert from_hub(server, run) == files


def test_a_weights_file_with_no_tensors_is_pointed_out(server, run):
    manifest = server.put(f"{run}/v", tar.dumps({"adapter_model.safetensors": st.dumps({})})).json()
    assert warning_codes(manifest) == {"no_tensors"}


def test_too_many_models_are_refused(server, run):
    files = {f"m{number}/model.safetensors": st.dumps({}) for number in range(4097)}
    assert "4096 models" in server.put(f"{run}/v", tar.dumps(files), 413).json()["detail"]
