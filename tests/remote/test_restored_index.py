"""A database that was restored to an earlier time must not make the sweep remove newer objects."""

import pytest

from support import st, steps
from support.tensors import assert_identical, patterned_model

TABLES = ["settings", "totals", "versions", "version_records", "files", "file_records"]
TABLES += ["blobs", "blob_data", "refs"]


def weights(step):
    return st.dumps(patterned_model({"w": (200, 200)}, step=step))


def back_up(store):
    store.sql(";".join(f"CREATE TABLE old_{name} AS TABLE {name}" for name in TABLES))


def restore(store):
    store.sql(
        ";".join(f"DELETE FROM {name}; INSERT INTO {name} TABLE old_{name}" for name in TABLES)
    )


def test_a_repair_finds_what_was_compressed_after_the_backup(launch, store):
    server = launch(backend=store.backend())
    versions = steps.put_run(server, [steps.state({"w": (256, 256)}, step) for step in range(4)])
    back_up(store)
    steps.compress(server)
    server.stop()
    restore(store)
    assert "found 9 blobs" in server.command("fsck", "--repair").stdout
    server = launch(backend=store.backend())
    server.post("/v1/admin/gc")
    for name, tensors in versions.items():
        assert_identical(server.weights(name), tensors)


@pytest.mark.parametrize("replaced", [False, True], ids=["running replica", "new replica"])
def test_a_restored_database_removes_nothing_until_it_is_accepted(launch, store, replaced):
    server = launch(backend=store.backend())
    server.put("r/1", weights("1"))
    back_up(store)
    server.put("r/2", weights("2"))
    if replaced:
        server.kill()
    restore(store)
    if replaced:
        server = launch(backend=store.backend())
    for step in "345":
        server.put(f"r/{step}", weights(step))
    server.delete("r/1")

    other = launch(backend=store.backend())
    for replica in (server, other):
        replica.post("/v1/admin/gc", 500)
        assert "gone back in time" in replica.get("/v1/status").json()["index_fault"]
    assert len(store.object_keys()) == 5

    other.stop()
    assert other.command("fsck").returncode == 1
    assert other.command("fsck", "--repair").returncode == 0
    assert server.post("/v1/admin/gc").json()["freed_bytes"] >= 160_000
    assert server.get("/v1/status").json()["index_fault"] is None
