"""If-Match and If-None-Match guard a write, or the write is refused."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import st, wire
from support.tensors import patterned_model

SAVES = {name: st.dumps(patterned_model({name: (64, 64)})) for name in "abc"}
TAG = "/v1/tags/r/prod"
ABSENT, PRESENT, STALE = {"If-None-Match": "*"}, {"If-Match": "*"}, {"If-Match": '"stale"'}


def rules(size):
    return {"mesh": [["tp", size]], "rules": [{"match": "*", "split": ["tp"]}]}


@pytest.fixture
def ids(server):
    return {name: server.put(f"r/{name}", SAVES[name]).json()["id"] for name in "ab"}


@pytest.mark.parametrize(
    ("path", "first", "second", "changes"),
    [
        (TAG, {"version": "a"}, {"version": "b"}, True),
        ("/v1/retention/r", {"keep_last": 5}, {"keep_every_minutes": 5}, True),
        ("/v1/layouts/tp", rules(2), rules(4), False),
        ("/v1/name-maps/m", {"a": "x"}, {"a": "y"}, False),
    ],
)
def test_a_false_precondition_changes_nothing(server, ids, path, first, second, changes):
    server.put(path, None, 412, json=first, headers=PRESENT)
    server.get(path, 404)
    server.delete(path, 404, headers=STALE)
    etag = server.put(path, json=first, headers=ABSENT).headers["ETag"]
    stored = server.get(path)
    assert stored.headers["ETag"] == etag
    server.get(path, 304, headers={"If-None-Match": etag})
    server.get(path, 412, headers=STALE)

    for false in (ABSENT, STALE, {"If-Match": f"W/{etag}"}, {"If-None-Match": f'"x", W/{etag}'}):
        refusal = server.put(path, None, 412, json=second, headers=false).json()
        assert refusal["code"] == "precondition_failed" and etag in refusal["detail"]
        server.delete(path, 412, headers=false)
    assert server.get(path).content == stored.content

    guard = {"If-Match": f'"other", {etag}'}
    moved = server.put(path, None, 200 if changes else 409, json=second, headers=guard)
    if changes:
        server.delete(path, 412, headers=guard)
        guard = {"If-Match": moved.headers["ETag"]}
    server.delete(path, headers=guard)
    server.get(path, 404)


@pytest.mark.concurrent
def test_of_racing_promotions_exactly_one_wins(server, ids):
    names = [f"v{number}" for number in range(8)]
    for name in names:
        server.put(f"r/{name}", SAVES["c"])
    server.put(TAG, json={"version": "a"})

    def promote(name):
        guard = {"If-Match": ids["a"]}
        return server.put(TAG, None, (200, 412), json={"version": name}, headers=guard).ok

    with ThreadPoolExecutor(len(names)) as pool:
        winners = [name for name, won in zip(names, pool.map(promote, names), strict=True) if won]
    assert winners == [server.get(TAG).json()["version"]]


def test_a_version_is_guarded_by_its_id(server, ids):
    for false in (ABSENT, {"If-Match": ids["b"]}):
        server.delete("r/a", 412, headers=false)
        server.put("r/a?replace=true", SAVES["c"], 412, headers=false)
    server.put("r/new", SAVES["c"], 412, headers=PRESENT)
    server.put("r/a/files/model.safetensors?attempt=2", SAVES["c"])
    server.post("r/a/commit?attempt=2&replace=true", 412, headers=STALE)
    assert server.get("r/a").json()["id"] == ids["a"]

    guard = {"If-Match": f'"{ids["a"]}"'}
    replaced = server.post("r/a/commit?attempt=2&replace=true", 201, headers=guard).json()["id"]
    server.delete("r/a", 412, headers=guard)
    server.delete("r/a", headers={"If-Match": replaced})
    server.put("r/a", SAVES["c"], 201, headers=ABSENT)


def test_a_replacement_is_judged_when_it_commits_and_not_only_when_it_begins(server, ids):
    headers = {"Content-Length": len(SAVES["c"]), "If-Match": ids["a"]}
    with wire.begin(server, "PUT", "r/a?replace=true", headers, SAVES["c"][:1000]) as slow:
        wire.wait_for_active(server, "upload", 1)
        quick = server.put("r/a?replace=true", SAVES["b"]).json()["id"]
        slow.sendall(SAVES["c"][1000:])
        assert wire.problem(slow) == (412, "precondition_failed")
    assert server.get("r/a").json()["id"] == quick


def test_every_line_of_a_precondition_counts(server, ids):
    server.put(TAG, json={"version": "a"})
    lines = {"If-None-Match": '"other"', "if-none-match": ids["a"]}
    with wire.begin(server, "DELETE", TAG, lines) as client:
        assert wire.problem(client) == (412, "precondition_failed")


@pytest.mark.parametrize(
    ("method", "path"),
    [("DELETE", "r"), ("PUT", "r/o/files/x"), ("DELETE", "r/o/files/x"), ("POST", "/v1/admin/gc")],
)
def test_a_write_that_cannot_be_guarded_is_refused(server, ids, method, path):
    server.put("r/o/files/x", b"kept")
    for headers in (ABSENT, PRESENT):
        assert "If-Match" in server.request(method, path, 400, headers=headers).json()["detail"]
    assert server.get("r/o/files/x").content == b"kept"
