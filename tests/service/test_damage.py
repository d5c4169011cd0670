"""Damaged blobs and a damaged index: never served, always named, and healed by an upload."""

import http.client
import os
import resource
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import requests

from support import blobs, ckpt, st, tar, wire
from support.server import BINARY
from support.tensors import assert_identical, patterned_model

SHAPES = {"hit": (300, 100), "spared": (200, 100), "small": (2000,), "tiny": (3,)}
HARMS = {"flipped": blobs.flip_bit, "cut": blobs.cut_short, "missing": Path.unlink}


def assert_not_served(server, path):
    try:
        reply = server.get(path, None)
    except requests.RequestException:
        return
    assert (reply.status_code, reply.json()["code"]) == (500, "damaged")


def scrub(server, query=""):
    damaged = server.post(f"/v1/admin/scrub{query}").json()["damaged"]
    return {(entry["run"], entry["version"]): entry["tensors"] for entry in damaged}


def change_index(server, sql):
    with closing(sqlite3.connect(server.data / "index.db")) as index, index:
        assert index.execute(sql).rowcount > 0


@pytest.mark.parametrize("harm", HARMS)
def test_damage_under_a_running_server(local_server, harm):
    server, model = local_server, patterned_model(SHAPES)
    server.put("a/1", st.dumps(model))
    server.put("b/2", ckpt.dumps({"renamed": model["hit"]}))
    server.put("b/sound", ckpt.dumps({"spared": model["spared"]}))
    assert_identical(server.weights("a/1"), model)

    HARMS[harm](blobs.holding(server, model["hit"]))
    for path in ("weights.ckpt", "files/model.safetensors", "files.tar", "tensors/hit"):
        assert_not_served(server, f"a/1/{path}")
    assert server.get("a/1/tensors/spared").content == model["spared"].tobytes()
    assert scrub(server) == {("a", "1"): ["hit"], ("b", "2"): ["renamed"]}
    assert scrub(server, "?run=b") == {("b", "2"): ["renamed"]}
    assert scrub(server, "?run=b&version=latest") == {}
    assert server.get("/v1/status").json()["damaged_blobs"] == 1

    server.put("a/1", st.dumps(model), 200)
    assert_identical(server.weights("b/2"), {"renamed": model["hit"]})
    assert scrub(server) == {}
    server.post("/v1/admin/gc")
    assert len(blobs.files(server)) == 2
    blobs.assert_sound(server)


def test_sending_a_committed_file_again_heals_unnoticed_damage(local_server):
    server, model = local_server, patterned_model(SHAPES)
    server.put("a/1/files/net.ckpt", ckpt.dumps(model))
    server.post("a/1/commit")
    blobs.flip_bit(blobs.holding(server, model["hit"]))
    server.put("a/1/files/net.ckpt", ckpt.dumps(model), 200)
    assert_identical(server.weights("a/1"), model)


@pytest.mark.parametrize(
    "path",
    ["a/1/weights.ckpt", "a/1/weights.ckpt?dtype=bf16", "a/1/files.tar", "/v1/admin/backup"],
)
def test_files_cut_under_a_stalled_download_end_only_that_request(local_server, path):
    """The server has a blob mapped when its file shrinks, which raises SIGBUS."""
    server = local_server
    server.put("a/1", st.dumps(patterned_model({"w": (6000, 1024)})))
    whole = server.get(path).content
    client, reply = wire.begin_download(server, path)
    with client:
        start = reply.read(100_000)
        for file in blobs.files(server):
            os.truncate(file, 0)
        with pytest.raises(http.client.IncompleteRead) as cut:
            reply.read()
    got = start + cut.value.partial
    if "backup" not in path:  # Whose headers hold the time.
        is_prefix = whole.startswith(got)
        assert is_prefix
    server.get("/readyz")


