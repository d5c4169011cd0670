"""Moving a single-machine store up, and the ways out of a store that has moved."""

import subprocess
import threading

import pytest

from support import blobs, ckpt, st, steps, tar
from support.server import BINARY
from support.services import BUCKET
from support.tensors import assert_identical, patterned_model

MODEL = patterned_model({f"w{n}": (200, 100 * n + 1) for n in range(12)})
FOLDER = {"model.ckpt": ckpt.dumps(MODEL), "notes/empty": b""}
PLACES = ["r", "r/best", "r/open", "/v1/retention/r", "/v1/layouts/rows", "/v1/name-maps"]


@pytest.fixture
def old(local_server):
    """A stopped server, with what it answered."""
    server = local_server
    server.put("r/v1", tar.dumps(FOLDER))
    server.put("r/deleted", st.dumps(patterned_model({"w": (300, 300)})))
    server.delete("r/deleted")
    server.put("r/open/files/model.safetensors", st.dumps(MODEL))
    server.put("/v1/tags/r/best", json={"version": "v1"})
    server.put("r/v1/scores", json={"loss": -0.1})
    best = {"score": "loss", "mode": "max", "count": 2}
    server.put("/v1/retention/r", json={"keep_last": 5, "keep_best": best})
    server.put_layout("rows", {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": ["tp"]}]})
    server.put("/v1/name-maps/m", json={"w*": "v*"})
    server.answers = answers(server)
    server.stop()
    return server


def answers(server):
    view = server.get("r/best/weights.ckpt?layout=rows&rank=1&name_map=m")
    return [view.headers["ETag"], view.content, *(server.get(place).json() for place in PLACES)]


def start_copy(old, backend):
    command = [BINARY, "copy", "--data", old.data, *backend.flags]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=old.env | backend.env, **output)


def copy(old, backend, status=0):
    process = start_copy(old, backend)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == status, output
    return output


def test_a_copy_that_crashed_is_finished_by_the_next(old, s3_proxy, launch, store):
    enough, go_on = threading.Event(), threading.Event()

    def stall_after_four(method, _path):
        if method == "PUT" and sum(seen[0] == "PUT" for seen in s3_proxy.seen) > 4:
            enough.set()
            go_on.wait(60)
            return "slow down"

    s3_proxy.before = stall_after_four
    with start_copy(old, store.backend(endpoint=s3_proxy.url)) as crashing:
        assert enough.wait(60)
        crashing.kill()
    go_on.set()
    copy(old, store.backend())
    # An object of the right size and wrong bytes does not count as copied.
    where = {"Bucket": BUCKET, "Key": store.object_keys()[0]}
    size = store.objects.s3.head_object(**where)["ContentLength"]
    store.objects.s3.put_object(**where, Body=bytes(size))
    assert "and 1 objects" in copy(old, store.backend())
    assert "and 0 objects" in copy(old, store.backend())

    new = launch(backend=store.backend())
    assert answers(new) == old.answers
    new.post("r/open/commit", 201)
    new.put("r/v2", st.dumps(patterned_model({"new": (300, 300)})), 201)
    new.post("/v1/admin/gc")
    assert new.committed("r") == ["v2", "open", "v1"]
    assert_identical(new.weights("r/open"), MODEL)


def test_compressed_blobs_are_copied_as_they_are(local_server, launch, store):
    saves = [steps.state({"w": (256, 256)}, step) for step in range(5)]
    versions = steps.put_run(local_server, saves)
    steps.compress(local_server)
    local_server.delete("r/0")  # Its master stays, as a base.
    del versions["r/0"]
    local_server.post("/v1/admin/gc")
    before = local_server.stored_bytes(), steps.saved(local_server)
    local_server.stop()
    copy(local_server, store.backend())
    assert "and 0 objects" in copy(local_server, store.backend())

    new = launch(backend=store.backend())
    assert (new.stored_bytes(), steps.saved(new)) == before
    for name, tensors in versions.items():
        assert_identical(new.weights(name), tensors)
    blobs.assert_sound(new)


def test_a_store_with_its_blobs_in_the_bucket_moves_only_its_index(launch, store):
    old = launch(backend=store.backend(sqlite=True))
    before = old.put("r/v", ckpt.dumps(MODEL)).json()["id"], store.object_keys()
    old.stop()
    assert "and 0 objects" in copy(old, store.backend())

    new = launch(backend=store.backend())
    assert (new.get("r/v").json()["id"], store.object_keys()) == before
    assert_identical(new.weights("r/v"), MODEL)


def test_a_database_in_use_is_not_copied_into(old, launch, store):
    launch(backend=store.backend()).put("other/v", ckpt.dumps(MODEL))
    before = store.object_keys()
    assert "in use" in copy(old, store.backend(), status=1)
    assert store.object_keys() == before


def test_a_second_copy_may_not_share_the_prefix_of_the_first(old, services, store):
    copy(old, store.backend())
    second = services.new_store()
    own_prefix, second.prefix = second.prefix, store.prefix
    assert "another prefix" in copy(old, second.backend(), status=1)
    second.prefix = own_prefix
    copy(old, second.backend())


def test_a_damaged_source_is_not_copied(old, store):
    for path in (old.data / "blobs").glob("*/*"):
        path.chmod(0o600)
        path.write_bytes(bytes(path.stat().st_size))
    assert "fsck" in copy(old, store.backend(), status=1)
    assert store.sql("SELECT COUNT(*) FROM versions") == "0"


def test_a_local_store_is_not_opened_beside_a_bucket(old, launch, store):
    with pytest.raises(RuntimeError, match="ckptd copy"):
        launch(home=old.data.parent, backend=store.backend(sqlite=True))


def test_export_works_and_backup_says_what_replaces_it(launch, store, tmp_path):
    server = launch(backend=store.backend())
    server.put("r/v", tar.dumps(FOLDER))
    assert "pg_dump" in server.get("/v1/admin/backup", range(400, 502)).json()["detail"]
    server.stop()
    assert server.command("export", "r/v", tmp_path / "out").returncode == 0
    assert {path: (tmp_path / "out" / path).read_bytes() for path in FOLDER} == FOLDER
