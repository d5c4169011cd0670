"""DeepSpeed's ZeRO folders. DeepSpeed wrote those of tests/fixtures/zero, and its zero_to_fp32.py
wrote the tensors that are expected."""

import gzip
import random

import ml_dtypes
import numpy as np
import pytest

from support import st, tar, torch_files
from support.patches import assert_is_patch
from support.server import ROOT, warning_codes
from support.tensors import assert_identical, patterned, patterned_model

SAVES = tar.loads(gzip.decompress((ROOT / "tests/fixtures/zero/saves.tar.gz").read_bytes()))
STEP1, STEP2 = "global_step1/", "global_step2/"


def folder(name, without="\0", under=""):
    return {
        under + path.removeprefix(f"{name}/"): data
        for path, data in SAVES.items()
        if path.startswith(f"{name}/") and without not in path
    }


def merged(name, step=1):
    return st.loads(SAVES[f"{name}.global_step{step}.safetensors"])


def put(server, files, status=201, version="r/v"):
    return server.put(version, tar.dumps(files), status).json()


@pytest.mark.parametrize("name", ["stage1", "stage2", "stage3"])
def test_the_model_is_that_of_zero_to_fp32(server, name):
    files, expected = folder(name, without=STEP2), merged(name)
    manifest = put(server, files)
    assert manifest["warnings"] == []
    assert (manifest["source"]["kind"], manifest["source"]["ranks"]) == ("zero", 3)
    assert {"frozen.weight", "head.weight", "transposed", "mask", "scale"} <= set(expected)
    assert_identical(server.weights("r/v"), expected)
    server.stop()
    server.start()
    assert_identical(server.weights("r/v"), expected)
    assert_identical(server.weights("r/v", "layout=source&rank=0"), expected)
    assert tar.loads(server.get("r/v/files.tar").content) == files


def test_every_reader_gets_the_merged_values(server):
    put(server, folder("stage3"))
    put(server, folder("stage3", without=STEP2), version="r/before")
    server.put("r/merged", st.dumps(expected := merged("stage3", 2)))
    rules = [{"match": "conv.weight", "split": [None, None, "tp"]}]
    server.put_layout("fifths", {"mesh": [["tp", 5]], "rules": rules})
    for query in ("dtype=f16", "layout=fifths&rank=3&dtype=bf16"):
        assert_identical(server.weights("r/v", query), server.weights("r/merged", query))
    part = server.get("r/v/tensors/frozen.weight?slice=2:6,3:").content
    assert part == expected["frozen.weight"][2:6, 3:].tobytes()
    ours, theirs = (server.get(f"r/{name}/stats").json()["tensors"] for name in ("v", "merged"))
    assert ours == theirs
    assert server.get("r/v/diff?against=r/merged").json()["unchanged"] == len(expected)
    patch = server.get("r/v/patch.safetensors?against=r/before").content
    assert_is_patch(patch, merged("stage3"), expected)
    assert server.get("r/v/plan?layout=fifths&rank=1").json()["tensor_count"] == len(expected)
    assert "model.safetensors" in tar.loads(server.get("r/v/weights.tar?pack=hf").content)
    server.get("r/v/files.tar?format=safetensors", 422)
    server.get("r/v/weights.safetensors?from=fifths", 409)


@pytest.mark.parametrize("step", [1, 2])
def test_latest_names_the_main_model(server, step):
    put(server, folder("stage3", under="out/") | {"out/latest": f"global_step{step}\n".encode()})
    assert_identical(server.weights("r/v"), merged("stage3", step))
    other = server.weights("r/v", f"model=out/global_step{3 - step}")
    assert_identical(other, merged("stage3", 3 - step))


def test_without_latest_a_step_must_be_named(server):
    put(server, files := folder("stage3", without="latest"))
    assert server.get("r/v/weights.safetensors", 409).json()["code"] == "model_required"
    put(server, files, version="r/chosen?files=global_step1/*")
    assert_identical(server.weights("r/chosen"), merged("stage3"))


@pytest.mark.parametrize("path", ["model.safetensors", "pytorch_model.bin", "final/a.safetensors"])
def test_a_trainer_s_own_weights_stay_the_main_model(server, path):
    own = patterned_model({"w": (4, 3)}, "BF16")
    dumps = torch_files.dumps if path.endswith(".bin") else st.dumps
    manifest = put(server, folder("stage2") | {path: dumps(own), "config.json": b"{}"})
    assert manifest["warnings"] == []
    assert_identical(server.weights("r/v"), own)
    assert_identical(server.weights("r/v", "model=global_step1"), merged("stage2"))
    trained = server.weights("r/v", "model=global_step1/mp_rank_00_model_states&include=module.*")
    assert trained["module.conv.weight"].dtype == ml_dtypes.bfloat16
    packed = tar.loads(server.get("r/v/weights.tar?pack=hf").content)
    assert set(packed) - {"latest"} == {"config.json", "model.safetensors"}


