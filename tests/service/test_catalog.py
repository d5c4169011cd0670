"""Lists, tags, retention, deletion and stored documents."""

import json

import pytest

from support import ckpt, st, tar
from support.strategy import Cut, as_protobuf
from support.tensors import assert_identical, patterned_model

MIB = 1 << 20


def small(step):
    return ckpt.dumps(patterned_model({"w": (4,)}, step=step))


def sized(**steps):
    """One MiB for each keyword; equal values give equal bytes."""
    parts = [patterned_model({name: (MIB // 4,)}, step=step) for name, step in steps.items()]
    return st.dumps({name: array for part in parts for name, array in part.items()})


def pages(server, path, key):
    names, params = [], {"limit": 2}
    while True:
        page = server.get(path, params=params).json()
        names += [item["name"] for item in page[key]]
        if page["next"] is None:
            return names
        params["after"] = page["next"]


def test_lists_are_paged_and_versions_come_in_order_of_commit(server):
    server.put("r/begun-first/files/model.ckpt", small(0))
    for name in ("9900", "10000", "400"):
        server.put(f"r/{name}", small(name))
    server.post("r/begun-first/commit")
    server.put("r/open/files/model.ckpt", small(1))
    for run in ("team~a", "B", "a"):
        server.put(f"{run}/v", small(run))

    assert pages(server, "r", "versions") == ["open", "begun-first", "400", "10000", "9900"]
    assert pages(server, "/v1/checkpoints", "runs") == ["B", "a", "r", "team/a"]
    assert server.get("r/latest").json()["version"] == "begun-first"


def test_a_page_follows_one_whose_last_version_is_gone(server):
    for name in "abc":
        server.put(f"r/{name}", small(name))
    after = server.get("r?limit=2").json()["next"]
    server.delete("r/b")
    assert [v["name"] for v in server.get(f"r?after={after}").json()["versions"]] == ["a"]


def test_every_preview_says_what_collection_then_frees(server):
    server.put("r/a", sized(base=0, head="a"))
    server.put("r/b", sized(base=0, head="b", shared=0))
    server.put("other/c", sized(shared=0))
    listed = {v["name"]: v["exclusive_bytes"] for v in server.get("r").json()["versions"]}
    runs = {r["name"]: r["exclusive_bytes"] for r in server.get("/v1/checkpoints").json()["runs"]}
    assert [size // MIB for size in (listed["a"], listed["b"], runs["r"], runs["other"])] == [
        *(1, 1, 3, 0)
    ]
    assert server.delete("r?dry_run=true", 200).json()["freed_bytes"] == runs["r"]
    policy = server.put("/v1/retention/r?dry_run=true", json={"keep_last": 1}).json()
    assert (policy["would_delete"], policy["freed_bytes"]) == (["a"], listed["a"])
    server.get("/v1/retention/r", 404)

    for target in ("r/a", "r"):
        promised = server.delete(f"{target}?dry_run=true", 200).json()["freed_bytes"]
        server.delete(target)
        assert server.post("/v1/admin/gc").json()["freed_bytes"] == promised
    assert server.get("other/c/files/model.safetensors").content == sized(shared=0)


def test_tags_name_and_protect_versions(server):
    first = server.put("r/v1", small(1)).json()["id"]
    server.put("r/v2", small(2))
    server.put("/v1/tags/r/prod", '\ufeff{"version": "v1"}\r\n'.encode(), 201)

    assert server.get("/v1/tags/r/prod").json()["id"] == first
    assert server.get("r/prod/weights.ckpt").headers["Checkpoint-Version"] == "v1"
    assert server.get("r").json()["tags"] == {"prod": "v1"}
    for target in ("r/v1", f"r/{first}", "r"):
        assert "prod" in server.delete(target, 409).json()["detail"]
    for moving in ("prod", "latest"):
        server.delete(f"r/{moving}", 400)
        server.put(f"r/{moving}", small(3), 400)

    server.put("/v1/tags/r/prod", json={"version": "latest"}, status=200)
    server.delete(f"r/{first}")
    server.delete("/v1/tags/r/prod")
    server.delete("/v1/tags/r/prod", 404)
    assert server.committed("r") == ["v2"]


@pytest.mark.parametrize(
    ("tag", "body", "status"),
    [
        ("v1", {"version": "v1"}, 409),
        ("open", {"version": "v1"}, 409),
        ("t", {"version": "open"}, 409),
        ("t", {"version": "none"}, 404),
        ("t", {"version": 1}, 400),
        ("t", [], 400),
        ("main", {"version": "v1"}, 400),
        ("a" * 40, {"version": "v1"}, 400),
    ],
)
def test_a_tag_that_would_mislead_is_refused(shared_server, tag, body, status):
    shared_server.put("tagged/v1", small(1))
    shared_server.put("tagged/open/files/model.ckpt", small(2))
    shared_server.put(f"/v1/tags/tagged/{tag}", json=body, status=status)
    assert shared_server.get("tagged").json()["tags"] == {}


def test_retention_keeps_the_last_commits_the_tagged_and_the_just_untagged(server):
    server.put("/v1/retention/r", json={"keep_last": 2})
    for name, tag in (("100", "best"), ("200", "prod")):
        server.put(f"r/{name}", small(name))
        server.put(f"/v1/tags/r/{tag}", json={"version": name})
    server.delete("/v1/tags/r/prod")
    for name in ("9900", "10000", "400"):
        server.put(f"r/{name}", small(name))
    assert server.committed("r") == ["400", "10000", "200", "100"]

    assert server.get("/v1/retention/r").json()["keep_last"] == 2
    server.delete("/v1/retention/r")
    server.put("r/500", small(500))
    assert len(server.committed("r")) == 5


@pytest.mark.parametrize(
    ("policy", "kept"),
    [
        ({"keep_last": 1}, ["5", "3"]),
        ({"keep_last": 1, "keep_every_minutes": 10**9}, ["5", "3", "2", "1"]),
    ],
)
def test_a_commit_without_weights_pushes_out_no_checkpoint(server, policy, kept):
    server.put("/v1/retention/r", json=policy)
    for name in "12345":
        server.put(f"r/{name}/files/config.json", b"{}")
        whole = name in "23"
        server.put(f"r/{name}/files/net.ckpt", small(name)[: None if whole else -1], None)
        server.post(f"r/{name}/commit")
    assert server.committed("r") == kept


@pytest.mark.parametrize(
    "body",
    ['{"keep_last": 0}', '{"keep_last": -1}', '{"keep_last": "2"}', '{"keep": 2}', "{}", "", "two"],
)
def test_a_policy_that_could_lose_everything_is_refused(shared_server, body):
    assert "keep_last" in shared_server.put("/v1/retention/p", body, 400).json()["detail"]
    shared_server.get("/v1/retention/p", 404)


def test_a_deleted_name_is_free_and_its_id_is_not_reused(server):
    first = server.put("r/v", small(1)).json()["id"]
    server.delete("r/v")
    assert server.put("r/v", small(1), 201).json()["id"] != first
    server.get(f"r/{first}", 404)


@pytest.mark.parametrize(
    ("collection", "body", "other"),
    [
        ("layouts", {"mesh": [["tp", 2]], "rules": []}, {"mesh": [["tp", 3]], "rules": []}),
        ("name-maps", {"a*": "b*"}, {"a*": "c*"}),
    ],
)
def test_documents_never_change(server, collection, body, other):
    path, text = f"/v1/{collection}", b"\xef\xbb\xbf" + json.dumps(body).encode() + b"\r\n"
    for name in "cab":
        server.put(f"{path}/{name}", text, 201)
    server.put(f"{path}/a", text, 200)
    server.put(f"{path}/a", json=other, status=409)
    server.put(f"{path}/bad", b"{", 422)
    assert server.get(f"{path}/a").content == text
    assert pages(server, path, collection.replace("-", "_")) == ["a", "b", "c"]
    server.delete(f"{path}/a")
    server.get(f"{path}/a", 404)


def test_a_layout_may_be_a_tar_of_stage_files_from_macos(server):
    cuts = {"a": Cut((2,), (0,)), "b": Cut((2,), (0,), stages=(1,))}
    files = {f"./stage_{stage}.ckpt": as_protobuf(cuts, stage) for stage in (1, 0)}
    files["./._stage_0.ckpt"] = b"\0\5\26\7"
    assert server.put_layout("two", tar.dumps(files)).json()["ranks"] == 4
    weights = patterned_model({"a": (4,), "b": (4,)})
    server.put("r/v", st.dumps(weights))
    assert_identical(server.weights("r/v", "layout=two&rank=3"), {"b": weights["b"][2:]})
    assert "safetensors" in server.put("/v1/layouts/x", st.dumps(weights), 422).json()["detail"]
    server.put("/v1/layouts/source", json={"mesh": [["tp", 2]], "rules": []}, status=400)
