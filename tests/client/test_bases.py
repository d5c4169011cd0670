"""Uploads that leave out what a base has, judged by the bytes on the wire and those stored."""

import os
import subprocess
import sys
import time

import ml_dtypes
import numpy as np
import pytest

import ckptd
from ckptd.cli import main
from ckptd.payload import MemoryPayload, tensors_payload
from ckptd.saver import Saver
from ckptd.spans import reading, zip_spans
from ckptd.spool import SaveInfo
from support import archives, backends, blobs, cipher, ckpt, st, torch_files, wire
from support.server import ROOT, wait_until
from support.tensors import assert_identical, patterned, patterned_model

MIB = 1 << 20
SHAPES = {"embed": (MIB + 9000,), "fc": (300, 200), **{f"norm{n}": (500,) for n in range(8)}}
FROZEN = patterned_model(SHAPES)
HEAD_SIZE = 400_000


def step(number):
    return {**FROZEN, "head": patterned(f"head{number}", (HEAD_SIZE // 4,))}


SIZE = sum(array.nbytes for array in step(0).values())


@pytest.fixture
def client(relay):
    with ckptd.Client(relay.url) as client:
        yield client


@pytest.fixture
def sent(relay):
    """Calls a function, and returns how many bytes went to the server meanwhile."""

    def measure(action, *args, **options):
        before = relay.carried["up"]
        action(*args, **options)
        return relay.carried["up"] - before

    return measure


@pytest.mark.parametrize("verify", [True, False])
def test_a_push_sends_only_the_tensors_that_changed(server, client, sent, verify):
    client.verify, seen = verify, []
    assert sent(client.push, step(1), "team/r/v1") > SIZE
    moved = {"a longer name": FROZEN["embed"], **step(2)}
    del moved["embed"]
    options = {"progress": lambda *both: seen.append(both)}
    assert HEAD_SIZE < sent(client.push, moved, "team/r/v2", **options) < 1.02 * HEAD_SIZE
    assert seen[-1][0] == seen[-1][1] > SIZE
    assert_identical(server.weights("team~r/v2"), moved)


def test_base_names_another_version_or_none(server, client, sent):
    client.push(step(1), "r/v1")
    client.push({"other": np.zeros(5000)}, "r/v2")
    assert sent(client.push, step(1), "r/v3", base="v1") < 5000
    assert sent(client.push, step(1), "fork/v1", base="r/v1") < 5000
    assert sent(client.push, step(1), "r/v4", base=None) > SIZE
    assert sent(client.push, step(1), "r/v5", base="r/gone") > SIZE
    for version in ("r/v3", "fork/v1", "r/v4", "r/v5"):
        assert_identical(server.weights(version), step(1))


def test_a_change_far_into_a_tensor_is_sent(server, client, sent):
    client.push(step(1), "r/v1")
    new = {name: array.copy() for name, array in step(1).items()}
    new["fc"][-1, -1], new["embed"][-1], new["norm3"][-1] = 5, 6, 7
    assert sent(client.push, new, "r/v2") < new["fc"].nbytes + 45_000
    assert_identical(server.weights("r/v2"), new)


def test_tensors_that_repeat_past_the_size_of_the_base_are_sent(server, client, sent):
    client.push({"a": FROZEN["fc"]}, "r/v1")
    new = dict.fromkeys("abc", FROZEN["fc"])
    assert sent(client.push, new, "r/v2") < 2.1 * FROZEN["fc"].nbytes
    assert_identical(server.weights("r/v2"), new)


FORMS = {
    "safetensors": lambda tensors, note: st.dumps(tensors, {"note": note}),
    "ckpt": lambda tensors, note: ckpt.dumps({"note": note, **tensors}, crc=True),
    "pt": lambda tensors, note: torch_files.dumps({"note": note, **tensors}),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_are_matched_under_other_names_and_after_a_longer_header(
    server, client, sent, tmp_path, form
):
    for number in (1, 2):
        path = tmp_path / f"net-{number}.{form}"
        path.write_bytes(FORMS[form](step(number), "n" * 300 * number))
        count = sent(client.push, path, f"r/v{number}")
    assert count < 1.1 * HEAD_SIZE
    assert server.get(f"r/v2/files/{path.name}").content == path.read_bytes()


@pytest.mark.parametrize("zip64", [False, True])
def test_the_storages_of_torch_save_are_found_wherever_they_moved(server, client, sent, zip64):
    client.upload_file(torch_files.dumps(step(1), zip64=zip64), "r/v1", "net-9.pt")
    client.commit("r/v1")
    moved = {
        "first": np.ones(77, "f4"),
        **dict(reversed(step(2).items())),
        "last": np.ones(9, "f4"),
    }
    data = torch_files.dumps(moved, zip64=zip64)
    assert sent(client.upload_file, data, "r/v2", "net-10.pt") < 1.1 * HEAD_SIZE
    client.commit("r/v2")
    assert_identical(server.weights("r/v2"), moved)


def test_a_damaged_zip_has_no_spans_outside_it():
    whole = torch_files.dumps({"w": np.ones(9, "f4")}, zip64=True)
    for at in range(len(whole)):
        for data in (whole[:at], whole[:at] + b"\xff" + whole[at + 1 :]):
            with reading(MemoryPayload([data])) as read:
                spans = zip_spans(read, len(data))
            assert all(0 <= start <= start + size <= len(data) for start, size, _ in spans)


def test_a_folder_finds_tensors_that_moved_to_another_shard(server, sent, relay, tmp_path):
    def push(number, first_shard, *flags):
        folder, tensors = tmp_path / str(number), step(number)
        folder.mkdir()
        shards = [{name: tensors.pop(name) for name in first_shard}, tensors]
        for at, shard in enumerate(shards):
            (folder / f"part-{number}-{at}.safetensors").write_bytes(st.dumps(shard))
        assert main(["--url", relay.url, "push", str(folder), f"r/v{number}", *flags]) == 0
        assert_identical(server.weights(f"r/v{number}"), step(number))

    push(1, ["embed"])
    assert sent(push, 2, ["fc", "head"]) < 1.03 * HEAD_SIZE
    assert sent(push, 3, ["fc"], "--no-base") > SIZE
    assert sent(push, 4, ["fc"], "--base", "r/v1") < 1.03 * HEAD_SIZE


def test_a_rank_finds_its_file_of_the_last_step(server, client, sent):
    def save(number):
        for rank in range(6):
            tensors = patterned_model({"w": (20_000,)}, step=rank)
            client.upload_file(ckpt.dumps(tensors), f"r/s{number}", f"rank_{rank}/n-{number}.ckpt")
        client.commit(f"r/s{number}", layout="rows")

    server.put_layout("rows", {"mesh": [["tp", 6]], "rules": [{"match": "*", "split": ["tp"]}]})
    save(1)
    assert sent(save, 2) < 20_000
    assert_identical(server.weights("r/s2"), server.weights("r/s1"))


def test_the_ranks_of_a_saver_send_only_what_changed(server, client, sent, tmp_path):
    savers = [Saver(client, "r", tmp_path / "spool", exit_timeout=0) for _ in range(2)]

    def save(number):
        slices, options = dict.fromkeys(step(0), "whole"), {"layout": "replicated"}
        for rank, saver in enumerate(savers):
            info = SaveInfo(number, "a", rank, 2, time.time(), options=options, slices=slices)
            saver.submit(info, {f"rank_{rank}/model.safetensors": tensors_payload(step(number))})
        for saver in savers:
            saver.wait(60)

    save(1)
    # Most of the rest is the ranks' digests, and their asking for each other's.
    assert sent(save, 2) < 1.5 * HEAD_SIZE
    assert_identical(server.weights("r/step-2"), step(2))
    for saver in savers:
        saver.close()


def test_a_version_of_the_first_format_is_a_base(launch, tmp_path):
    archives.unpack(ROOT / "tests/fixtures/format/1.tar.gz", tmp_path)
    server = launch(home=tmp_path, backend=backends.LOCAL)
    client = ckptd.Client(server.url)
    manifests = [client.find(f"{run['name']}/latest") for run in client.runs()]
    size, path, base = max(
        (file["bytes"], file["path"], f"{manifest['run']}/latest")
        for manifest in filter(None, manifests)
        for file in manifest["files"]
    )
    data = client.read_file(base, path)
    client.upload_file(data, "again/v", path, base=base)
    assert wire.metrics(server)["ckptd_upload_base_bytes_total"] > 0.95 * size
    assert client.read_file("again/v", path) == data


def test_a_broken_delta_continues(server, client, sent, relay):
    client.push(step(1), "r/v1")
    new = {"first": patterned("first", (6 * MIB,)), **step(2)}
    client.close()
    relay.faults["up"] = [(22 * MIB, "cut")]
    assert sent(client.push, new, "r/v2") < 40 * MIB
    assert not relay.faults["up"]
    assert_identical(server.weights("r/v2"), new)
    assert "bad_base" not in server.log() and "digest_mismatch" not in server.log()


def test_a_base_that_goes_after_its_digests_were_read_is_done_without(server, client, monkeypatch):
    client.push(step(1), "r/v1")
    find = ckptd.bases.Base.delta
    monkeypatch.setattr(ckptd.bases.Base, "delta", lambda *a: (find(*a), server.delete("r/v1"))[0])
    client.push(step(2), "r/v2")
    assert_identical(server.weights("r/v2"), step(2))
    wait_until(lambda: "bad_base" in server.log())


def test_a_push_heals_a_damaged_base(local_server):
    ckptd.Client(local_server.url).push(step(1), "r/v1")
    local_server.stop()
    blobs.flip_bit(blobs.holding(local_server, FROZEN["embed"]))
    local_server.start()
    ckptd.Client(local_server.url).push(step(2), "r/v2")
    for number in (1, 2):
        assert_identical(local_server.weights(f"r/v{number}"), step(number))


def test_an_encrypted_or_forbidden_base_is_done_without(launch, tmp_path):
    (tmp_path / "tokens").write_text("root-5f1c admin\njob-0c3d write mine\n")
    server = launch("--tokens", tmp_path / "tokens")
    (tmp_path / "net.ckpt").write_bytes(cipher.encrypt(ckpt.dumps(step(1))))
    root = ckptd.Client(server.url, "root-5f1c", key=cipher.KEY)
    root.push(tmp_path / "net.ckpt", "theirs/sealed")
    root.push(step(1), "theirs/v1")
    ckptd.Client(server.url, "job-0c3d").push(step(1), "mine/v1", base="theirs/v1")
    for version in ("theirs/v1", "mine/v1"):
        assert_identical(root.load(version), step(1))


def test_being_a_base_does_not_hold_up_retention(server, client):
    client.set_retention("r", keep_last=1)
    publisher = client.publisher("r")
    client.push(step(1), "r/v1")
    client.push(step(2), "r/v2")
    publisher.publish("v3", step(3))
    publisher.publish("v4", step(4))
    wait_until(lambda: server.post("/v1/admin/gc") and server.committed("r") == ["v4"])


def nudge(tensors, share, seed):
    """Flips the lowest bit of that share of the elements, in place."""
    chance = np.random.default_rng(seed)
    for array in tensors.values():
        lowest = array.reshape(-1).view("u1")[:: array.itemsize]
        lowest[chance.random(lowest.size) < share] ^= 1


def test_a_publisher_sends_only_the_elements_that_changed(server, client, sent):
    weights = patterned_model({"embed": (MIB + 77,), "fc": (300, 200), "norm": (48,)}, "BF16")
    size, publisher = sum(array.nbytes for array in weights.values()), client.publisher("r")
    client.push(weights, "r/start")
    assert sent(publisher.publish, "v0", weights) < 5000
    for number in (1, 2, 3):
        nudge(weights, 0.01, number)
        assert 0.01 * size < sent(publisher.publish, f"v{number}", weights) < 0.02 * size
        assert_identical(server.weights(f"r/v{number}"), weights)
    assert publisher.publish("v4", weights, metadata={"a": 1})["metadata"] == {"a": 1}


@pytest.mark.parametrize("share", [0.00002, 0.003, 0.1, 0.9])
def test_a_publisher_keeps_every_bit_of_every_type_and_shape(server, client, share):
    chance = np.random.default_rng(1)
    kinds = ["u1", ml_dtypes.bfloat16, "f2", "f4", "f8"]
    weights = {
        f"w{at}-{count}": chance.integers(0, 256, count * np.dtype(kind).itemsize, "u1").view(kind)
        for at, kind in enumerate(kinds)
        for count in (0, 1, 63, 64, 300, (256 << 10) + 3)
    }
    publisher = client.publisher("r")
    publisher.publish("v1", weights)
    nudge(weights, share, 2)
    weights["w3-300"] = weights["w3-300"].view("i2").reshape(2, -1)
    weights["w4-300"], weights["added"] = weights["w4-300"][:200], weights.pop("w2-300")
    publisher.publish("v2", weights)
    assert_identical(server.weights("r/v2"), weights)
    assert "status=4" not in server.log().partition("/r/v2/files")[2]


def test_a_publisher_outlives_its_base_a_failure_and_a_wrong_copy(server, client, sent):
    weights, publisher = patterned_model({"w": (100_000,)}), client.publisher("r")

    def publish(version):
        nudge(weights, 0.01, len(version))
        count = sent(publisher.publish, version, weights)
        assert_identical(server.weights(f"r/{version}"), weights)
        return count

    publish("a")
    server.delete("r/a")
    assert publish("bb") > 400_000
    with pytest.raises(ckptd.ServerError, match="already_committed"):
        publisher.publish("bb", patterned_model({"w": (100_000,)}, step=1))
    client.push({"other": np.zeros(3)}, "r/by-another")
    assert publish("ccc") < 10_000

    # Both sides change alike, so the publisher takes the element for unchanged.
    publisher._last.file[-1] ^= 1
    weights["w"].view("u1")[-1] ^= 1
    assert publish("dddd") > 400_000
    assert publish("eeeee") < 10_000


AFTER_THE_PROGRAM = """
import atexit, sys
import numpy, ckptd

client, frozen = ckptd.Client(sys.argv[1]), numpy.arange(50_000)
client.push({"frozen": frozen}, "r/v1")

@atexit.register
def save():
    for name in ("model", "other"):
        client.upload_file({name: frozen}, "r/v2", f"{name}.safetensors")
    client.commit("r/v2")
    client.push({"frozen": frozen}, "r/v3")
"""


def test_a_save_that_is_sent_while_python_exits_has_a_base_too(server, relay):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "clients/python/src")}
    command = [sys.executable, "-c", AFTER_THE_PROGRAM, relay.url]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert ended.stderr == ""
    assert_identical(server.weights("r/v3"), {"frozen": np.arange(50_000)})
    assert relay.carried["up"] < 420_000


@pytest.mark.parametrize("base", ["latest", None])
def test_arrays_that_change_during_a_push_make_no_version(server, client, base):
    client.push(step(1), "r/v1")
    weights = {name: array.copy() for name, array in step(2).items()}

    def train(done, _total):
        if done == 0 or weights["head"][0] == 7 or done < 2 * MIB:
            return
        weights["embed"][0] = weights["head"][0] = 7

    with pytest.raises(ckptd.Error, match="changed while"):
        client.push(weights, "r/v2", base=base, progress=train)
    assert server.committed("r") == ["v1"]


def test_a_push_of_one_file_looks_in_every_file_of_the_base(server, client, sent):
    client.upload_file({"head": step(1)["head"]}, "r/v1", "model.safetensors")
    client.upload_file(FROZEN, "r/v1", "frozen.safetensors")
    client.commit("r/v1")
    assert sent(client.push, step(2), "r/v2") < 1.02 * HEAD_SIZE
    assert_identical(server.weights("r/v2"), step(2))


@pytest.mark.parametrize("status", [500, 502, 503])
def test_the_last_try_goes_without_the_base(server, client, monkeypatch, status):
    client.push(step(1), "r/v1")
    client._http.retries, send = 1, client._http.open

    def fail_with_a_base(method, path, params=None, *rest):
        if params and params.get("base"):
            raise ckptd.ServerError(status, {})
        return send(method, path, params, *rest)

    monkeypatch.setattr(client._http, "open", fail_with_a_base)
    client.push(step(2), "r/v2")
    assert_identical(server.weights("r/v2"), step(2))
