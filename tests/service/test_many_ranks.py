"""A model of many ranks, whose records are loaded ahead when it is built again."""

import sqlite3
from contextlib import closing

import pytest

from support import st
from support.tensors import assert_identical, patterned_model

RANKS = 70
MODEL = patterned_model({f"w{n}": (RANKS, 3) for n in range(4)})


def commit(server, long_rank=None):
    server.put_layout("rows", {"mesh": [["tp", RANKS]], "rules": [{"match": "*", "split": ["tp"]}]})
    for rank in range(RANKS):
        share = {name: values[rank : rank + 1] for name, values in MODEL.items()}
        notes = {f"note{n}": "x" * 1000 for n in range(300 if rank == long_rank else 0)}
        server.put(f"r/v/files/rank_{rank}/m.safetensors", st.dumps(share, metadata=notes))
    server.post(f"r/v/commit?layout=rows&ranks={RANKS}")


@pytest.mark.parametrize("long_rank", [None, 0, 20, RANKS - 1])
def test_it_is_the_same_after_a_restart_wherever_a_record_is_long(server, long_rank):
    commit(server, long_rank)
    etag = server.head("r/v/weights.safetensors").headers["ETag"]
    server.restart()
    assert server.head("r/v/weights.safetensors").headers["ETag"] == etag
    assert_identical(server.weights("r/v"), MODEL)


def test_a_damaged_record_among_many_is_named(local_server):
    server = local_server
    commit(server)
    server.stop()
    with closing(sqlite3.connect(server.data / "index.db")) as index, index:
        index.execute(
            "UPDATE file_records SET record = zeroblob(100) "
            "WHERE file = (SELECT seq FROM files WHERE path = 'rank_30/m.safetensors')"
        )
    server.start()
    detail = server.get("r/v/weights.safetensors", 500).json()["detail"]
    assert detail.startswith("rank_") and "damaged" in detail