@pytest.mark.parametrize(
    ("name", "lost", "ranks"),
    [
        ("stage1", "rank_0_mp_rank_00_optim", [0]),
        ("stage3", "rank_2_", [2]),
        ("stage3", "rank_1_mp_rank_00_model", [1]),
        ("stage3", "_optim_", None),
        ("stage2", "_model_", None),
    ],
)
def test_a_missing_file_is_named(server, name, lost, ranks):
    files = {path: data for path, data in folder(name, without=lost).items() if STEP2 not in path}
    problem = put(server, files, 409)
    assert problem["code"] == ("missing_ranks" if ranks else "missing_files")
    assert f"rank {ranks[0]}" in problem["detail"] if ranks else lost in problem["detail"]
    assert "file_not_used" in warning_codes(put(server, files, version="r/v?allow_missing=ranks"))
    server.get("r/v/weights.safetensors", 409)


def test_ranks_may_upload_on_their_own(server):
    files = folder("stage2")
    late = files.pop(path := f"{STEP1}bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt")
    for name, data in files.items():
        server.put(f"r/v/files/{name}", data)
    assert server.post("r/v/commit?ranks=3", 409).json()["missing_ranks"] == [1]
    server.put(f"r/v/files/{path}", late)
    server.post("r/v/commit?ranks=3", 201)
    assert_identical(server.weights("r/v"), merged("stage2"))


def test_files_of_two_steps_are_refused(server):
    name = "bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt"
    files = folder("stage3", without=STEP2) | {STEP1 + name: SAVES[f"stage3/{STEP2}{name}"]}
    assert put(server, files, 409)["code"] == "mixed_steps"


