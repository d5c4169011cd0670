"""An index that is damaged or has gone back in time is reported, and removes nothing."""

import os
import random
import shutil
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest

from support import backends, blobs, st
from support.server import ROOT, wait_until
from support.tensors import patterned_model

FLIPS = int(os.environ.get("CKPTD_FLIPS", "24"))
SEED = int(os.environ.get("CKPTD_FLIPS_SEED", "1"))
PAGE = 4096


def weights(step):
    shared = patterned_model({"shared": (130, 130)})
    return st.dumps(shared | patterned_model({"own": (130, 131), "small": (1100,)}, step=step))


def fault(server):
    return server.get("/v1/status").json()["index_fault"]


def assert_held(server, why):
    before = blobs.files(server)
    assert why in server.post("/v1/admin/gc", 500).json()["detail"]
    assert blobs.files(server) == before
    assert why in fault(server) and why in server.log()
    assert "\nckptd_index_sound 0\n" in server.get("/metrics").text
    server.get("/readyz")


def assert_sound(server):
    server.post("/v1/admin/gc")
    assert fault(server) is None
    assert "\nckptd_index_sound 1\n" in server.get("/metrics").text


def repair(server, status=0):
    server.stop()
    assert server.command("fsck").returncode == 1
    result = server.command("fsck", "--repair")
    assert result.returncode == status, result.stdout + result.stderr
    assert server.command("fsck").returncode == status
    server.start()
    return result.stdout


def flip(path, bit):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, bit // 8)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1 << bit % 8]), bit // 8)


def end_of_page(server, name):
    """The last bit of the table's or tree's first page that SQLite uses: a part of a row."""
    with closing(sqlite3.connect(f"file:{server.data}/index.db?immutable=1", uri=True)) as index:
        [(page,)] = index.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name])
    return (page * PAGE - 8) * 8 - 1


def assert_whole(server, steps):
    for step in steps:
        assert server.get(f"r/{step}/files/model.safetensors").content == weights(step)


@pytest.mark.parametrize("name", ["blobs_by_digest", "versions", "retention", None])
def test_a_flipped_bit_stops_removal_until_it_is_repaired(local_server, name):
    server = local_server
    server.put("r/1", weights("1"))
    server.put("gone/1", weights("gone"))
    server.put("/v1/retention/r", json={"keep_last": 2})
    server.delete("gone/1")
    server.stop()
    # With no name, it is the bit of the header that says that pages have checksums.
    flip(server.data / "index.db", end_of_page(server, name) if name else 20 * 8 + 3)
    server.start()
    assert_held(server, "damaged")
    assert_whole(server, "1")
    if name:
        assert "corrected a flipped bit in 1 of" in repair(server)
    else:
        server.restart()
    assert_sound(server)
    assert_whole(server, "1")
    assert len(blobs.files(server)) == 2


@pytest.mark.parametrize(("name", "status"), [("blobs_by_digest", 0), ("blobs", 1)])
def test_worse_damage_is_mended_in_a_tree_and_stays_reported_in_a_row(local_server, name, status):
    server, index = local_server, local_server.data / "index.db"
    server.put("r/1", weights("1"))
    server.stop()
    objects, end = blobs.files(server), end_of_page(server, name) // 8
    at = index.read_bytes().index(bytes.fromhex(objects[0].name[:64]), end - end % PAGE, end)
    for bit in range(5):
        flip(index, at * 8 + bit)
    server.start()
    server.post("/v1/admin/gc", 500)
    server.get("r/1/files/model.safetensors", 500)
    repair(server, status)
    server.post("/v1/admin/gc", 500 if status else 200)
    assert blobs.files(server) == objects
    if status == 0:
        assert_whole(server, "1")


@pytest.mark.parametrize("way", ["log", "file", "backup"])
def test_an_index_that_went_back_removes_nothing_until_it_is_accepted(local_server, way):
    server, index = local_server, local_server.data / "index.db"
    server.put("r/1", weights("1"))
    server.put("/v1/retention/r", json={"keep_last": 1})
    backup = server.get("/v1/admin/backup").content
    server.stop()
    old = index.read_bytes()
    server.start()
    server.put("lost/1", weights("lost"))
    server.kill()
    if way == "log":
        flip(server.data / "index.db-wal", 8 * PAGE * 3)
    elif way == "file":
        (server.data / "index.db-wal").unlink()
        index.write_bytes(old)
    else:
        subprocess.run(["tar", "-C", server.data, "-x"], input=backup, check=True)
    server.start()
    assert "gone back in time" in server.log()

    # New writes take the count past the witness, and retention would like to delete.
    for step in "2345":
        server.put(f"r/{step}", weights(step))
    server.restart()
    assert_held(server, "gone back in time")
    assert_whole(server, "12345")
    assert "accepted" in repair(server)
    wait_until(lambda: server.committed("r") == ["5"])
    assert_sound(server)
    assert len(blobs.files(server)) == 2
    assert_whole(server, "5")


