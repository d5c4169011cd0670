"""A download is continued only where it is sure to be of the same bytes."""

import contextlib
import subprocess

import pytest

from support import hub, st, tar
from support.relay import Relay
from support.tensors import patterned_model

REST = {"Range": "bytes=100-"}


def weights(step, rows=8):
    return st.dumps(patterned_model({"w": (rows, 256)}, step=step), {"format": "pt"})


def folder(step, rows=8):
    return tar.dumps({"config.json": b"{}", "model.safetensors": weights(step, rows)})


def assert_resumes(server, path):
    assert server.get(path, 206, headers=REST).content == server.get(path).content[100:]


def assert_resumes_only_with_its_etag(server, path):
    assert server.get(path, 409, headers=REST).json()["code"] == "moving_name"
    whole = server.get(path)
    # curl would take a 416 to mean that its file is complete.
    server.get(path, 409, headers={"Range": f"bytes={len(whole.content)}-"})
    for name in ("If-Range", "If-Match"):
        rest = server.get(path, 206, headers=REST | {name: whole.headers["ETag"]})
        assert rest.content == whole.content[100:]
    for span, part in (("100-199", slice(100, 200)), ("-9", slice(-9, None)), ("0-", slice(None))):
        closed = server.get(path, 206, headers={"Range": f"bytes={span}"})
        assert closed.content == whole.content[part]


@pytest.mark.parametrize("revision", ["main", "prod"])
def test_a_hub_name_resumes_until_it_has_moved(server, revision):
    path = f"/hub/r/resolve/{revision}/model.safetensors"
    server.put("r/a", folder("a"))
    for _ in range(2):
        server.put("/v1/tags/r/prod", json={"version": "a"})
    assert_resumes(server, path)
    moved = server.put("r/b", folder("b")).json()["id"]
    server.put("/v1/tags/r/prod", json={"version": "b"})
    assert_resumes_only_with_its_etag(server, path)
    assert server.get(path, 409, headers=REST).json()["id"] == moved
    for name in ("a", "b", moved):
        assert_resumes(server, f"/hub/r/resolve/{name}/model.safetensors")


@pytest.mark.parametrize("how", ["replaced", "deleted", "deleted with its run", "once a tag"])
def test_a_name_that_was_used_again_does_not_resume(server, how):
    server.put("other/v", folder("other"))
    server.put("r/old" if how == "once a tag" else "r/v", folder("a"))
    if how == "once a tag":
        server.put("/v1/tags/r/v", json={"version": "old"})
    if how != "replaced":
        server.delete({"deleted": "r/v", "once a tag": "/v1/tags/r/v"}.get(how, "r"))
        server.post("/v1/admin/gc")
    new = server.put("r/v?replace=true", folder("b")).json()["id"]
    server.restart()
    for path in ("r/v/weights.ckpt", "r/v/files/model.safetensors", "r/v/files.tar"):
        assert_resumes_only_with_its_etag(server, path)
    assert_resumes_only_with_its_etag(server, "/hub/r/resolve/v/model.safetensors")
    assert_resumes_only_with_its_etag(server, "other/v/weights.tar?pack=hf&config=r/v")
    assert_resumes(server, f"r/{new}/weights.ckpt")
    assert_resumes(server, "other/v/weights.ckpt")


def split(*axes):
    return {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": axes}]}


@pytest.mark.parametrize(
    ("route", "query", "first", "second"),
    [
        ("layouts", "layout=d&rank=1", split("tp"), split(None, "tp")),
        ("name-maps", "name_map=d", {"w": "a"}, {"w": "b"}),
    ],
)
def test_a_document_with_another_body_does_not_resume(server, route, query, first, second):
    path = f"r/{server.put('r/v', weights('a')).json()['id']}/weights.safetensors?{query}"
    for _ in range(2):
        server.put(f"/v1/{route}/d", json=first)
        assert_resumes(server, path)
        server.delete(f"/v1/{route}/d")
    server.put(f"/v1/{route}/d", json=second)
    assert_resumes_only_with_its_etag(server, path)


@pytest.mark.parametrize("changed", [False, True])
def test_a_file_of_an_open_version_resumes_once_it_is_committed_unchanged(server, changed):
    path = "r/v/files/model.safetensors"
    server.put(path, weights("a"))
    assert_resumes_only_with_its_etag(server, path)
    if changed:
        server.delete(path)
        server.put(path, weights("b"))
    server.put("r/v/files/config.json", b"{}")
    server.post("r/v/commit")
    assert_resumes(server, "r/v/weights.ckpt")
    (assert_resumes_only_with_its_etag if changed else assert_resumes)(server, path)


def test_curl_resumes_a_name_whose_first_attempt_died_unread(server, tmp_path):
    server.put("r/v/files/model.safetensors?attempt=a", weights("a"))
    server.put("r/v?attempt=b", weights("b"))
    (tmp_path / "part").write_bytes(weights("b")[:999])
    url = server.address("r/v/files/model.safetensors")
    subprocess.run(["curl", "-fsS", "-C", "-", "-o", tmp_path / "part", url], check=True)
    assert (tmp_path / "part").read_bytes() == weights("b")


@pytest.mark.parametrize("revision", ["main", "v"])
def test_huggingface_hub_resumes_through_a_name_that_has_moved(server, tmp_path, revision):
    server.put("r/v", folder("a"))
    server.put("r/v?replace=true", folder("b", rows=14_000))
    code = "import huggingface_hub as h; "
    code += f"print(h.hf_hub_download('r', 'model.safetensors', revision='{revision}'))"
    with contextlib.closing(Relay(server.port)) as relay:
        relay.faults["down"] = [(12 << 20, "cut")]
        path = hub.run_client(relay, tmp_path / "hf", "-c", code)
        assert not relay.faults["down"] and relay.carried["down"] < 20 << 20
    assert (tmp_path / path).read_bytes() == weights("b", rows=14_000)
