"""A small store with one of everything that the format keeps, and the check that it is all there.

The fixtures under tests/fixtures/format/ were made by `fill`, so what it stores must not change.
From format 2 on, they also have what `fill_compressed` stores.
"""

import numpy as np

from support import cipher, ckpt, st, steps, strategy, tar, wire
from support.server import wait_until
from support.tensors import assert_identical, patterned_model

KEY = cipher.KEY_HEADER
RULES = {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": [None, "tp"]}]}
STRATEGY = {name: strategy.Cut((2,), (0, -1)) for name in ("small", "tiny")}

# Long runs of one value keep the archive small. "large" takes two blobs.
LARGE = {"large": np.repeat(np.arange(1100, dtype="<i4"), 1000).reshape(1100, 1000)}
SMALL = patterned_model({"small": (64, 40), "tiny": (2, 4)}, "BF16")
VALUES = {"epoch_num": np.array(7, "<i8"), "note": "größe"}
FOLDER = {"model.safetensors": st.dumps(LARGE | SMALL, {"format": "pt"}), "config.json": b"{}"}
UNFINISHED = st.dumps(SMALL | LARGE)


def fill(server):
    server.put_layout("columns", RULES)
    server.put("/v1/name-maps/prefixed", json={"*": "net.*"})
    server.put("team~a/folder", tar.dumps(FOLDER))
    server.put("/v1/tags/team~a/best", json={"version": "folder"})

    halves = [{k: np.split(v, 2, 1)[rank] for k, v in SMALL.items()} for rank in range(2)]
    server.put_ranks("job/rules", halves, "safetensors")
    server.post("job/rules/commit?layout=columns&ranks=2", json={"metadata": {"loss": 0.5}})
    server.put_ranks("job/strategy", [part | VALUES for part in strategy.shares(SMALL, STRATEGY)])
    server.put("job/strategy/files/strategy.ckpt", strategy.as_protobuf(STRATEGY))
    server.post("job/strategy/commit?ranks=2")
    server.put("job/secret", cipher.encrypt(ckpt.dumps(SMALL, crc=True)), headers=KEY)
    server.put("/v1/retention/job", json={"keep_last": 9})

    server.put("job/deleted", ckpt.dumps(patterned_model({"gone": (1100,)})))
    server.delete("job/deleted")
    server.put("job/open/files/whole.ckpt?attempt=a", ckpt.dumps(SMALL))
    path = "job/open/files/cut.safetensors?attempt=a"
    wire.begin_upload(server, path, UNFINISHED, len(UNFINISHED) - 1000).close()
    wait_until(lambda: received(server) > 3 << 20)


def received(server):
    uploads = server.get("job/open").json().get("uploads")
    return uploads[0]["received"] if uploads else 0


def ids(server):
    names = ["team~a/folder", "job/rules", "job/strategy", "job/secret"]
    return {name: server.get(name).json()["id"] for name in names}


def check(server):
    assert tar.loads(server.get("team~a/best/files.tar").content) == FOLDER
    assert_identical(server.weights("team~a/best", form="ckpt"), LARGE | SMALL)
    assert server.committed("job") == ["secret", "strategy", "rules"]
    assert server.get("/v1/retention/job").json()["keep_last"] == 9
    assert server.get("job/rules").json()["metadata"] == {"loss": 0.5}
    renamed = server.weights("job/rules", "name_map=prefixed")
    assert_identical(renamed, {f"net.{name}": array for name, array in SMALL.items()})
    assert server.get("job/strategy").json()["values"] == {"epoch_num": 7, "note": "größe"}
    assert_identical(server.weights("job/strategy", form="ckpt"), SMALL | VALUES)
    right = {name: np.split(array, 2, 1)[1] for name, array in SMALL.items()}
    assert_identical(server.weights("job/secret", "layout=columns&rank=1", headers=KEY), right)

    start, total = received(server), len(UNFINISHED)
    assert start > 3 << 20
    rest = {"Content-Range": f"bytes {start}-{total - 1}/{total}"}
    server.put("job/open/files/cut.safetensors?attempt=a", UNFINISHED[start:], 201, headers=rest)
    server.post("job/open/commit?attempt=a&files=cut.*", 201)
    assert_identical(server.weights("job/open"), SMALL | LARGE)
    assert server.get("job/open/files/whole.ckpt").content == ckpt.dumps(SMALL)
    assert server.post("/v1/admin/gc").json()["freed_bytes"] >= 4400


def _trained(step):
    master = np.repeat(np.arange(1, 41, dtype="<f4"), 1000)
    master[::500] += step
    return {"master": master, "copy": master.astype(steps.BF16)}


TRAINED = [_trained(step) for step in range(3)]
SCORES = {"eval/loss": -0.1}
BEST = {"score": "eval/loss", "mode": "max", "count": 2}


def fill_compressed(server):
    steps.put_run(server, TRAINED, "trained")
    steps.compress(server)
    assert all(steps.saved(server).values())
    server.put("trained/1/scores", json=SCORES)
    server.put("/v1/retention/trained", json={"keep_last": 9, "keep_best": BEST})


def check_compressed(server):
    assert steps.saved(server)["differences"] > 0
    assert server.get("trained/1").json()["scores"] == SCORES
    assert server.get("/v1/retention/trained").json()["keep_best"] == BEST
    for step, tensors in enumerate(TRAINED):
        assert_identical(server.weights(f"trained/{step}"), tensors)


def compress_old_versions(server):
    """For after `check`."""
    server.delete("/v1/tags/team~a/best")
    for run in ("team~a", "job"):
        server.put(f"{run}/newer", st.dumps(SMALL), 201)
    assert steps.compress(server) > 1 << 20
    assert steps.decodes(server, "team~a/folder")
    assert tar.loads(server.get("team~a/folder/files.tar").content) == FOLDER
