"""Tars of converted files, rank files, unified safetensors and Hugging Face folders."""

import json
import subprocess

import numpy as np
import pytest

from support import cipher, ckpt, st, strategy, tar
from support.server import FORMATS
from support.strategy import Cut
from support.tensors import assert_identical, patterned, patterned_model

WEIGHTS = patterned_model({"a.w": (24, 8), "b.w": (8, 24), "c.w": (24, 4), "norm": (8,)})
STEP = {"step_num": np.array(9)}
CONFIG = {"config.json": b'{"model_type": "net"}', "tokenizer.json": b"{}"}


def tp(size):
    maps = {"a.w": (0, -1), "b.w": (-1, 0), "c.w": (0, -1), "norm": (-1,)}
    return {name: Cut((size,), tensor_map) for name, tensor_map in maps.items()}


def folder_at(server, path, **options):
    return tar.loads(server.get(path, **options).content)


def indexed(folder, index_name):
    """The tensors of a folder of shards, each from the file that the index names."""
    weight_map = json.loads(folder[index_name])["weight_map"]
    return {name: st.loads(folder[path])[name] for name, path in weight_map.items()}


@pytest.fixture(scope="module")
def store(shared_server):
    """job/v1 is a MindSpore job of two ranks, and base/v1 a Hugging Face folder of two shards."""
    ranks = strategy.shares(WEIGHTS | STEP, tp(2))
    job = {f"rank_{rank}/net.CKPT": ckpt.dumps(share) for rank, share in enumerate(ranks)}
    shared_server.put("job/v1", tar.dumps(job | {"strategy.ckpt": strategy.as_protobuf(tp(2))}))
    places = {name: f"m-{number % 2}.safetensors" for number, name in enumerate(WEIGHTS)}
    base = {
        path: st.dumps({name: WEIGHTS[name] for name in WEIGHTS if places[name] == path})
        for path in places.values()
    }
    index = {"metadata": {"total_size": 1952}, "weight_map": places}
    base |= {"model.safetensors.index.json": json.dumps(index).encode(), "optimizer.pt": b"pickle"}
    shared_server.put("base/v1", tar.dumps(base | CONFIG))
    shared_server.put_layout("tp12", strategy.as_protobuf(tp(12)))
    shared_server.put("/v1/name-maps/long", json={"*.w": "*.weight"})
    return shared_server


@pytest.mark.parametrize("form", FORMATS)
def test_a_pack_of_ranks_holds_each_ranks_own_download(store, form):
    folder = folder_at(store, f"job/v1/weights.tar?pack=ranks&layout=tp12&format={form}")
    assert list(folder) == [f"rank_{rank}/checkpoint_{rank}.{form}" for rank in range(12)]
    for rank, data in enumerate(folder.values()):
        assert_identical(FORMATS[form].loads(data), strategy.share(WEIGHTS | STEP, tp(12), rank))
        assert data == store.get(f"job/v1/weights.{form}?layout=tp12&rank={rank}").content


def test_gnu_tar_unpacks_long_names(store, tmp_path):
    prefix = "p" * 120
    archive = store.get(f"job/v1/weights.tar?pack=ranks&layout=source&prefix={prefix}").content
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    unpacked = st.loads((tmp_path / f"rank_1/{prefix}1.safetensors").read_bytes())
    assert_identical(unpacked, strategy.share(WEIGHTS | STEP, tp(2), 1))


def test_unified_parts_are_balanced_and_scalars_stand_apart(store):
    folder = folder_at(store, "job/v1/weights.tar?pack=unified&shard_size=1K")
    assert_identical(indexed(folder, "param_name_map.json"), WEIGHTS)
    assert set(st.loads(folder["part0.safetensors"])) == {"a.w", "c.w"}
    assert set(st.loads(folder["part1.safetensors"])) == {"b.w", "norm"}
    assert_identical(st.loads(folder["hyper_param.safetensors"]), STEP)
    total = json.loads(folder["param_name_map.json"])["metadata"]["total_size"]
    assert total == sum(value.nbytes for value in WEIGHTS.values())


def test_a_hugging_face_pack_borrows_its_config_and_indexes_its_shards(store):
    query = "pack=hf&config=base/v1&exclude=step_num&shard_size=1200"
    folder = folder_at(store, f"job/v1/weights.tar?{query}")
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    assert set(folder) == {*CONFIG, *shards, "model.safetensors.index.json"}
    assert folder["config.json"] == CONFIG["config.json"]
    assert_identical(indexed(folder, "model.safetensors.index.json"), WEIGHTS)
    assert all(st.header(folder[shard])["__metadata__"] == {"format": "pt"} for shard in shards)
    assert set(folder_at(store, "base/v1/weights.tar?pack=hf")) == {*CONFIG, "model.safetensors"}
    store.get("base/v1/weights.tar?pack=hf&config=job/v1", 422)