def test_scrub_refuses_names_that_it_does_not_know(server):
    server.put("a/1", st.dumps(patterned_model(SHAPES)))
    server.post("/v1/admin/scrub?run=typo", 404)
    server.post("/v1/admin/scrub?run=a&version=typo", 404)
    server.post("/v1/admin/scrub?version=1", 400)
    result = server.post("/v1/admin/scrub").json()
    assert result["checked_bytes"] == server.stored_bytes()
    assert server.get("/v1/status").json()["scrub"]["last"] == result


def test_want_of_descriptors_is_no_damage(local_server):
    server = local_server
    server.put("a/1", st.dumps(patterned_model(SHAPES)))
    server.get("a/1/stats")
    server.restart()  # Nothing is mapped any more.
    pid, kind = server.process.pid, resource.RLIMIT_NOFILE
    with requests.Session() as session:
        session.get(server.address("a/1")).raise_for_status()
        limits = resource.prlimit(pid, kind, (3, resource.prlimit(pid, kind)[1]))
        replies = [
            session.post(server.address("/v1/admin/scrub")),
            session.get(server.address("a/1/tensors/hit")),
        ]
        resource.prlimit(pid, kind, limits)
    assert [(reply.status_code, reply.json()["code"]) for reply in replies] == [
        (503, "unavailable")
    ] * 2
    assert scrub(server) == {}


def test_export_goes_on_after_a_name_that_the_disk_cannot_hold(server, tmp_path):
    long = "a" * 300
    server.put("a/1", tar.dumps({long: b"1", f"{long}b/c": b"2", "z.txt": b"kept"}))
    server.stop()
    result = server.command("export", "a/1", tmp_path / "out")
    assert result.returncode == 1 and "2 of 3 files" in result.stderr
    assert f"left out {long}:" in result.stdout and f"left out {long}b/c:" in result.stdout
    assert (tmp_path / "out/z.txt").read_bytes() == b"kept"


def test_fsck_names_damage_and_export_saves_the_rest(local_server, tmp_path):
    server, model = local_server, patterned_model(SHAPES)
    server.put("a/1", tar.dumps({"model.safetensors": st.dumps(model), "notes/a.txt": b"kept"}))
    assert "in use" in server.command("fsck").stderr
    blobs.assert_sound(server)
    blobs.flip_bit(blobs.holding(server, model["hit"]))

    result = server.command("fsck")
    assert result.returncode == 1
    assert "a/1: damaged tensor hit" in result.stdout and "spared" not in result.stdout
    assert server.command("export", "a/1", tmp_path / "out").returncode == 1
    saved = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert [(path.name, path.read_bytes()) for path in saved] == [("a.txt", b"kept")]


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE blob_data SET data = zeroblob(length(data))",
        "UPDATE file_records SET record = CAST(replace(record, 'tiny', 'huge') AS BLOB)",
        "UPDATE version_records SET record = substr(record, 1, length(record) - 1)",
        "DELETE FROM file_records",
    ],
)
def test_damage_inside_the_index_is_found(local_server, sql):
    server = local_server
    server.put("a/1", st.dumps(patterned_model(SHAPES)))
    server.stop()
    change_index(server, sql)
    result = server.command("fsck")
    assert result.returncode == 1 and "a/1" in result.stdout
    server.start()
    assert_not_served(server, "a/1/weights.safetensors")
    server.get("/readyz")


@pytest.mark.parametrize("content", [None, b"", b"garbage" * 1000], ids=["gone", "empty", "noise"])
def test_a_lost_index_stops_the_server_and_is_left_alone(local_server, content):
    server, index = local_server, local_server.data / "index.db"
    server.put("a/1", st.dumps(patterned_model(SHAPES)))
    server.stop()
    index.unlink()
    if content is not None:
        index.write_bytes(content)

    command = [BINARY, "serve", *server.store_flags, "--listen", "127.0.0.1:0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1 and "backup" in result.stderr
    assert server.command("fsck").returncode == 1
    assert (index.read_bytes() if index.exists() else None) == content
    assert len(blobs.files(server)) == 2
