"""Statistics, and what retention and `latest` make of a bad save."""

import json

import ml_dtypes
import numpy as np
import pytest

from support import cipher, ckpt, records, st, tar
from support.server import wait_until
from support.tensors import patterned_model

GOOD = patterned_model({"a": (8, 4), "b": (8, 4)})
NAN = np.full((8, 4), np.nan, "f4")
CONFIG, PICKLE = {"config.json": b"{}"}, b"PK\3\4" + bytes(999)
DCP = {".metadata": b"m", "__0_0.distcp": PICKLE, "__1_0.distcp": PICKLE}
INDEX = json.dumps({"weight_map": {"a": "pytorch_model-1.bin", "b": "pytorch_model-2.bin"}})
PART = {"pytorch_model.bin.index.json": INDEX.encode(), "pytorch_model-1.bin": PICKLE}
ZERO = {"global_step5/zero_pp_rank_0_mp_rank_00_model_states.pt": PICKLE}
ZERO_WEIGHTS = {"global_step5/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt": PICKLE}
SMALL = {
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
}


def folder(tensors, prefix=""):
    return {f"{prefix}model.safetensors": st.dumps(tensors)}


def encoders(*models):
    return {
        f"checkpoint-5/text_encoder_{number}/model.safetensors": st.dumps(tensors)
        for number, tensors in enumerate(models, 2)
    }


def reasons(server):
    return {v["name"]: v["kept_because"] for v in server.get("r").json()["versions"]}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", SMALL)
def test_every_bit_pattern_is_measured_as_numpy_reads_it(server, dtype):
    width = np.dtype(SMALL[dtype]).itemsize
    codes = np.arange(1 << 16).astype(f"<u{width}")
    entry = {"dtype": dtype, "shape": codes.shape, "data_offsets": [0, codes.nbytes]}
    server.put("r/v", st.assemble({"w": entry}, codes.tobytes()))
    values = codes.view(SMALL[dtype]).astype("f8")
    finite = values[np.isfinite(values)]
    (found,) = server.get("r/v/stats").json()["tensors"]
    assert (found["nan"], found["inf"]) == (np.isnan(values).sum(), np.isinf(values).sum())
    assert found["max_abs"] == abs(finite).max()
    assert found["norm"] == pytest.approx(np.linalg.norm(finite), rel=1e-7)


@pytest.mark.parametrize("length", [1100, 1101], ids=["in place", "padded"])
def test_a_large_tensor_is_measured_across_its_slices_and_blobs(server, length):
    whole = patterned_model({"w": (2100, length)})["w"]
    whole[[0, -1, 1000], [0, -1, 7]] = np.nan, np.nan, np.inf
    rule = {"match": "w", "split": [None, "tp"], "uneven": "pad", "size": length}
    server.put_layout("l", {"mesh": [["dp", 2], ["tp", 2]], "rules": [rule]})
    padded = np.pad(whole, [(0, 0), (0, length % 2)], constant_values=np.nan)
    server.put_ranks("r/v", [{"w": half} for half in np.split(padded, 2, 1)] * 2)
    server.post("r/v/commit?layout=l&ranks=4", 201)
    finite = whole[np.isfinite(whole)].astype("f8")
    (found,) = server.get("r/v/stats").json()["tensors"]
    assert (found["nan"], found["inf"], found["max_abs"]) == (2, 1, abs(finite).max())
    assert found["norm"] == pytest.approx(np.linalg.norm(finite), rel=1e-7)


def test_pages_filters_and_the_metric_outlast_a_restart(server):
    server.put("r/v", st.dumps(GOOD | {"b": NAN, "count": np.arange(3)}))
    wait_until(lambda: 'ckptd_latest_nan_elements{run="r"} 32' in server.get("/metrics").text)
    server.restart()
    first = server.get("r/v/stats?limit=1").json()
    last = server.get(f"r/v/stats?limit=1&after={first['next']}").json()
    assert [t["name"] for t in first["tensors"] + last["tensors"]] == ["a", "b"]
    assert (first["nan"], last["next"]) == (32, None)
    assert server.get("r/v/stats?exclude=b").json()["nan"] == 0


