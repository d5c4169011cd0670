"""The collector and expiry, alone and under traffic."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import blobs, ckpt, st
from support.server import wait_until
from support.tensors import assert_identical, patterned_model


def collect(server, query=""):
    return server.post(f"/v1/admin/gc{query}").json()["freed_bytes"]


def test_a_dry_run_says_what_a_collection_frees(server):
    shared = patterned_model({"shared": (100, 200)})
    for step in "12":
        server.put(f"r/{step}", st.dumps(shared | patterned_model({"own": (100, 300)}, step=step)))
    before = server.stored_bytes()
    server.delete("r/1")
    assert collect(server, "?dry_run=true") == 120_000
    assert server.stored_bytes() == before
    assert collect(server) == 120_000
    status = server.get("/v1/status").json()
    assert status["stored_bytes"] == before - 120_000
    assert status["logical_bytes"] == server.get("r/2").json()["bytes"]
    assert status["collection"]["last"]["freed_bytes"] == 120_000
    assert collect(server) == 0


def test_collected_space_returns_to_the_disk(local_server):
    server = local_server
    small = patterned_model({f"t{i}": (5000,) for i in range(500)})
    server.put("r/1", st.dumps(small | patterned_model({"large": (500, 500)})))
    server.get("r/1/weights.ckpt")
    server.delete("r/1")
    wait_until(lambda: collect(server) >= 0 and server.stored_bytes() == 0)
    assert blobs.files(server) == []
    with open(f"/proc/{server.process.pid}/maps") as maps:
        assert "/blobs/" not in maps.read()
    assert sum(path.stat().st_size for path in server.data.glob("index.db*")) < 1 << 20


def test_an_idle_open_version_expires(launch):
    server = launch("--open-ttl", "2s")
    model = patterned_model({"w": (100, 200)})
    server.put("r/kept", ckpt.dumps(model))
    server.put("r/left/files/net.ckpt", ckpt.dumps(patterned_model({"w": (100, 200)}, step="2")))
    wait_until(lambda: server.get("/v1/admin/open").json()["versions"] == [])
    assert collect(server) == 80_000
    assert_identical(server.weights("r/kept"), model)


@pytest.mark.concurrent
def test_the_collector_races_writers_that_reuse_deleted_bytes(server):
    """Each version is deleted under its reader, just as another upload matches its blobs."""
    model, done = patterned_model({f"w{i}": (1100, 1000) for i in range(2)}), threading.Event()
    data = st.dumps(model)

    def keep_collecting():
        while not done.is_set():
            collect(server)

    def live(name):
        server.put(name, data, 201)
        with server.get(f"{name}/files/model.safetensors", stream=True) as reply:
            start = reply.raw.read(100)
            server.delete(name)
            collect(server)
            same = start + reply.raw.read() == data
        assert same, name

    with ThreadPoolExecutor(4) as pool:
        collector = pool.submit(keep_collecting)
        try:
            list(pool.map(live, [f"r/{step}" for step in range(15)]))
        finally:
            done.set()
        collector.result()
    wait_until(lambda: collect(server) >= 0 and server.stored_bytes() == 0)
    blobs.assert_sound(server)
