import os

import numpy as np
import pytest

import ckptd
from support import ckpt, st
from support.tensors import NUMPY_TYPES, assert_identical, patterned, patterned_model

MODEL = patterned_model({"embed": (12, 6), "layer/é 1": (6, 9), "norm": (6,)}, "BF16")
ROWS = {"mesh": [["tp", 3]], "rules": [{"match": "*", "split": ["tp"]}]}


def test_arrays_of_every_type_and_memory_order_arrive_as_their_values(server, client):
    arrays = {dtype: patterned(dtype, (3, 5), dtype) for dtype in NUMPY_TYPES}
    arrays |= {"scalar": np.array(7), "empty": np.zeros((2, 0), "f4")}
    odd = {
        "transposed": patterned("t", (4, 3)).T,
        "strided": patterned("s", (8,))[::2],
        "big-endian": patterned("b", (4,)).astype(">f4"),
    }
    client.push(arrays | odd, "team/run/v1", metadata={"loss": 0.25})

    arrays |= {name: np.ascontiguousarray(array, "<f4") for name, array in odd.items()}
    assert_identical(server.weights("team~run/v1"), arrays)
    assert_identical(client.load("team/run/latest"), arrays)
    assert client.manifest("team/run/v1")["metadata"] == {"loss": 0.25}


def test_a_type_that_no_format_holds_is_named(client):
    with pytest.raises(TypeError, match=r"'names'.*object"):
        client.push({"names": np.array([None])}, "r/v")


def test_a_folder_comes_back_as_it_was(client, tmp_path):
    files = {"model.ckpt": ckpt.dumps(MODEL), "logs/a b?#%.txt": b"text", "empty": b""}
    for path, content in files.items():
        (tmp_path / "in" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / path).write_bytes(content)
    (tmp_path / "in/linked.txt").symlink_to("logs/a b?#%.txt")
    first = client.push(tmp_path / "in", "r/v")
    assert client.push(tmp_path / "in", "r/v")["id"] == first["id"]

    client.pull("r/latest", tmp_path / "out")
    found = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    found.remove(tmp_path / "out/.ckptd-pulled.json")
    pulled = {path.relative_to(tmp_path / "out").as_posix(): path.read_bytes() for path in found}
    assert pulled == files | {"linked.txt": b"text"}


def test_a_new_file_of_the_same_size_and_date_is_not_taken_for_the_old(server, client, tmp_path):
    path = tmp_path / "model.safetensors"
    for model in (MODEL, {name: -array for name, array in MODEL.items()}):
        path.write_bytes(st.dumps(model))
        os.utime(path, (0, 0))
        client.push(path, "r/v", replace=True)
        assert_identical(server.weights("r/v"), model)


def test_a_rank_goes_to_a_file_or_into_arrays(client, tmp_path):
    client.push(MODEL, "r/v")
    client.put_layout("rows", ROWS)
    share = {name: np.split(array, 3)[1] for name, array in MODEL.items()}

    saved = client.download("r/latest", tmp_path / "rank.ckpt", layout="rows", rank=1)
    assert_identical(ckpt.loads(saved.read_bytes()), share)
    assert_identical(client.load("r/v", layout="rows", rank=1), share)
    assert list(client.load("r/v", exclude=["embed", "layer*"])) == ["norm"]
    part = client.load_tensor("r/v", "layer/é 1", slice="1:3,4:")
    assert_identical({"part": part}, {"part": MODEL["layer/é 1"][1:3, 4:]})


def test_listing_tagging_diffing_and_deleting(client):
    client.push(MODEL, "r/old")
    client.push(MODEL | {"norm": patterned("other", (6,), "BF16")}, "r/new")
    client.tag("r/old", "best")

    assert [run["name"] for run in client.runs()] == ["r"]
    assert [(v["name"], v["tags"]) for v in client.versions("r")] == [
        ("new", []),
        ("old", ["best"]),
    ]
    assert [tensor["name"] for tensor in client.tensors("r/best", limit=2)] == sorted(MODEL)
    assert client.diff("r/new", "r/old")["changed"] == ["norm"]
    with pytest.raises(ckptd.ServerError) as refusal:
        client.delete("r/old")
    assert (refusal.value.status, refusal.value.code) == (409, "tagged")
    assert "best" in refusal.value.detail
    client.untag("r", "best")
    client.delete("r/old")
    assert client.find("r/old") is None


@pytest.mark.parametrize("dots", [".", ".."])
def test_a_name_of_dots_is_a_name(client, dots):
    client.push({dots: MODEL["norm"]}, "r/v")
    with pytest.raises(ckptd.ServerError, match="reserved"):
        client.delete(f"r/{dots}")
    assert_identical({dots: client.load_tensor("r/v", dots)}, {dots: MODEL["norm"]})


def test_the_environment_names_the_server_and_the_token(launch, tmp_path, monkeypatch):
    token = "w" * 32
    (tmp_path / "tokens").write_text(f"{token} write\n")
    monkeypatch.setenv("CKPTD_URL", launch("--tokens", tmp_path / "tokens").url + "/")
    with pytest.raises(ckptd.ServerError, match="401"):
        ckptd.Client().runs()
    monkeypatch.setenv("CKPTD_TOKEN", token + "\r\n")
    assert ckptd.Client().push(MODEL, "r/v")["state"] == "committed"


def test_a_bad_file_raises_the_reason_of_the_server(client, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(st.dumps(MODEL)[:-1])
    with pytest.raises(ckptd.ServerError, match=r"model\.safetensors") as refusal:
        client.push(tmp_path / "model.safetensors", "r/v")
    assert refusal.value.status == 422