def test_encrypted_statistics_need_the_key_and_reach_no_metric(server):
    key = {"Checkpoint-Key": cipher.KEY.hex()}
    server.put("/v1/retention/r", json={"keep_last": 1})
    server.put("r/v", cipher.encrypt(ckpt.dumps({"a": NAN})), headers=key)
    assert server.get("r/v/stats", headers=key).json()["nan"] == 32
    server.get("r/v/stats", 403)
    assert "ckptd_latest_nan_elements{" not in server.get("/metrics").text


def test_a_diff_measures_floats_and_integers(server):
    server.put("r/a", st.dumps({"f": np.array([1, 2, 3, 0], "f2"), "i": np.array([-5, 1])}))
    server.put("r/b", st.dumps({"f": np.array([4, -2, np.nan, 0], "f2"), "i": np.array([2, 1])}))
    assert server.get("r/b/diff?against=r/a&stats=true").json()["changes"] == [
        {"name": "f", "elements": 3, "max_abs": 4, "norm": 5, "weight": True},
        {"name": "i", "elements": 1, "max_abs": 7, "norm": 7, "weight": True},
    ]


def test_statistics_and_diffs_tell_weights_from_training_state(server):
    weights = {"fc.weight": True, "fc.weight.exp_avg": False, "fc.weight.step": False}
    for step in (1, 2):
        server.put(f"r/s{step}", st.dumps(dict.fromkeys(weights, np.array(step, "f4"))))
    tensors = server.get("r/s2/stats").json()["tensors"]
    changes = server.get("r/s2/diff?against=r/s1&stats=true").json()["changes"]
    for found in (tensors, changes):
        assert {tensor["name"]: tensor["weight"] for tensor in found} == weights


def test_a_score_beside_the_weights_is_no_parameter(server):
    names = ("best_val_loss", "losses.3", "best_acc1", "acc1", "best_metric", "val_f1")
    scores = dict.fromkeys(names, np.array(900, "f4"))
    weights = {"logit_scale": np.array(3, "f4"), "head_loss": np.array([0, 4], "f4")}
    server.put("r/v", st.dumps(scores | weights))
    found = {t["name"] for t in server.get("r/v/stats").json()["tensors"] if t["weight"]}
    assert found == set(weights)
    assert server.get("r/v/summary").json()["parameters"] == 3


BAD_SAVES = {
    "cut archive": ({"net.pth": PICKLE + b"PK\5\6" + bytes(18)}, {"net.pth": PICKLE}),
    "cut": (folder(GOOD), folder({"a": GOOD["a"]})),
    "hollow": (folder(GOOD), folder(GOOD | {"b": np.zeros(0, "f4")})),
    "slice": (folder(GOOD), folder(GOOD | {"b": GOOD["b"][:4]})),
    "nan": (folder(GOOD), folder(GOOD | {"b": NAN})),
    "second model": (folder(GOOD) | folder(GOOD, "ema/"), folder(GOOD)),
    "numbered model": (encoders(GOOD, GOOD, GOOD), encoders(GOOD, GOOD)),
    "nan in a numbered model": (encoders(GOOD, GOOD), encoders(GOOD, GOOD | {"b": NAN})),
    "no metadata": (DCP, {path: data for path, data in DCP.items() if path != ".metadata"}),
    "fewer files": (DCP, {path: data for path, data in DCP.items() if "__1" not in path}),
    "zero partitions": (ZERO | ZERO_WEIGHTS, ZERO),
    "absent shard": (PART | {"pytorch_model-2.bin": PICKLE}, PART),
}


