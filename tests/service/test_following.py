"""known= and wait=, and what they and other reads by id do to retention."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import st, wire
from support.server import wait_until
from support.tensors import patterned_model

FEW_CONNECTIONS = ("--max-downloads", 1, "--max-uploads", 1, "--max-connections", 18)


def commit(server, name):
    return server.put(f"r/{name}", st.dumps(patterned_model({"w": (4,)}, step=name))).json()["id"]


def begin_waiting(server, known):
    return wire.begin(server, "GET", f"r/latest?known={known}&wait=300")


def test_without_news_the_answer_is_304(server):
    old, new = commit(server, "a"), commit(server, "b")
    assert server.get(f"r/latest?known={old}&wait=300").json()["id"] == new
    assert server.get(f"r/latest?known={new.upper()}", 304).headers["Checkpoint-Id"] == new
    began = time.monotonic()
    server.get(f"r/latest?known={new}&wait=1", 304)
    assert time.monotonic() - began > 0.9


@pytest.mark.parametrize("query", ["known=a", "known=", "wait=301", "wait=-1", "wait=1&attempt=x"])
def test_bad_parameters_are_refused(shared_server, query):
    shared_server.get(f"r/latest?{query}", 400)


@pytest.mark.concurrent
def test_every_waiter_hears_of_its_own_name(server):
    first, second = commit(server, "a"), commit(server, "b")
    server.put("/v1/tags/r/prod", json={"version": "a"})
    with ThreadPoolExecutor(8) as pool:
        tagged = [pool.submit(server.get, f"r/prod?known={first}&wait=100") for _ in range(4)]
        newest = [pool.submit(server.get, f"r/latest?known={second}&wait=100") for _ in range(4)]
        wire.wait_for_active(server, "watch", 8)
        third = commit(server, "c")
        assert {waiter.result().json()["id"] for waiter in newest} == {third}
        assert not any(waiter.done() for waiter in tagged)
        server.put("/v1/tags/r/prod", json={"version": "b"})
        assert {waiter.result().json()["id"] for waiter in tagged} == {second}


@pytest.mark.concurrent
def test_one_may_wait_for_a_first_version_and_hears_of_a_deletion(server):
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(server.get, "r/latest?wait=100")
        wire.wait_for_active(server, "watch", 1)
        known = commit(server, "a")
        assert waiter.result().json()["id"] == known
        wire.wait_for_active(server, "watch", 0)
        waiter = pool.submit(server.get, f"r/latest?known={known}&wait=100", 404)
        wire.wait_for_active(server, "watch", 1)
        server.delete("r/a")
        waiter.result()


@pytest.mark.concurrent
def test_waiters_leave_room_for_others_and_give_it_back_when_they_go(launch):
    server = launch(*FEW_CONNECTIONS)
    known = commit(server, "a")
    waiters = [begin_waiting(server, known) for _ in range(4)]
    wire.wait_for_active(server, "watch", 4)
    server.get(f"r/latest?known={known}&wait=1", 503)
    server.get("/readyz")
    server.get("r/a/weights.safetensors")
    assert server.get(f"r/latest?known={'0' * 40}&wait=9").json()["id"] == known
    for waiter in waiters:
        waiter.close()
    wire.wait_for_active(server, "watch", 0)
    server.get(f"r/latest?known={known}&wait=1", 304)


@pytest.mark.concurrent
def test_a_drain_ends_the_wait(server):
    with begin_waiting(server, commit(server, "a")) as waiter:
        wire.wait_for_active(server, "watch", 1)
        server.restart()
        assert waiter.recv(4096).startswith(b"HTTP/1.1 503")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("r/{id}/tensors/w", 200),
        ("/hub/api/models/r/revision/{id}", 200),
        ("r/latest/patch.safetensors?against=r/{id}", 200),
        ("r/latest?known={id}&wait=1", 304),
    ],
)
def test_retention_spares_what_was_read_by_id_even_after_a_restart(server, path, status):
    server.put("/v1/retention/r", json={"keep_last": 1})
    server.get(path.format(id=commit(server, "a")), status)
    server.restart()
    commit(server, "b")
    server.get("r/b/tensors/w")
    commit(server, "c")
    wait_until(lambda: server.committed("r") == ["c", "a"])
    assert server.get("r").json()["versions"][1]["kept_because"] == ["recently_read"]
