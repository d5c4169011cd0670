"""The ways out of a store: backups, chains of them, and export."""

import contextlib
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import backends, blobs, ckpt, st, steps, tar
from support.server import wait_until
from support.tensors import assert_identical, patterned_model


def model(step, rows=100):
    frozen = patterned_model({"frozen": (100, 200)})
    return frozen | patterned_model({"trained": (rows, 256), "bias": (8,)}, step=step)


def take(server, since=None):
    reply = server.get("/v1/admin/backup", params={"since": since})
    return reply.content, reply.headers["Backup-Mark"]


def count_blobs(backup):
    return sum(path.startswith("blobs/") for path in tar.loads(backup))


@pytest.fixture
def restore(launch, tmp_path):
    """Unpacks backups in order, over whatever the folder holds, and serves the result."""

    def unpack_and_serve(*backups, name="restored"):
        data = tmp_path / name / "data"
        data.mkdir(parents=True, exist_ok=True)
        for backup in backups:
            subprocess.run(["tar", "-C", data, "-x"], input=backup, check=True)
        return launch(home=data.parent, backend=backends.LOCAL)

    return unpack_and_serve


def test_a_chain_restores_the_last_state(local_server, restore):
    server = local_server
    server.put("r/1", ckpt.dumps(model(1)))
    full, mark = take(server)
    server.put("r/2", st.dumps(model(2)))
    server.put("/v1/tags/r/best", json={"version": "2"})
    server.put("r/2/scores", json={"loss": 0.1})
    second, mark = take(server, mark)
    server.delete("r/1")
    server.post("/v1/admin/gc")
    server.put("r/3", ckpt.dumps(model(3)))
    third, mark = take(server, mark)
    nothing, _ = take(server, mark)
    assert [count_blobs(backup) for backup in (full, second, third, nothing)] == [2, 1, 1, 0]

    copy = restore(full, second, third)
    assert copy.get("r").json() == server.get("r").json()
    assert_identical(copy.weights("r/best"), model(2))
    assert_identical(copy.weights("r/latest"), model(3))
    copy.post("/v1/admin/gc")
    assert len(blobs.files(copy)) == 3
    blobs.assert_sound(copy)

    broken = restore(full, third, name="gap")
    broken.stop()
    assert "r/2: damaged tensor trained" in broken.command("fsck").stdout


def test_backups_carry_blobs_compressed_and_export_decodes_them(local_server, restore, tmp_path):
    server = local_server
    versions = steps.put_run(server, [steps.state({"w": (256, 256)}, step) for step in range(5)])
    raw, mark = take(server)
    server.delete("r/0")
    del versions["r/0"]
    freed = steps.compress(server)
    changes, _ = take(server, mark)
    server.delete("r/1")  # Its masters stay, as bases.
    server.post("/v1/admin/gc")
    compressed, _ = take(server)
    assert count_blobs(changes) == 9 and len(compressed) < len(raw) - freed

    chain = restore(raw, changes, name="chain")
    chain.post("/v1/admin/gc")
    assert sum(path.stat().st_size for path in blobs.files(chain)) <= chain.stored_bytes()
    del versions["r/1"]
    for copy in (chain, restore(compressed)):
        for name, tensors in versions.items():
            assert_identical(copy.weights(name), tensors)
        blobs.assert_sound(copy)
    assert copy.command("export", "r/2", tmp_path / "out").returncode == 0
    assert (tmp_path / "out/model.safetensors").read_bytes() == st.dumps(versions["r/2"])


def test_a_later_backup_unpacks_over_a_copy_that_was_used_and_killed(local_server, restore):
    local_server.put("r/1", ckpt.dumps(model(1)))
    full, mark = take(local_server)
    copy = restore(full)
    copy.put("r/stray", ckpt.dumps(model("stray")))
    copy.kill()
    local_server.put("r/2", ckpt.dumps(model(2)))
    copy = restore(take(local_server, mark)[0])
    assert copy.committed("r") == ["2", "1"]
    blobs.assert_sound(copy)


def take_lacking(server, home, since=None):
    """A backup on which curl fails, and its mark."""
    url = server.address("/v1/admin/backup" + (f"?since={since}" if since else ""))
    command = ["curl", "-fs", "-o", home / "lacking.tar", "-w", "%header{backup-mark}", url]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 18
    return (home / "lacking.tar").read_bytes(), done.stdout


