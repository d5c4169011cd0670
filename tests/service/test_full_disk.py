"""A store with no room left: by --max-bytes, and on a real small file system."""

import contextlib
import errno
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from support import backends, blobs, st, steps
from support.server import wait_until
from support.tensors import assert_identical, patterned_model

LARGE = {f"w{i}": (1024, 1024) for i in range(4)}  # 16 MiB of objects.
SMALL = {f"w{i}": (4096,) for i in range(1024)}  # 16 MiB inside the index.


def assert_refused_whole(server, name, model):
    assert server.put(name, st.dumps(model), 507).json()["code"] == "no_space"
    server.get(name, 404)


def test_the_cap_refuses_and_the_refused_bytes_go_by_themselves(launch):
    server = launch("--max-bytes", "24M")
    first, second = patterned_model(LARGE), patterned_model(LARGE, step="2")
    server.put("r/1", st.dumps(first))
    stored = server.stored_bytes()
    assert_refused_whole(server, "r/2", second)
    assert stored < server.stored_bytes() <= 24 << 20
    server.put("r/copy", st.dumps(first), 201)
    wait_until(lambda: server.stored_bytes() == stored)
    assert server.get("/v1/status").json()["free_bytes"] == (24 << 20) - stored

    server.restart()
    assert_identical(server.weights("r/1"), first)
    server.delete("r")
    server.post("/v1/admin/gc")
    server.put("r/2", st.dumps(second), 201)


def test_the_index_has_room_for_what_is_still_in_its_log(local_server, tmp_path):
    local_server.put("r/1", st.dumps(patterned_model(dict(list(SMALL.items())[:64]))))
    local_server.kill()
    index = shutil.copytree(local_server.data, tmp_path / "copy") / "index.db"
    allocated = (local_server.data / "index.db").stat().st_blocks * 512
    with contextlib.closing(sqlite3.connect(index)) as connection:
        ((pages,),) = connection.execute("PRAGMA page_count")
    assert allocated >= pages * 4096 > 1 << 20


def fill(folder):
    """Takes every free byte, as another program might."""
    with (folder / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError) as full:
        while True:
            filler.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "ckptd-test", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def launch_on(launch, disk):
    server = launch(backend=backends.LOCAL)
    server.stop()
    server.data = disk / "data"
    server.store_flags = ["--data", str(server.data)]
    server.start()
    return server


def survive_a_full_disk(launch, disk, shapes):
    server = launch_on(launch, disk)
    first, second = patterned_model(shapes), patterned_model(shapes, step="2")
    server.put("r/1", st.dumps(first))
    server.put("/v1/tags/r/best", json={"version": "1"})
    assert_refused_whole(server, "r/2", second)

    for end in (server.kill, server.stop):
        end()
        fill(disk)
        assert server.command("fsck").returncode == 0
        server.start()
        fill(disk)
        server.get("/readyz")
        assert server.committed("r") == ["1"]
        assert_identical(server.weights("r/best"), first)
        assert_refused_whole(server, "r/2", second)

    fill(disk)
    server.delete("/v1/tags/r/best")
    server.delete("r/1")
    wait_until(lambda: server.post("/v1/admin/gc").ok and server.stored_bytes() == 0)
    half = dict(list(second.items())[: len(second) // 4])
    server.put("r/2", st.dumps(half), 201)
    assert_identical(server.weights("r/2"), half)
    blobs.assert_sound(server)


def compress_on_a_full_disk(launch, disk):
    server = launch_on(launch, disk)
    saves = [steps.weights({"w": (1024, 1024)}, step) for step in range(6)]
    versions = steps.put_run(server, saves[:3])
    steps.compress(server)
    versions |= steps.put_run(server, saves[3:], "later")
    fill(disk)
    assert server.post("/v1/admin/compress", 507).json()["code"] == "no_space"
    server.restart()
    for name, tensors in versions.items():
        assert_identical(server.weights(name), tensors)
    server.delete("r/0")
    server.post("/v1/admin/gc")
    (disk / "filler").unlink()
    assert steps.compress(server) > 0
    assert_identical(server.weights("r/1"), saves[1])
    blobs.assert_sound(server)


TRIALS = {
    "objects": lambda launch, disk: survive_a_full_disk(launch, disk, LARGE),
    "index": lambda launch, disk: survive_a_full_disk(launch, disk, SMALL),
    "compression": compress_on_a_full_disk,
}


@pytest.mark.parametrize("trial", TRIALS)
def test_a_real_disk_that_fills(launch, tmp_path, request, trial):
    if os.geteuid() == 0:
        with small_disk(tmp_path / "disk") as disk:
            TRIALS[trial](launch, disk)
    else:
        # Mounting needs root, which a user namespace gives.
        inner = [sys.executable, "-m", "pytest", f"{__file__}::{request.node.name}"]
        inner.append(f"--basetemp={tmp_path / 'inner'}")
        subprocess.run(["unshare", "--map-root-user", "--mount", *inner], check=True)
