"""Compressed blobs that are damaged, and an index that does not know where they went."""

import shutil

import pytest

from support import blobs, st, steps
from support.steps import compress, put_run
from support.tensors import assert_identical

SHAPES = {"w": (256, 256)}


def damaged(server, query=""):
    found = server.post(f"/v1/admin/scrub{query}").json()["damaged"]
    return {f"{hit['run']}/{hit['version']}": hit["tensors"] for hit in found}


def unreadable(server, versions):
    failed = set()
    for name, tensors in versions.items():
        reply = server.get(f"{name}/weights.safetensors", (200, 500))
        if reply.ok:
            assert_identical(st.loads(reply.content), tensors)
        else:
            failed.add(name)
    return failed


@pytest.fixture
def run(local_server):
    """Four saves of a master and its copy, and the object of the first master: the base of all."""
    saves = [steps.state(SHAPES, step) for step in range(4)]
    versions = put_run(local_server, [{k: save[k] for k in ("w", "fp32.0")} for save in saves])
    compress(local_server)
    [base] = [path for path in blobs.files(local_server) if path.read_bytes()[:4] == b"ckz\x01"]
    return local_server, versions, base


@pytest.mark.parametrize("harm", [blobs.flip_bit, blobs.cut_short, lambda path: path.unlink()])
def test_a_damaged_base_is_named_in_every_version_that_needs_it(run, harm):
    server, versions, base = run
    harm(base)
    reached = {name: ["fp32.0", "w"] for name in ("r/0", "r/1", "r/2")}
    assert damaged(server, "?run=r&version=2") == {"r/2": reached["r/2"]}
    assert damaged(server) == reached
    assert unreadable(server, versions) == set(reached)
    assert server.get("/v1/status").json()["damaged_blobs"] == 1

    server.put("again/2", st.dumps(versions["r/2"]))
    assert set(damaged(server)) == unreadable(server, versions) == {"r/0", "r/1"}
    server.put("again/0", st.dumps(versions["r/0"]))
    assert not damaged(server) and not unreadable(server, versions)
    blobs.assert_sound(server)


def test_a_damaged_base_whose_version_is_gone_is_still_reported(run):
    server, versions, base = run
    server.delete("r/0")
    del versions["r/0"]
    server.post("/v1/admin/gc")
    blobs.flip_bit(base)
    assert set(damaged(server)) == {"r/1", "r/2"}
    with pytest.raises(OSError, match="IncompleteRead"):
        server.get("/v1/admin/backup")
    put_run(server, list(versions.values()), "again")
    assert not damaged(server) and not unreadable(server, versions)
    assert server.get("/v1/status").json()["damaged_blobs"] == 0


def test_nothing_is_compressed_against_a_base_that_is_damaged(run):
    server, versions, base = run
    server.weights("r/0")
    blobs.flip_bit(base)
    server.put("r/4", st.dumps(steps.weights(SHAPES, 4)))
    compress(server)
    assert steps.decodes(server, "r/3")
    assert unreadable(server, versions) == {"r/0", "r/1", "r/2"}


def test_a_repair_finds_the_blobs_that_were_compressed_after_the_index_was_saved(
    local_server, tmp_path
):
    server = local_server
    versions = put_run(server, [steps.state(SHAPES, step) for step in range(4)])
    server.stop()
    shutil.copy(server.data / "index.db", tmp_path / "older.db")
    server.start()
    server.put("r/4", st.dumps(steps.state(SHAPES, 4)))
    compress(server)
    server.stop()
    shutil.copy(tmp_path / "older.db", server.data / "index.db")

    server.start()
    assert unreadable(server, versions) == set(versions)
    server.post("/v1/admin/compress", 500)
    server.stop()
    repair = server.command("fsck", "--repair")
    assert repair.returncode == 0 and "found 12 blobs" in repair.stdout, repair.stdout
    server.start()
    server.post("/v1/admin/gc")
    assert not unreadable(server, versions)
    blobs.assert_sound(server)


def test_a_repair_finds_a_former_base_that_has_become_a_difference(local_server, tmp_path):
    server = local_server
    saves = [steps.weights(SHAPES, step) for step in range(4)]
    server.put("other/0", st.dumps(saves[0]))
    put_run(server, saves[1:])
    compress(server)  # r/0 is the base of r/1.
    server.stop()
    shutil.copy(server.data / "index.db", tmp_path / "older.db")
    server.start()
    server.delete("r/1")
    server.post("/v1/admin/gc")
    server.put("other/1", st.dumps(saves[1]))
    server.delete("r/0")
    server.put("other/2", st.dumps(saves[3]))
    server.post("/v1/admin/gc")
    compress(server)
    assert steps.saved(server)["differences"] > 0
    server.stop()
    shutil.copy(tmp_path / "older.db", server.data / "index.db")

    assert "r/1: damaged tensor w" in server.command("fsck", "--repair").stdout
    server.start()
    server.post("/v1/admin/gc")
    assert_identical(server.weights("r/0"), saves[1])