@pytest.mark.parametrize("rows", [100, 2000])
@pytest.mark.parametrize("known", [False, True])
def test_a_backup_sends_what_is_sound_and_then_fails(local_server, restore, tmp_path, known, rows):
    server = local_server
    server.put("r/1", ckpt.dumps(model(1)))
    server.put("r/2", ckpt.dumps(model(2, rows)))
    blobs.flip_bit(blobs.holding(server, model(1)["trained"]))
    if known:
        server.post("/v1/admin/scrub")
    full, mark = take_lacking(server, tmp_path)
    assert count_blobs(full) == 2 and "lacks 1 damaged" in server.log()
    assert_identical(restore(full, name="partial").weights("r/2"), model(2, rows))

    server.put("r/3", ckpt.dumps(model(3)))
    second, mark = take_lacking(server, tmp_path, mark)
    server.put("r/again", st.dumps(model(1)))
    copy = restore(full, second, take(server, mark)[0])
    for step in (1, 3):
        assert_identical(copy.weights(f"r/{step}"), model(step))
    blobs.assert_sound(copy)


def test_damage_inside_the_index_fails_a_backup(local_server):
    local_server.put("r/1", ckpt.dumps(patterned_model({"small": (2000,)})))
    local_server.stop()
    with contextlib.closing(sqlite3.connect(local_server.data / "index.db")) as index, index:
        index.execute("UPDATE blob_data SET data = zeroblob(8000) WHERE length(data) = 8000")
    local_server.start()
    assert local_server.get("/v1/admin/backup", 500).json()["code"] == "damaged"


def test_a_foreign_mark_is_refused(local_server, launch):
    _, mark = take(launch(backend=backends.LOCAL))
    own = take(local_server)[1]
    for since in (mark, "x", own[:8], own + "9" * 30, own[:9] + "9" * 18):
        local_server.get("/v1/admin/backup", 400, params={"since": since})


def test_a_backup_keeps_what_is_collected_while_it_streams(local_server, restore):
    server, large = local_server, model(1, rows=24_000)
    server.put("r/1", st.dumps(large))
    with server.get("/v1/admin/backup", stream=True) as reply:
        start = reply.raw.read(512)
        server.delete("r/1")
        server.post("/v1/admin/gc")
        backup = start + reply.raw.read()
    assert_identical(restore(backup).weights("r/1"), large)


@pytest.mark.concurrent
def test_backups_under_traffic_are_consistent(local_server, restore):
    server, done = local_server, threading.Event()
    server.put("r/0", ckpt.dumps(model(0)))
    server.put("/v1/retention/r", json={"keep_last": 2})

    def churn():
        step = 0
        while not done.is_set():
            step += 1
            server.put(f"r/{step}", ckpt.dumps(model(step)))
            server.post("/v1/admin/gc")

    with ThreadPoolExecutor() as pool:
        traffic, chain, mark = pool.submit(churn), [], None
        try:
            while sum(count_blobs(backup) > 0 for backup in chain) < 4 and not traffic.done():
                backup, mark = take(server, mark)
                chain.append(backup)
        finally:
            done.set()
        traffic.result()
    copy = restore(*chain)
    # A backup may fall between a commit and its retention, which the copy then finishes.
    wait_until(lambda: len(copy.committed("r")) == 2)
    for name in copy.committed("r"):
        assert_identical(copy.weights(f"r/{name}"), model(name))
    blobs.assert_sound(copy)


def test_export_writes_the_original_files_and_overwrites_none(server, tmp_path):
    files = {"net.ckpt": ckpt.dumps(model(1, rows=5000)), "a/b/é.txt": b"text", "empty": b""}
    server.put("team~r/1", tar.dumps(files))
    server.kill()
    out = tmp_path / "deep/out"
    assert server.command("export", "team/r/latest", out).returncode == 0
    found = {str(path.relative_to(out)): path for path in out.rglob("*") if path.is_file()}
    assert {name: path.read_bytes() for name, path in found.items()} == files

    again = server.command("export", "team/r/1", out)
    assert again.returncode == 1 and "exists already" in again.stderr
    assert server.command("export", "team/r/2", tmp_path / "none").returncode == 1
    assert not (tmp_path / "none").exists()