@pytest.mark.parametrize("case", BAD_SAVES)
def test_the_last_good_save_outlives_bad_ones(server, case):
    good, bad = map(tar.dumps, BAD_SAVES[case])
    server.put("/v1/retention/r", json={"keep_last": 1})
    for name, data in enumerate((good, good, bad, bad, bad)):
        server.put(f"r/{name}", data)
    assert reasons(server) == {"4": ["keep_last"], "1": ["irreplaceable"]}
    server.put("r/5", good)
    assert server.committed("r") == ["5"]


def test_a_model_that_is_pruned_at_each_save_pins_nothing(server):
    server.put("/v1/retention/r", json={"keep_last": 1})
    for rows in range(8, 2, -1):
        server.put(f"r/{rows}", st.dumps({"a": GOOD["a"][:rows]}))
    assert server.committed("r") == ["3"]


def test_scores_that_a_trainer_keeps_by_file_name_pin_nothing(server):
    server.put("/v1/retention/r", json={"keep_last": 1})
    for step in range(3):
        score = {f"callbacks.ModelCheckpoint.best_k_models./out/step={step}.ckpt": np.ones(())}
        server.put(f"r/{step}", st.dumps(GOOD | score))
    assert server.committed("r") == ["2"]


def test_rotating_folders_pin_nothing(server):
    server.put("/v1/retention/r", json={"keep_last": 1})
    for step in range(1, 4):
        kept = folder(GOOD, f"checkpoint-{step}/") | folder(GOOD, f"checkpoint-{step + 1}/")
        server.put(f"r/{step}", tar.dumps(kept))
    assert server.committed("r") == ["3"]


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("run-{}/{}/", ["k3x9qz", "tmp_wv", "p0mmz1"]),
        ("{1}-{0}/", ["3fa9-beef", "b72e-00c1", "1-a"]),
    ],
)
def test_folders_that_are_named_for_one_save_pin_nothing(server, pattern, words):
    server.put("/v1/retention/r", json={"keep_last": 1})
    for name, word in enumerate(words):
        unet, vae = (folder(GOOD, pattern.format(word, part)) for part in ("unet", "vae"))
        server.put(f"r/{name}", tar.dumps(unet | vae))
    assert server.committed("r") == ["2"]


def test_large_versions_are_retired_with_no_further_commit(server):
    server.put("/v1/retention/r", json={"keep_last": 1})
    for name, value in enumerate((1, 2, np.nan)):
        server.put(f"r/{name}", st.dumps({"w": np.full(9 << 20, value, "f4")}))
    server.restart()
    wait_until(lambda: reasons(server) == {"2": ["keep_last"], "1": ["irreplaceable"]})


@pytest.mark.parametrize(
    "good",
    [folder(GOOD), {"net.pth": PICKLE}, {"optimized.pt": PICKLE}, {"manifest.ocdbt": PICKLE}],
)
@pytest.mark.parametrize("bad", [{"optimizer.pt": PICKLE}, folder({"global_step": np.array(3)})])
def test_latest_and_retention_pass_over_a_commit_with_no_weights(server, good, bad):
    server.put("/v1/retention/r", json={"keep_last": 1})
    latest = server.put("r/good", tar.dumps(good)).json()["id"]
    server.put("r/bad", tar.dumps(CONFIG | bad))
    assert server.get("r/latest").json()["id"] == latest
    server.put("r/next/files/config.json", b"{}")
    server.post(f"r/next/commit?if_latest={latest}", 201)


def test_the_base_of_an_incremental_save_stays(server):
    values = np.ones((2, 4), "f4")
    changes = records.hash_table("table", [7, 8], values[:1], [1, 2])
    server.put("r/base", records.hash_table("table", [7, 8], values, [0, 0]))
    server.put("r/base?replace=true", changes, 409)
    server.put("r/one", changes)
    server.put("r/two", changes)
    assert "'two', 'one'" in server.delete("r/base", 409).json()["detail"]
    server.put("r/one?replace=true", ckpt.dumps(GOOD), 409)
    server.delete("r/two")
    server.delete("r")
