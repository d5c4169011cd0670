"""A follower on one replica, and the trainer on another."""

import time
from concurrent.futures import ThreadPoolExecutor

from support import st
from support.patches import assert_is_patch, stepped
from support.server import wait_until
from support.tensors import patterned_model

FIRST = patterned_model({"w": (512, 256), "b": (8,)}, "BF16")
SECOND = stepped(FIRST, 0.01)


def test_a_waiter_hears_of_another_replicas_commit_and_gets_its_patch(replicas):
    trainer, follower = replicas
    known = trainer.put("r/a", st.dumps(FIRST)).json()["id"]
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(follower.get, f"r/latest?known={known}&wait=100")
        time.sleep(0.5)
        assert not waiter.done()
        new = trainer.put("r/b", st.dumps(SECOND)).json()["id"]
        assert waiter.result(30).json()["id"] == new
    one, other = (one.get(f"r/{new}/patch.safetensors?against=r/{known}") for one in replicas)
    assert_is_patch(one.content, FIRST, SECOND)
    assert (one.content, one.headers["ETag"]) == (other.content, other.headers["ETag"])


def test_reads_on_one_replica_spare_a_version_on_all_with_one_write(replicas, store):
    trainer, follower = replicas
    trainer.put("/v1/retention/r", json={"keep_last": 1})
    known = trainer.put("r/a", st.dumps(FIRST)).json()["id"]
    follower.get(f"r/{known}/tensors/b")
    written = store.sql("SELECT spared_until FROM reads")
    for _ in range(5):
        follower.get(f"r/{known}/tensors/b")
    assert store.sql("SELECT spared_until FROM reads") == written
    for name in "bc":
        trainer.put(f"r/{name}", st.dumps(SECOND))
    wait_until(lambda: trainer.committed("r") == ["c", "a"])