def test_the_witness_follows_writes_that_are_no_commits(local_server):
    server, witness = local_server, local_server.data / "ckptd-witness"
    before = witness.read_bytes()
    server.put("/v1/retention/r", json={"keep_last": 1})
    wait_until(lambda: witness.read_bytes() != before)


def test_a_damaged_witness_and_a_look_with_sqlite_accuse_nobody(local_server):
    server = local_server
    server.put("r/1", weights("1"))
    server.kill()
    flip(server.data / "ckptd-witness", 8 * 20)
    with closing(sqlite3.connect(server.data / "index.db")) as index:
        assert index.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    server.start()
    assert_sound(server)
    assert_whole(server, "1")


@pytest.mark.parametrize("source", ["backup", "format 1"])
def test_every_page_of_a_restored_or_migrated_index_has_a_checksum(
    local_server, launch, tmp_path, source
):
    home, archive = tmp_path / "copy", ROOT / "tests/fixtures/format/1.tar.gz"
    if source == "backup":
        local_server.put("r/1", st.dumps(patterned_model({f"t{i}": (9000,) for i in range(99)})))
        archive = tmp_path / "backup.tar"
        archive.write_bytes(local_server.get("/v1/admin/backup").content)
    (home / "data").mkdir(parents=True)
    subprocess.run(
        ["tar", "-C", home / "data" if source == "backup" else home, "-xf", archive], check=True
    )
    server = launch(home=home, backend=backends.LOCAL)
    assert_sound(server)
    assert server.get("/v1/status").json()["versions"] > 0
    blobs.assert_sound(server)
    index = (server.data / "index.db").read_bytes()
    assert index[20] == 8
    assert all(any(index[end - 8 : end]) for end in range(PAGE, len(index) + 1, PAGE))


def test_damage_in_an_index_of_format_1_is_found_before_it_gets_checksums(launch, tmp_path):
    archive = ROOT / "tests/fixtures/format/1.tar.gz"
    subprocess.run(["tar", "-C", tmp_path, "-xf", archive], check=True)
    folder = SimpleNamespace(data=tmp_path / "data")
    index, digest = folder.data / "index.db", bytes.fromhex(blobs.files(folder)[0].name[:64])
    page = end_of_page(folder, "blobs_by_digest") // 8 // PAGE * PAGE
    flip(index, 8 * (index.read_bytes().index(digest, page, page + PAGE) + 31))
    server = launch("--open-ttl", "876000h", home=tmp_path, backend=backends.LOCAL)
    assert_held(server, "damaged")
    repair(server)
    assert_sound(server)
    blobs.assert_sound(server)
    assert index.read_bytes()[20] == 8


def test_no_flipped_bit_removes_a_blob_or_hides_a_lost_commit(local_server, tmp_path):
    """CKPTD_FLIPS=1000 is the full run. Half of the flips hit the index, and half its log."""
    server, steps, outcomes = local_server, [str(step) for step in range(10)], Counter()
    server.put("/v1/retention/r", json={"keep_last": len(steps)})
    server.put("r/open/files/model.safetensors", weights("open"))
    for step in steps:
        server.put(f"r/{step}", weights(step))
        if step == "2":
            server.put("/v1/tags/r/best", json={"version": step})
            server.put("gone/1", weights("gone"))
        if step == "6":
            server.restart()
            server.delete("gone/1")
    server.kill()
    (server.data / "ckptd-reserve").unlink()
    original = shutil.copytree(server.data, tmp_path / "original")
    server.start()
    server.post("/v1/admin/gc")
    needed = set(blobs.files(server))
    assert len(needed) == len(steps) + 2
    files = {step: weights(step) for step in steps}

    def count_lost():
        replies = {step: server.get(f"r/{step}/files/model.safetensors", None) for step in steps}
        assert all(reply.content == files[step] for step, reply in replies.items() if reply.ok)
        return sum(not reply.ok for reply in replies.values())

    chance = random.Random(SEED)
    for trial in range(FLIPS):
        server.kill()
        shutil.rmtree(server.data)
        shutil.copytree(original, server.data)
        server.log_path.write_text("")
        target = server.data / ("index.db", "index.db-wal")[trial % 2]
        bit = chance.randrange(target.stat().st_size * 8)
        flip(target, bit)
        where = f"bit {bit} of {target.name}"

        server.start()
        server.put("other/1", weights("other"), None)
        server.put("/v1/retention/r", json={"keep_last": len(steps)}, status=None)
        server.post("/v1/admin/gc", None)
        lost, reported = count_lost(), fault(server)
        assert needed <= set(blobs.files(server)), where
        assert not reported or reported in server.log(), where
        assert not lost or (reported and target.name == "index.db-wal"), where
        if reported:
            server.stop()
            assert server.command("fsck", "--repair").returncode == 0, where
            server.start()
            assert_sound(server)
            assert count_lost() == lost, where
        outcomes[target.name, "lost" if lost else "whole", "reported" if reported else "quiet"] += 1
    print(*sorted(outcomes.items()), sep="\n")
    assert outcomes["index.db", "whole", "reported"]
    assert outcomes["index.db-wal", "lost", "reported"]