def written(tensors, stage, ranks, groups=1, paddings=0, step=1, **more):
    """A ZeRO folder of any size, laid out as the fixtures are."""
    names = [list(tensors)[i::groups] for i in range(groups)]
    flats = []
    for group in names:
        unit = ranks if stage == 3 else 1
        runs = [np.pad(tensors[n].ravel(), (0, -tensors[n].size % unit + paddings)) for n in group]
        if stage == 3:
            flats.append(list(np.concatenate([run.reshape(ranks, -1) for run in runs], axis=1)))
        else:
            flat = np.concatenate(runs)
            share = 2 * -(-flat.size // (2 * ranks))
            flats.append([flat[rank * share :][:share] for rank in range(ranks)])
    model = {
        "module": {"empty": np.zeros(0, np.float32)},
        "buffer_names": [],
        "param_shapes": [{name: tensors[name].shape for name in group} for group in names],
        "shared_params": {},
        "frozen_param_shapes": {},
    }
    files = {}
    for rank in range(ranks):
        key = "fp32_flat_groups" if stage == 3 else "single_partition_of_fp32_groups"
        state = {
            "zero_stage": stage,
            "partition_count": ranks,
            "base_optimizer_state": {"state": {0: {"step": step}}},
            key: [flat[rank].copy() for flat in flats],
            "param_alignment_paddings": [[paddings] * len(group) for group in names],
        }
        prefix = f"zero_pp_rank_{rank}_"
        optimizer = torch_files.dumps({"optimizer_state_dict": state})
        files[f"{prefix}mp_rank_00_optim_states.pt"] = optimizer
        prefix = prefix if stage == 3 else ""
        files[f"{prefix}mp_rank_00_model_states.pt"] = torch_files.dumps(model | more)
    return files


@pytest.mark.parametrize("seed", range(12))
def test_any_shapes_on_any_number_of_ranks(shared_server, seed):
    chance, stage = random.Random(seed), 2 + seed % 2
    shapes = {f"t{i}": chance.choices(range(1, 8), k=chance.randrange(5)) for i in range(9)}
    shapes |= {"none": (0, 3), "large": (1201, 2000 if seed < 2 else 2)}
    tensors = patterned_model({name: tuple(shape) for name, shape in shapes.items()})
    paddings = chance.randrange(4) if stage == 2 else 0
    files = written(tensors, stage, (2, 1, 12, 5)[seed // 3], chance.randint(1, 3), paddings)
    put(shared_server, files, version=f"any/{seed}")
    assert_identical(shared_server.weights(f"any/{seed}"), tensors)
    column = shared_server.get(f"any/{seed}/tensors/large?slice=:,1&dtype=bf16").content
    assert column == tensors["large"][:, 1].astype(ml_dtypes.bfloat16).tobytes()


def test_stage_3_needs_the_other_ranks_model_files_only_to_resume(server):
    files = written(SMALL, 3, 2)
    del files["zero_pp_rank_1_mp_rank_00_model_states.pt"]
    assert put(server, files, 409)["code"] == "missing_ranks"
    assert "ranks_missing" in warning_codes(put(server, files, version="r/v?allow_missing=ranks"))
    assert_identical(server.weights("r/v"), SMALL)


def test_a_step_that_is_a_plain_number_is_compared_too(server):
    files = written(SMALL, 2, 2) | {RANK_1: written(SMALL, 2, 2, step=8)[RANK_1]}
    assert put(server, files, 409)["code"] == "mixed_steps"


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_model_file_of_another_step_is_refused(server, dtype):
    def save(global_steps, weights):
        module = {name: array.astype(dtype) for name, array in weights.items()}
        return written(now, 2, 3, step=7, global_steps=global_steps, module=module)

    now = {name: np.linspace(0, 1, 700, dtype=np.float32).reshape(100, 7) for name in "ab"}
    now["a"][0, 0] = np.nan
    other = now | {"b": now["b"] + 0.25}
    for step, version in ((6, "r/v?dry_run=true"), (8, "r/v")):
        problem = put(server, save(step, other), 409, version)
        assert problem["code"] == "mixed_steps" and "mp_rank_00_model_states" in problem["detail"]
    # A job that skipped two steps, and one that changes its weights after each step.
    put(server, save(9, now), version="r/skipped")
    put(server, save(7, other), version="r/clamped")


SMALL = patterned_model({"w": (5, 7)})
LARGER = written({"w": patterned("w", (9, 7))}, 3, 3)
RANK_1, RANK_2 = (f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt" for rank in (1, 2))
UNREADABLE = {
    "pipeline": (folder("pipeline"), "pipeline parallelism"),
    "experts": (folder("experts"), "expert parallelism"),
    "experts without their files": (folder("experts", without="layer_"), "expert parallelism"),
    "one of two tensor-parallel ranks": (written(SMALL, 2, 2, mp_world_size=2), "tensor parallel"),
    "a rank of an earlier save": (written(SMALL, 3, 2) | {RANK_2: LARGER[RANK_2]}, "one file too"),
    "a rank of another model": (written(SMALL, 3, 3) | {RANK_1: LARGER[RANK_1]}, "21 elements"),
    "other shapes": (written(SMALL, 2, 2, param_shapes=[{"w": (5, 5)}]), "take 25"),
    "huge shapes": (written(SMALL, 3, 1, param_shapes=[{"w": (1 << 31, 1 << 31)}]), "35 elements"),
    "no shapes": (written(SMALL, 2, 2, param_shapes=None), "param_shapes"),
    "a rank that is cut short": (LARGER | {RANK_1: LARGER[RANK_1][:-300]}, "no torch.save file"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_a_folder_that_cannot_be_read_is_kept_and_says_why(shared_server, case):
    (files, reason), run = UNREADABLE[case], case.replace(" ", "-")
    warnings = put(shared_server, files, version=f"{run}/v")["warnings"]
    assert any(reason in warning["detail"] for warning in warnings), warnings
    shared_server.get(f"{run}/v/weights.safetensors", 409)
    assert tar.loads(shared_server.get(f"{run}/v/files.tar").content) == files
    put(shared_server, {"notes.txt": b"no weights"}, version=f"{run}/later")
    assert shared_server.get(f"{run}/latest").json()["version"] == "v"


def test_parameters_that_stage_3_did_not_save_are_named(server):
    (warning,) = put(server, written(SMALL, 3, 2, frozen_param_shapes=None))["warnings"]
    assert warning["code"] == "tensors_missing" and "'empty'" in warning["detail"]
    assert_identical(server.weights("r/v"), SMALL)


@pytest.mark.parametrize("beside", [{}, {"model.safetensors": st.dumps(SMALL)}])
def test_retention_replaces_a_step_only_with_a_whole_one(server, beside):
    def save(step, lost="\0"):
        files = folder("stage2", without=lost) | {"latest": f"global_step{step}".encode()}
        files = {path.replace(STEP1, f"global_step{step}/"): data for path, data in files.items()}
        put(server, files | beside, version=f"r/{step}?allow_missing=ranks")

    server.put("/v1/retention/r", json={"keep_last": 1})
    save(10)
    save(20)
    save(30, lost="rank_2")
    assert server.committed("r") == ["30", "20"]
    save(40)
    assert server.committed("r") == ["40"]