def test_the_etag_covers_a_borrowed_config(store):
    path, etags = "job/v1/weights.tar?pack=hf&config=lender/latest", set()
    for number in (1, 2):
        files = {"top/config.json": b'{"n": %d}' % number, "top/model.ckpt": ckpt.dumps(STEP)}
        store.put(f"lender/v{number}", tar.dumps(files))
        assert folder_at(store, path)["config.json"] == files["top/config.json"]
        etags.add(store.head(path).headers["ETag"])
    assert len(etags) == 2
    assert store.get(path, 409, headers={"Range": "bytes=5-"}).json()["code"] == "moving_name"


def test_each_file_is_converted_on_its_own(store):
    folder = folder_at(store, "job/v1/files.tar?format=safetensors")
    assert set(folder) == {"rank_0/net.safetensors", "rank_1/net.safetensors", "strategy.ckpt"}
    share = strategy.share(WEIGHTS | STEP, tp(2), 1)
    renamed = {name.replace(".w", ".weight"): value for name, value in share.items()}
    assert_identical(st.loads(folder["rank_1/net.safetensors"]), share)
    picked = folder_at(store, "job/v1/files.tar?format=safetensors&name_map=long&files=rank_1/*")
    assert set(picked) == {"rank_1/net.safetensors"}
    assert_identical(st.loads(picked["rank_1/net.safetensors"]), renamed)
    store.get("job/v1/files.tar?files=rank_9/*", 422)


def test_a_converted_folder_has_an_index_that_fits_it(store):
    assert folder_at(store, "base/v1/files.tar?format=safetensors") == folder_at(
        store, "base/v1/files.tar"
    )
    store.put("base/v2", store.get("base/v1/files.tar?format=ckpt&name_map=long").content)
    assert_identical(store.weights("base/v2"), store.weights("base/v1", "name_map=long"))
    fewer = folder_at(store, "base/v1/files.tar?exclude=*.w")
    assert_identical(indexed(fewer, "model.safetensors.index.json"), {"norm": WEIGHTS["norm"]})


def test_two_files_never_become_one(store):
    files = {"m.ckpt": ckpt.dumps(WEIGHTS), "m.safetensors": st.dumps(WEIGHTS)}
    store.put("twins/v1?files=m.ckpt", tar.dumps(files))
    assert "m.ckpt" in store.get("twins/v1/files.tar?format=ckpt", 409).json()["detail"]


def test_an_open_version_gives_its_files_and_no_view(store):
    store.put("draft/v1/files/m.ckpt", ckpt.dumps(WEIGHTS))
    assert folder_at(store, "draft/v1/files.tar") == {"m.ckpt": ckpt.dumps(WEIGHTS)}
    for path in ("files.tar?format=safetensors", "weights.tar?pack=hf", "tensors", "plan"):
        store.get(f"draft/v1/{path}", 409)


@pytest.mark.parametrize("mode", cipher.MAGICS)
def test_an_output_key_encrypts_every_frame_afresh(store, mode):
    big = {"w": patterned("big", (700, 1000))}
    store.put("big/v1", st.dumps(big))
    key = {"Checkpoint-Output-Key": cipher.KEY.hex()}
    replies = [store.get(f"big/v1/weights.ckpt?crc=true&cipher={mode}", headers=key) for _ in "ab"]
    frames = [frame for reply in replies for frame in cipher.frames(reply.content)]
    assert {frame[0] for frame in frames} == {mode}
    assert len({frame[1][:12] for frame in frames}) == len(frames) > 2
    assert "ETag" not in replies[0].headers
    assert cipher.decrypt(replies[0].content) == ckpt.dumps(big, crc=True)
    store.get("big/v1/weights.ckpt.sha256", 400, headers=key)
    store.get("big/v1/weights.safetensors", 400, headers=key)


def test_encrypted_ranks_are_packed_under_another_key(store):
    store.put_layout("tp2", strategy.as_protobuf(tp(2)))
    for rank, share in enumerate(strategy.shares(WEIGHTS, tp(2))):
        sealed = cipher.encrypt(ckpt.dumps(share), mode="AES-CBC", frame_size=333)
        store.put(f"secret/v1/files/rank_{rank}/m.ckpt", sealed, headers=cipher.KEY_HEADER)
    store.post("secret/v1/commit?layout=tp2&ranks=2")
    for path in ("weights.tar?pack=hf", "files.tar?format=ckpt", "tensors/norm", "plan"):
        assert store.get(f"secret/v1/{path}", 403).json()["code"] == "key_required"
    assert len(store.get("secret/v1/tensors").json()["tensors"]) == len(WEIGHTS)

    other = bytes(range(32))
    keys = cipher.KEY_HEADER | {"Checkpoint-Output-Key": other.hex()}
    folder = folder_at(store, "secret/v1/weights.tar?layout=tp12&format=ckpt", headers=keys)
    opened = ckpt.loads(cipher.decrypt(folder["rank_7/checkpoint_7.ckpt"], other))
    assert_identical(opened, strategy.share(WEIGHTS, tp(12), 7))
    same = store.get("secret/v1/diff?against=base/v1", headers=cipher.KEY_HEADER).json()
    assert same["unchanged"] == len(WEIGHTS)
