"""patch.safetensors, judged by numpy."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support import cipher, ckpt, llms, st, tar, wire
from support.patches import assert_is_patch, bits, stepped
from support.tensors import patterned, patterned_model

SHAPES = {"embed": (600, 1024), "fc": (64, 50), "norm": (47,), "one": (), "none": (0, 4)}
HALVES = {"mesh": [["tp", 2]], "rules": [{"match": "embed", "split": [None, "tp"]}]}


def put_both(server, run, old, new):
    return [server.put(f"{run}/{n}", st.dumps(t)).json()["id"] for n, t in (("a", old), ("b", new))]


def put_in_halves(server, version, tensors):
    server.put_layout("halves", HALVES)
    ranks = [tensors | {"embed": half} for half in np.split(tensors["embed"], 2, axis=1)]
    server.put_ranks(version, ranks, "safetensors")
    server.post(f"{version}/commit?layout=halves&ranks=2")


def patches_made(server):
    return wire.metrics(server)["ckptd_patches_total"]


@pytest.mark.parametrize("dtype", ["U8", "BF16", "F32", "I64"])
@pytest.mark.parametrize("share", [0, 0.00001, 0.01, 0.3, 0.6, 1])
def test_each_tensor_takes_its_smallest_form(shared_server, dtype, share):
    old, run = patterned_model(SHAPES, dtype), f"{dtype}-{share}"
    new = stepped(old, share)
    ids = put_both(shared_server, run, old, new)
    patch = shared_server.get(f"{run}/b/patch.safetensors?against={run}/a").content
    assert_is_patch(patch, old, new)
    assert [st.header(patch)["__metadata__"][key] for key in ("from", "to")] == ids


def test_tensors_may_come_go_and_change_their_kind(shared_server):
    old = patterned_model({'go"ne': (4,), "grown": (4, 4), "turned": (2, 8), "retyped": (9,)})
    old["signs"] = np.array([0.0, np.nan] * 8, np.float32)
    new = patterned_model({"added": (3,), "empty": (0,), "grown": (6, 4), "turned": (8, 2)})
    new |= {"retyped": old["retyped"].view(np.int32), "signs": old["signs"].copy()}
    new["signs"][2] = -0.0
    put_both(shared_server, "kinds", old, new)
    assert_is_patch(
        shared_server.get("kinds/b/patch.safetensors?against=kinds/a").content, old, new
    )


@pytest.mark.concurrent
def test_large_tensors_may_change_in_one_blob_or_begin_dense(shared_server):
    base = patterned("w", (2_500_000,), "I32")
    old = {f"w{i}": base + i for i in range(4)}
    new = {name: array.copy() for name, array in old.items()}
    new["w0"][[1 << 20, 2_499_999]] += 1
    new["w1"][:300_000] += 1
    new["w3"] = stepped(old, 0.05)["w3"]
    put_both(shared_server, "large", old, new)
    assert_is_patch(
        shared_server.get("large/b/patch.safetensors?against=large/a").content, old, new
    )


@pytest.mark.parametrize("query", ["", "&layout=halves&rank=1", "&dtype=f16&exclude=fc"])
def test_the_view_applies_to_both_sides_however_each_is_stored(server, query):
    versions = {"a": patterned_model(SHAPES)}
    versions["b"] = stepped(versions["a"], 0.01)
    versions["c"] = {name: array.copy() for name, array in versions["b"].items()}
    versions["c"]["embed"][599, 1000] = 7
    # The same blobs as in "c", in each other's places.
    versions["d"] = versions["c"] | {"embed": np.roll(versions["c"]["embed"], 512, axis=1)}
    server.put("r/a", st.dumps(versions["a"]))
    for name in "bcd":
        put_in_halves(server, f"r/{name}", versions[name])
    for old, new in ("ab", "bc", "cd", "ca"):
        patch = server.get(f"r/{new}/patch.safetensors?against=r/{old}{query}").content
        assert_is_patch(patch, *(server.weights(f"r/{name}", query[1:]) for name in (old, new)))


@pytest.mark.parametrize("engine", ["vllm", "transformers"])
def test_an_engines_share_is_patched(shared_server, engine):
    config, query = llms.CONFIGS["llama"], f"engine={engine}&tp=2&rank=1"
    old = llms.weights(config)
    # Each change lies in the last of the tensors that vLLM fuses, so the others' blobs are shared.
    new = old | stepped({n: a for n, a in old.items() if re.search("v_proj|up_proj", n)}, 0.02)
    for name, tensors in (("a", old), ("b", new)):
        shared_server.put(f"{engine}/{name}", tar.dumps(llms.folder(config, tensors)))
    patch = shared_server.get(f"{engine}/b/patch.safetensors?against={engine}/a&{query}").content
    assert_is_patch(patch, *(shared_server.weights(f"{engine}/{name}", query) for name in "ab"))
    assert any(name.startswith("gaps/") for name in st.header(patch))


def test_a_patch_that_has_begun_outlives_both_versions(server):
    old = patterned_model({"sparse": (1 << 20,), "dense": (3 << 20,)})
    new = stepped(old, 0.3) | {"dense": -old["dense"]}
    put_both(server, "r", old, new)
    client, reply = wire.begin_download(server, "r/b/patch.safetensors?against=r/a")
    with client, reply:
        server.delete("r/a")
        server.get("r/b/patch.safetensors?against=r/a", 404)
        server.delete("r/b")
        server.post("/v1/admin/gc")
        assert_is_patch(reply.read(), old, new)


def test_equal_bytes_of_another_stored_type_are_compared(shared_server):
    old = patterned_model({"w": (5000,)}, "F16")
    put_both(shared_server, "types", old, {"w": old["w"].view(patterned("", (), "BF16").dtype)})
    patch = shared_server.get("types/b/patch.safetensors?against=types/a&dtype=f32").content
    assert_is_patch(patch, *(shared_server.weights(f"types/{v}", "dtype=f32") for v in "ab"))


def test_blobs_that_both_versions_share_are_not_read(local_server):
    old = {"w": patterned("w", (3 << 20,), "I32")}
    new = {"w": old["w"].copy()}
    new["w"][-5] += 1
    put_both(local_server, "r", old, new)
    local_server.stop()
    shared = old["w"][:4].tobytes()
    blobs = (local_server.data / "blobs").glob("*/*")
    next(blob for blob in blobs if blob.read_bytes().startswith(shared)).unlink()
    local_server.start()
    assert_is_patch(local_server.get("r/b/patch.safetensors?against=r/a").content, old, new)


@pytest.mark.concurrent
def test_it_is_made_once_and_downloads_as_a_file_does(server):
    old = patterned_model(SHAPES)
    new = stepped(old, 0.2) | {"added": patterned("added", (999,), "U8")}
    put_both(server, "r", old, new)
    path, chance = "r/b/patch.safetensors?against=r/a", random.Random(0)
    with ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(lambda _: server.get(path), range(8))
    assert all(other.content == first.content for other in others)
    for _ in range(20):
        start, last = sorted(chance.choices(range(len(first.content)), k=2))
        part = server.get(path, 206, headers={"Range": f"bytes={start}-{last}"})
        assert part.content == first.content[start : last + 1]
    assert patches_made(server) == 1
    server.restart()
    assert server.head(path).headers["Content-Length"] == str(len(first.content))
    server.get(path, 304, headers={"If-None-Match": first.headers["ETag"]})
    assert server.head("r/a/patch.safetensors?against=r/b").headers["ETag"] != first.headers["ETag"]


@pytest.mark.concurrent
def test_a_patch_that_needs_more_than_the_budget_is_made_alone(launch):
    server, old, new = launch("--memory-bytes", "32M"), {}, {}
    for part in range(3):
        tensors = patterned_model({f"{part}.{n}.{'n' * 4000}": (20,) for n in range(500)})
        for name, whole, own in (("a", old, tensors), ("b", new, stepped(tensors, 0.1))):
            server.put(f"r/{name}/files/model-{part + 1:05}-of-00003.safetensors", st.dumps(own))
            whole |= own
    for name in "ab":
        server.post(f"r/{name}/commit")
    with ThreadPoolExecutor(3) as pool:
        for reply in pool.map(server.get, ["r/b/patch.safetensors?against=r/a"] * 3):
            assert_is_patch(reply.content, old, new)
    assert patches_made(server) == 1


def test_a_range_never_joins_two_bases(server):
    old = patterned_model({"w": (99,)})
    put_both(server, "r", old, stepped(old, 0.1))
    rest = {"Range": "bytes=9-"}
    moving = server.get("r/b/patch.safetensors?against=r/latest", range(400, 500), headers=rest)
    server.put("r/a?replace=true", st.dumps(stepped(old, 0.2)))
    replaced = server.get("r/b/patch.safetensors?against=r/a", range(400, 500), headers=rest)
    assert moving.json()["code"] == replaced.json()["code"] == "moving_name"


def test_the_base_must_be_named_and_committed(server):
    server.put("r/b", st.dumps(patterned_model({"w": (4,)})))
    server.put("r/open/files/x", b"x")
    assert "against=" in server.get("r/b/patch.safetensors", 400).json()["detail"]
    assert "against=" in server.get("r/b/patch.safetensors?against=r/a", 404).json()["detail"]
    assert server.get("r/b/patch.safetensors?against=r/open", 409).json()["code"] == "not_committed"


def test_a_patch_of_encrypted_versions_needs_the_key_and_leaves_no_value_on_disk(server):
    old = patterned_model({"w": (4000,)}, "I64")
    new = stepped(old, 0.1)
    for name, tensors in (("a", old), ("b", new)):
        server.put(f"r/{name}", cipher.encrypt(ckpt.dumps(tensors)), headers=cipher.KEY_HEADER)
    path = "r/b/patch.safetensors?against=r/a"
    assert_is_patch(server.get(path, headers=cipher.KEY_HEADER).content, old, new)
    assert server.get(path, 403).json()["code"] == "key_required"
    assert server.get(path, 403, headers={"Checkpoint-Key": "0" * 32}).json()["code"] == "wrong_key"
    held = Path(f"/proc/{server.process.pid}/fd").iterdir()
    scratch = b"".join(fd.read_bytes() for fd in held if "ckptd-scratch" in str(fd.resolve()))
    changed = new["w"][bits(old["w"]) != bits(new["w"])]
    assert len(scratch) > changed.nbytes
    assert not any(value.tobytes() in scratch for value in changed)
