"""Older versions shrink, and what a client sees of them stays the same."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import blobs, cipher, ckpt, st, steps
from support.steps import compress, decodes, metric, put_run, saved
from support.tensors import NUMPY_TYPES, assert_identical, patterned, patterned_model

SMALL = {"a": (200, 200), "b": (160, 256), "norm": (64,)}
# The master of "wide" takes three blobs, and its copy two.
LARGE = {"wide": (1100, 2048), "a": (200, 200)}
COLUMNS = {"mesh": [["tp", 4]], "rules": [{"match": "*", "split": [None, "tp"]}]}


def size_of(tensors):
    return sum(array.nbytes for array in tensors.values())


def assert_all_read(server, versions):
    for name, tensors in versions.items():
        assert_identical(server.weights(name), tensors)


def test_older_steps_shrink_and_nothing_else_changes(server):
    versions = put_run(server, [steps.weights(LARGE, step) for step in range(6)])
    server.put_layout("columns", COLUMNS)
    places = ["r/2", "r/2/weights.ckpt", "r/2/weights.safetensors?layout=columns&rank=3"]
    places += ["r/2/files/model.safetensors", "r/3/patch.safetensors?against=r/2", "r/1/stats"]

    def answers():
        return [(r.headers.get("ETag"), r.content) for r in map(server.get, places)]

    before, raw = answers(), server.stored_bytes()
    assert compress(server) == raw - server.stored_bytes()
    assert server.stored_bytes() < 2 * size_of(versions["r/0"])
    assert compress(server) == 0
    assert decodes(server, "r/4") and not decodes(server, "r/5")
    assert answers() == before
    assert_all_read(server, versions)
    blobs.assert_sound(server)


def test_the_status_and_the_metrics_say_what_each_means_saved(server):
    frozen = patterned_model({"frozen": (300, 300)})
    versions = put_run(server, [steps.state(LARGE, step) | frozen for step in range(3)])
    compress(server)
    status, copies = server.get("/v1/status").json(), size_of(steps.weights(LARGE, 0))
    means = status["saved_bytes"]
    assert status["logical_bytes"] - status["stored_bytes"] == sum(means.values())
    assert 0.999 * 2 * copies < means["casts"] < 2 * copies
    assert means["differences"] > 0.45 * 2 * copies and means["planes"] > 0
    assert means["deduplication"] >= 2 * size_of(frozen)
    assert means == {by: metric(server, f'ckptd_saved_bytes{{by="{by}"}}') for by in means}
    assert status["compression"]["last"]["error"] is None
    server.restart()
    assert_all_read(server, versions)


def test_masters_shrink_as_much_with_their_copies_as_without(launch):
    def saved_by_differences(with_copies):
        server = launch()
        for step in range(4):
            save = {}
            for name, shape in SMALL.items():
                noise = patterned(f"{name} noise {step}", shape) * np.float32(1e-4)
                save[f"fp32.{name}"] = patterned(name, shape) + noise
                if with_copies:
                    save[name] = save[f"fp32.{name}"].astype(steps.BF16)
            server.put(f"r/{step}", st.dumps(save), 201)
            compress(server)
        return saved(server)["differences"]

    assert saved_by_differences(True) == saved_by_differences(False) > 0


def test_a_step_that_is_saved_twice_is_still_a_difference(server):
    saves = [steps.weights(SMALL, step) for step in (0, 1, 1, 1, 2)]
    for number, save in enumerate(saves):
        server.put(f"r/{number}", st.dumps(save), 201)
        compress(server)
    assert saved(server)["differences"] > 0.9 * size_of(saves[0])


def test_a_layer_that_was_frozen_for_long_is_the_base_of_its_next_step(server):
    versions = put_run(server, [steps.weights(SMALL, step) for step in [0] * 7 + [1, 2]])
    compress(server)
    assert saved(server)["differences"] > 0.9 * size_of(versions["r/7"])
    assert_all_read(server, versions)


def test_a_copy_that_only_seems_rounded_from_a_master_keeps_its_own_values(server):
    first = steps.state(SMALL, 0)
    first["a"].view("u2").flat[1::7] ^= 1
    first["b"].view("u2").flat[-1] ^= 1
    versions = put_run(server, [first, steps.state(SMALL, 1)])
    compress(server)
    server.restart()
    assert_all_read(server, versions)


@pytest.mark.parametrize("form", [ckpt, st], ids=["ckpt", "safetensors"])
def test_rank_files_that_are_named_by_their_step_find_their_twins(server, form):
    server.put_layout("columns", COLUMNS)
    shapes, suffix = {"w": (200, 1024)}, "ckpt" if form is ckpt else "safetensors"
    for step in range(8, 12):
        for rank, share in enumerate(np.split(steps.weights(shapes, step)["w"], 4, 1)):
            path = f"r/{step}/files/rank_{rank}/net_rank_{rank}-{step}_1.{suffix}"
            server.put(path, form.dumps({"w": share}))
        server.post(f"r/{step}/commit?layout=columns&ranks=4")
    compress(server)
    assert saved(server)["differences"] > 0.9 * 2 * 200 * 1024 * 2
    assert_all_read(server, {f"r/{step}": steps.weights(shapes, step) for step in range(8, 12)})


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_every_dtype_and_bit_pattern_comes_back(shared_server, dtype):
    kind = NUMPY_TYPES[dtype]
    noise = patterned("noise", (70_001 * kind.itemsize,), "U8") & (1 if dtype == "BOOL" else 255)
    saves = [noise & 0x8F, noise & 0x8F, noise & 0x8F, noise, noise[::-1].copy()]
    saves[1][::97] ^= 1
    saves[2][::3] ^= 1
    versions = put_run(shared_server, [{"w": save.view(kind)} for save in saves], dtype.lower())
    assert compress(shared_server) > 0
    assert_all_read(shared_server, versions)


def test_tagged_and_newest_versions_are_stored_raw_again(server):
    versions = put_run(server, [steps.state(SMALL, step) for step in range(5)])
    server.put("/v1/tags/r/first", json={"version": "1"})
    server.put("r/logs/files/loss.txt", b"0.5")
    server.post("r/logs/commit")
    compress(server)
    assert [decodes(server, name) for name in versions] == [True, False, True, True, False]

    server.put("/v1/tags/r/first", json={"version": "0"})
    server.delete("r/4")
    del versions["r/4"]
    compress(server)
    assert [decodes(server, name) for name in versions] == [False, True, True, False]
    assert_all_read(server, versions)
    blobs.assert_sound(server)


def test_an_upload_of_compressed_bytes_is_raw_and_later_shrinks_again(server):
    versions = put_run(server, [steps.weights(SMALL, step) for step in range(4)])
    compress(server)
    small = server.stored_bytes()
    server.put("other/open/files/model.ckpt", ckpt.dumps(versions["r/1"]))
    compress(server)
    assert not decodes(server, "r/1")
    server.delete("other")
    server.post("/v1/admin/gc")
    compress(server)
    assert server.stored_bytes() == small


def test_at_the_cap_compressed_bytes_can_be_uploaded_again(launch):
    server = launch()
    versions = put_run(server, [steps.weights(SMALL, step) for step in range(4)])
    compress(server)
    server.flags = ["--max-bytes", str(server.stored_bytes() + 1000)]
    server.restart()
    server.put("other/v", st.dumps(versions["r/1"]), 201)
    assert server.post("/v1/admin/compress", 507).json()["code"] == "no_space"
    assert server.get("/v1/status").json()["free_bytes"] == 1000
    assert_all_read(server, versions | {"other/v": versions["r/1"]})


def test_compress_off_starts_nothing_and_still_reads(server):
    versions = put_run(server, [steps.weights(SMALL, step) for step in range(3)])
    compress(server)
    server.flags = ["--compress", "off"]
    server.restart()
    versions |= put_run(server, [steps.weights(SMALL, step) for step in (7, 8)], "later")
    assert compress(server) == 0
    assert server.get("/v1/status").json()["compression"]["enabled"] is False
    assert_all_read(server, versions)


def test_encrypted_files_stay_as_they_were_sent(server):
    for step in range(3):
        body = cipher.encrypt(ckpt.dumps(steps.weights(SMALL, step)))
        server.put(f"r/{step}", body, headers=cipher.KEY_HEADER)
    assert compress(server) == 0


def test_a_run_that_moves_fast_gets_new_bases(server):
    shapes = {"w": (256, 256)}
    saves = [steps.weights(shapes, step) for step in (0, 1, 2)]
    saves += [steps.weights(shapes, step) for step in (90_000, 90_001, 90_002, 90_003)]
    put_run(server, saves)
    compress(server)
    assert server.stored_bytes() < 2.7 * size_of(saves[0])


@pytest.mark.parametrize("seed", range(3))
def test_steps_go_in_any_order_and_previews_are_exact(server, seed):
    rng, rate = random.Random(seed), 10.0 ** (seed - 5)
    make = [steps.weights, steps.state, steps.state][seed]
    versions = put_run(server, [make(SMALL, step, rate) for step in range(7)])
    # The copies outlive their masters, and the masters their bases.
    lone = [steps.weights(SMALL, 3, rate), patterned_model({"w": (4,)})]
    versions |= put_run(server, lone, "z")
    compress(server)
    for name in rng.sample(sorted(versions), len(versions)):
        server.post("/v1/admin/gc")
        run, step = name.split("/")
        before = server.stored_bytes()
        listed = {v["name"]: v["exclusive_bytes"] for v in server.get(run).json()["versions"]}
        promised = server.delete(f"{name}?dry_run=true", 200).json()["freed_bytes"]
        server.delete(name)
        del versions[name]
        assert server.post("/v1/admin/gc?dry_run=true").json()["freed_bytes"] == promised
        server.post("/v1/admin/gc")
        assert before - server.stored_bytes() == promised == listed[step]
        assert_all_read(server, versions)
        compress(server)
        status = server.get("/v1/status").json()
        assert status["stored_bytes"] <= status["logical_bytes"]
    assert server.stored_bytes() == 0
    blobs.assert_sound(server)


def test_ranks_that_read_together_decode_each_blob_once(server):
    versions = put_run(server, [steps.weights(LARGE, step) for step in range(3)])
    server.put_layout("columns", COLUMNS)
    compress(server)
    server.restart()

    def read(rank):
        share = {k: np.split(v, 4, 1)[rank % 4] for k, v in versions["r/1"].items()}
        assert_identical(server.weights("r/1", f"layout=columns&rank={rank % 4}"), share)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, range(8)))
    size = size_of(versions["r/1"])
    assert metric(server, "ckptd_decoded_bytes_total") == 2 * size  # With their bases.
    assert metric(server, "ckptd_memory_blob_bytes") <= size


@pytest.mark.concurrent
def test_readers_of_many_steps_fit_a_small_budget_while_blobs_move(launch):
    server = launch("--memory-bytes", "32M")
    versions = put_run(server, [steps.state({"wide": LARGE["wide"]}, step) for step in range(5)])

    def read(name):
        for _ in range(3):
            assert_identical(server.weights(name), versions[name])

    with ThreadPoolExecutor(10) as pool:
        readers = [pool.submit(read, name) for name in [*versions] * 2]
        for step in "012":
            compress(server)
            server.put("/v1/tags/r/moving", json={"version": step})
        for reader in readers:
            reader.result()
    assert metric(server, "ckptd_memory_blob_bytes") <= 24 << 20
    assert server.get("/v1/status").json()["damaged_blobs"] == 0
