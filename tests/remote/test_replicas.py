"""Two replicas on one bucket and one database, and what may go wrong beneath them."""

import glob
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests

from support import ckpt, st, wire
from support.server import wait_until
from support.tensors import assert_identical, patterned_model

MIB = 1 << 20
MODEL = patterned_model({"w": (512, 256), "b": (8,)})
LARGE = patterned_model({"w": (8 * MIB,)})


def assert_sound(server):
    server.stop()
    result = server.command("fsck")
    assert result.returncode == 0, result.stdout + result.stderr


def test_replicas_may_start_at_once_on_an_empty_database(launch, store, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        homes = [tmp_path / f"home-{number}" for number in range(4)]
        servers = list(pool.map(lambda home: launch(home=home, backend=store.backend()), homes))
    servers[0].put("r/v", ckpt.dumps(MODEL))
    assert_identical(servers[3].weights("r/v"), MODEL)


def test_ranks_upload_commit_and_download_anywhere(replicas):
    replicas[0].put_layout(
        "rows", {"mesh": [["tp", 8]], "rules": [{"match": "*", "split": ["tp"]}]}
    )

    def save(rank):
        share = {name: np.split(array, 8)[rank] for name, array in MODEL.items()}
        replicas[rank % 2].put_ranks("r/v", {rank: share})
        return replicas[1 - rank % 2].post("r/v/commit?layout=rows&ranks=8", (200, 201, 409))

    with ThreadPoolExecutor(8) as pool:
        assert [reply.status_code for reply in pool.map(save, range(8))].count(201) == 1
    one, other = (replica.get("r/latest/weights.ckpt") for replica in replicas)
    assert_identical(ckpt.loads(one.content), MODEL)
    for header in ("ETag", "Checkpoint-Id"):
        assert one.headers[header] == other.headers[header]
    rest = {"Range": "bytes=1001-", "If-Range": one.headers["ETag"]}
    assert replicas[1].get("r/latest/weights.ckpt", 206, headers=rest).content == one.content[1001:]


@pytest.mark.parametrize("ending", ["the client hangs up", "the replica is killed"])
def test_an_upload_continues_on_another_replica(replicas, ending):
    first, second = replicas
    data, path = st.dumps(LARGE), "r/v/files/model.safetensors"

    def received():
        uploads = second.get("r/v", (200, 404)).json().get("uploads")
        return uploads[0]["received"] if uploads else 0

    with wire.begin_upload(first, path, data, 28 * MIB):
        if ending == "the replica is killed":
            wait_until(received)
            first.kill()
    start = wait_until(received)
    second.put(
        path, data[start:], headers={"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
    )
    second.post("r/v/commit", 201)
    second.post("/v1/admin/gc")
    assert second.get(path).content == data
    assert_sound(second)


def test_a_dead_replica_stops_blocking_commit_once_its_lease_has_expired(replicas, store):
    first, second = replicas
    second.put("r/v/files/model.ckpt", ckpt.dumps(MODEL))
    with wire.begin_upload(first, "r/v/files/notes.txt", bytes(MIB), 100):
        wait_until(lambda: second.get("r/v").json()["uploads"])
        second.post("/v1/admin/gc")
        assert second.post("r/v/commit", 409).json()["code"] == "upload_in_progress"
        first.kill()
    store.sql("UPDATE owners SET expires_at = 0")
    second.post("/v1/admin/gc")
    second.post("r/v/commit", 201)


@pytest.mark.parametrize("uploader_off, collector_off", [("+0", "+10m"), ("-10m", "+0")])
def test_a_wrong_clock_ends_no_other_replica_s_upload(launch, store, uploader_off, collector_off):
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    faked = {"LD_PRELOAD": library, "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    uploader, collector = (
        launch(backend=store.backend(), env=faked | {"FAKETIME": off})
        for off in (uploader_off, collector_off)
    )
    uploader.put("r/v/files/model.ckpt", ckpt.dumps(MODEL))
    with wire.begin_upload(uploader, "r/v/files/notes.txt", bytes(MIB), 100):
        wait_until(lambda: collector.get("r/v").json()["uploads"])
        collector.post("/v1/admin/gc")
        assert collector.post("r/v/commit", 409).json()["code"] == "upload_in_progress"


def test_a_download_outlives_deletion_and_collection_on_another_replica(launch, store):
    weights = patterned_model({"w": (24 * MIB,)})
    reader, collector = (launch(backend=store.backend()) for _ in range(2))
    collector.put("r/v", st.dumps(weights))
    connection, reply = wire.begin_download(reader, "r/v/weights.safetensors")
    with connection:
        collector.delete("r/v")
        assert collector.post("/v1/admin/gc").json()["freed_bytes"] == 0
        assert_identical(st.loads(reply.read()), weights)
    wait_until(lambda: collector.post("/v1/admin/gc") and not store.object_keys())


@pytest.mark.parametrize("killed", [False, True])
def test_a_delayed_delete_spares_a_new_upload_of_the_same_bytes(s3_proxy, launch, store, killed):
    collector = launch(backend=store.backend(endpoint=s3_proxy.url))
    writer = launch(backend=store.backend())
    writer.put("r/old", ckpt.dumps(MODEL))
    [old_key] = store.object_keys()
    held, go_on = threading.Event(), threading.Event()

    def hold_deletes(method, _path):
        if method == "DELETE":
            held.set()
            go_on.wait(60)

    s3_proxy.before = hold_deletes
    writer.delete("r/old")
    with wire.begin(collector, "POST", "/v1/admin/gc"):
        assert held.wait(60)
        if killed:
            collector.kill()
        writer.put("r/new", ckpt.dumps(MODEL), 201)
        go_on.set()
        wait_until(lambda: old_key not in store.object_keys())
    writer.post("/v1/admin/gc")
    assert_identical(writer.weights("r/new"), MODEL)
    assert_sound(writer)


@pytest.mark.parametrize("fault", ["lose the reply", "lose the request"])
def test_a_commit_in_doubt_is_settled_by_asking(postgres_proxy, launch, store, fault):
    """Every second write transaction is struck, then all the others, so each is in one round."""
    server = launch(backend=store.backend(postgres_port=postgres_proxy.port))
    server.put("/v1/retention/r", json={"keep_last": 2})
    for step in range(4):
        turns = itertools.count(step)
        postgres_proxy.before_commit = lambda turns=turns: fault if next(turns) % 2 else None
        server.put(f"r/{step}", ckpt.dumps(patterned_model({"w": (256, 256)}, step=step)), 201)
        server.put(f"r/open/files/{step}.txt", b"text", 201)
    server.delete("r/open")
    server.post("/v1/admin/gc")
    assert server.committed("r") == ["3", "2"] and len(store.object_keys()) == 2
    assert_identical(server.weights("r/2"), patterned_model({"w": (256, 256)}, step=2))
    assert_sound(server)


@pytest.mark.parametrize("part", ["objects", "postgres"])
def test_an_outage_is_503_and_loses_nothing(replicas, store, part):
    server, service, acknowledged = replicas[0], getattr(store, part), []

    def keep_saving():
        for step in itertools.count():
            data = st.dumps(patterned_model({"w": (256, 256)}, step=step))
            reply = server.put(f"r/{step}", data, (201, 503))
            if not reply.ok:
                return reply, step, data
            acknowledged.append(step)

    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(keep_saving)
        wait_until(lambda: len(acknowledged) > 3 or saving.done())
        service.stop()
        try:
            refusal, step, data = saving.result()
            assert refusal.headers["Retry-After"]
            for replica in replicas:
                wait_until(lambda r=replica: r.get("/readyz", None).status_code == 503)
                replica.get("/healthz")
            try:
                assert replicas[1].get("r/0/weights.ckpt", 503).headers["Retry-After"]
            except requests.ConnectionError:
                pytest.fail("an outage that is known before the first byte must be a 503")
        finally:
            service.start()

    wait_until(lambda: all(replica.get("/readyz", None).ok for replica in replicas))
    server.put(f"r/{step}", data)
    for saved in [*acknowledged, step]:
        wanted = patterned_model({"w": (256, 256)}, step=saved)
        assert_identical(replicas[1].weights(f"r/{saved}"), wanted)
    assert server.get("/v1/status").json()["damaged_blobs"] == 0
    assert_sound(server)
