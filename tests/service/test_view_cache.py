"""Compiled views are shared between requests, and each request still gets its own answer."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from support import cipher, ckpt, llms, st, tar, wire
from support.cipher import KEY, KEY_HEADER
from support.tensors import assert_identical, patterned_model

MODEL = patterned_model({"a.weight": (8, 6), "b.weight": (4, 6)})


def split(axis):
    return {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": [None] * axis + ["tp"]}]}


def test_no_view_is_taken_for_one_that_differs_in_a_single_parameter(server):
    server.put_layout("rows", split(0))
    server.put_layout("columns", split(1))
    server.put("/v1/name-maps/upper", json={"a.*": "A.*"})
    server.put_ranks("net/v1", [MODEL, patterned_model({"a.weight": (8, 6), "b.weight": (4, 6)})])
    server.post("net/v1/commit?layout=replicated&ranks=2")
    shared = ["", "include=a.*", "exclude=a.*", "name_map=upper", "dtype=f16", "dtype=bf16"]
    shared += ["crc=true"]
    cuts = ["from=rows", "from=columns"]
    cuts += [f"layout={name}&rank={rank}" for name in ("rows", "columns") for rank in (0, 1)]
    packs = ["pack=hf", "pack=hf&shard_size=100", "pack=unified", "layout=rows", "layout=columns"]
    packs += ["layout=rows&prefix=x", "layout=rows&format=ckpt"]
    paths = [f"weights.{form}?{q}" for form in ("safetensors", "ckpt") for q in shared + cuts]
    paths += [f"weights.tar?{pack}" for pack in packs]
    paths += [f"files.tar?format=safetensors&{q}".rstrip("&") for q in [*shared, "files=rank_0/*"]]
    assert len({server.get(f"net/v1/{path}").content for path in paths}) == len(paths)


def test_a_document_that_is_replaced_under_its_name_takes_effect(server):
    server.put("net/v1", st.dumps(MODEL))
    for axis, name in enumerate(("first", "second")):
        server.put_layout("cut", split(axis))
        server.put("/v1/name-maps/map", json={"a.weight": name})
        halves = {key: np.split(value, 2, axis)[1] for key, value in MODEL.items()}
        halves[name] = halves.pop("a.weight")
        query = "name_map=map&layout=cut&rank=1"
        assert_identical(server.weights("net/v1", query), halves)
        assert server.get(f"net/v1/tensors/{name}?{query}").content == halves[name].tobytes()
        server.delete("/v1/layouts/cut")
        server.delete("/v1/name-maps/map")
        server.get(f"net/v1/weights.safetensors?{query}", 404)


def test_a_borrowed_config_follows_its_tag(server):
    server.put("net/v1", st.dumps(MODEL))
    for number in range(2):
        config = json.dumps({"number": number}).encode()
        files = {"config.json": config, "model.safetensors": st.dumps(MODEL)}
        server.put(f"configs/v{number}", tar.dumps(files))
        packed = server.get("net/v1/weights.tar?pack=hf&config=configs/latest").content
        assert json.loads(tar.loads(packed)["config.json"]) == {"number": number}


def test_an_open_version_is_served_as_it_is_now(server):
    files = {}
    for name in ("a.txt", "b.txt"):
        files[name] = name.encode()
        server.put(f"net/v1/files/{name}", files[name])
        assert tar.loads(server.get("net/v1/files.tar").content) == files


def test_cached_views_do_not_keep_a_deleted_version_or_outlive_it(server):
    for step in ("first", "second"):
        model = patterned_model({"w": (300, 100)}, step=step)
        data = st.dumps(model)
        server.put("net/v1", data)
        assert_identical(server.weights("net/v1"), model)
        assert server.get("net/v1/files/model.safetensors").content == data
        assert server.get("/hub/net/resolve/v1/model.safetensors").content == data
        packed = tar.loads(server.get("net/v1/weights.tar?pack=hf").content)
        assert_identical(st.loads(packed["model.safetensors"]), model)
        server.delete("net/v1", (200, 204))
        server.post("/v1/admin/gc")
        assert server.stored_bytes() == 0
    assert wire.metrics(server)["ckptd_memory_cache_bytes"] > 0


def test_a_view_that_was_made_with_the_key_is_not_served_without_it(server):
    server.put(
        "net/v1",
        cipher.encrypt(ckpt.dumps(MODEL | {"note": "secret"}), KEY, "AES-GCM"),
        headers=KEY_HEADER,
    )
    paths = ["weights.safetensors", "weights.safetensors?crc=true", "weights.tar?pack=hf"]
    paths += ["files.tar?format=safetensors", "tensors/note", "plan", "weights.ckpt.sha256"]
    for path in paths:
        server.get(f"net/v1/{path}", headers=KEY_HEADER)
        assert server.get(f"net/v1/{path}", 403).json()["code"] == "key_required"
        wrong = {"Checkpoint-Key": KEY[::-1].hex()}
        assert server.get(f"net/v1/{path}", 403, headers=wrong).json()["code"] == "wrong_key"
    assert b"secret" not in server.get("/hub/net/resolve/v1/model.safetensors", 403).content


def test_each_reader_of_one_view_gets_its_own_output_key(server):
    server.put("net/v1", st.dumps(MODEL))
    plain = server.get("net/v1/weights.ckpt").content
    for key in (KEY, KEY[::-1]):
        reply = server.get("net/v1/weights.ckpt", headers={"Checkpoint-Output-Key": key.hex()})
        assert cipher.decrypt(reply.content, key) == plain


def test_readers_of_more_views_than_the_cache_holds_get_the_right_bytes(launch):
    server = launch("--memory-bytes", "32M")
    server.put("net/v1", st.dumps(patterned_model({f"w{i}": (2, 2) for i in range(6000)})))
    server.put_layout("rows", split(0))
    forms = ["weights.ckpt?crc=true&rank=0", "weights.safetensors?crc=true&rank=1", "weights.tar?"]
    paths = [f"net/v1/{form}&layout=rows&exclude=w{i}" for form in forms for i in range(3)]
    wholes = {path: server.get(path).content for path in paths}

    def read_ranges(seed):
        chance = random.Random(seed)
        for path in chance.choices(paths, k=6):
            start = chance.randrange(len(wholes[path]))
            part = server.get(path, 206, headers={"Range": f"bytes={start}-"})
            assert part.content == wholes[path][start:]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read_ranges, range(4)))
    assert 0 < wire.metrics(server)["ckptd_memory_cache_bytes"] <= 32 << 20


def test_slices_of_an_engine_s_joined_tensors_are_those_of_the_whole(server):
    chance = random.Random(1)
    for name in ("qwen2", "mixtral", "llama-awq"):
        server.put(f"{name}/v1", tar.dumps(llms.folder(llms.config_for(name, "vllm"))))
        query = "engine=vllm&tp=2&rank=1&dtype=f16"
        for tensor, whole in server.weights(f"{name}/v1", query).items():
            if whole.ndim == 0 or ".1." in tensor:
                continue
            bounds = [sorted(chance.sample(range(length + 1), 2)) for length in whole.shape]
            text = ",".join(f"{start}:{end}" for start, end in bounds)
            part = server.get(f"{name}/v1/tensors/{tensor}?{query}&slice={text}")
            assert part.content == whole[tuple(slice(*pair) for pair in bounds)].tobytes(), tensor


def test_diff_takes_the_same_model_of_the_other_side_if_that_has_one(server):
    changed = MODEL | patterned_model({"b.weight": (4, 6)}, step="later")
    top, early = st.dumps(changed), st.dumps(MODEL)
    both = {"model.safetensors": top, "checkpoint-5/model.safetensors": early}
    server.put("net/both", tar.dumps(both))
    server.put("net/again", tar.dumps(both))
    server.put("net/top", top)
    for query, expected in {
        "against=net/top": [],
        "against=net/top&model=checkpoint-5": ["b.weight"],
        "against=net/again&model=checkpoint-5": [],
    }.items():
        assert server.get(f"net/both/diff?{query}").json()["changed"] == expected
    server.get("net/top/diff?against=net/both&model=checkpoint-5", 404)
