"""Uploading a whole version in one request: a lone file, or a tar as people make them."""

import gzip
import io
import os
import subprocess
import tarfile

import numpy as np
import pytest

from support import ckpt, st, tar
from support.server import warning_codes
from support.tensors import assert_identical, patterned, patterned_model

NET = patterned_model({"w": (64, 48), "b": (48,)})
DATA = ckpt.dumps(NET)
LATER = patterned_model({"w": (64, 48), "b": (48,)}, step="later")
COMPANION = b"\0\5\x16\7\0\2\0\0Mac OS X        " + bytes(139)


def archive(*members):
    """Each member is (path, bytes) or (path, tar type, target)."""
    stream = io.BytesIO()
    with tarfile.open(mode="w", fileobj=stream) as out:
        for path, *rest in members:
            info = tarfile.TarInfo(path)
            if len(rest) == 1:
                info.size = len(rest[0])
                out.addfile(info, io.BytesIO(rest[0]))
            else:
                info.type, info.linkname = rest
                out.addfile(info)
    return stream.getvalue()


def stored_files(server, version):
    return tar.loads(server.get(f"{version}/files.tar").content)


@pytest.mark.parametrize("form", [ckpt, st], ids=["ckpt", "safetensors"])
def test_a_lone_file_is_named_by_its_content_and_may_come_from_a_pipe(shared_server, form):
    data, name = form.dumps(NET), "model.ckpt" if form is ckpt else "model.safetensors"
    trickle = (data[start : start + 700] for start in range(0, len(data), 700))
    first = shared_server.put(f"lone/{name}", trickle, 201).json()
    assert stored_files(shared_server, f"lone/{name}") == {name: data}
    assert shared_server.put(f"lone/{name}", data, 200).json()["id"] == first["id"]
    shared_server.put(f"lone/{name}", form.dumps(LATER), 409)
    assert_identical(shared_server.weights(f"lone/{name}"), NET)


def test_a_folder_goes_in_through_tar_and_curl(shared_server, tmp_path):
    files = {"net.ckpt": DATA, "d" * 120 + "/配置.json": b"{}", "log/empty": b""}
    for path, content in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(content)
    os.link(tmp_path / "net.ckpt", tmp_path / "net.ckpt.bak")
    (tmp_path / "last").symlink_to("log/empty")

    def send(flags):
        line = f"tar {flags} . | curl -sS -T - {shared_server.address('folder/v')}"
        return subprocess.check_output(line, shell=True, cwd=tmp_path, text=True)

    assert "tar -h" in send("-c")
    shared_server.get("folder/v", 404)
    send("-ch")
    assert stored_files(shared_server, "folder/v") == files | {"net.ckpt.bak": DATA, "last": b""}
    assert_identical(shared_server.weights("folder/v"), NET)


@pytest.mark.parametrize("query", ["", "&dry_run=true"])
def test_a_hard_link_is_read_as_its_own_name_says(shared_server, query):
    body = archive(
        ("blobs/3fa9", DATA),
        ("rank_0/net.ckpt", tarfile.LNKTYPE, "blobs/3fa9"),
        ("rank_1/net.ckpt", tarfile.LNKTYPE, "./blobs/3fa9"),
        ("copy", tarfile.LNKTYPE, "rank_1/net.ckpt"),
        ("copy", tarfile.LNKTYPE, "copy"),
    )
    version = f"links/v{len(query)}"
    manifest = shared_server.put(f"{version}?layout=replicated&ranks=2{query}", body).json()
    assert [(file["path"], file["format"], file["rank"]) for file in manifest["files"]] == [
        ("blobs/3fa9", "other", None),
        ("copy", "other", None),
        ("rank_0/net.ckpt", "ckpt", 0),
        ("rank_1/net.ckpt", "ckpt", 1),
    ]
    if not query:
        shared_server.post("/v1/admin/gc")
        assert list(stored_files(shared_server, version).values()) == [DATA] * 4


def test_a_tar_from_macos_works_and_comes_back_whole(shared_server):
    index = b'{"weight_map": {"w": "model.safetensors", "b": "model.safetensors"}}'
    files = {"model.safetensors": st.dumps(NET), "model.safetensors.index.json": index}
    files |= {f"._{path}": COMPANION for path in files} | {"._.": COMPANION}
    body = tar.dumps({f"./{path}": content for path, content in files.items()}, tarfile.PAX_FORMAT)
    assert shared_server.put("mac/v", body, 201).json()["warnings"] == []
    assert stored_files(shared_server, "mac/v") == files
    assert_identical(shared_server.weights("mac/v"), NET)


def test_a_path_may_come_twice_with_the_same_bytes(shared_server):
    manifest = shared_server.put("twice/v", archive(("a.ckpt", DATA), ("./a.ckpt", DATA))).json()
    assert (len(manifest["files"]), manifest["bytes"]) == (1, len(DATA))


BAD_BODIES = {
    "gzip": (gzip.compress(tar.dumps({"a.ckpt": DATA})), "gzip -dc"),
    "zstd": (b"\x28\xb5\x2f\xfd" + bytes(100), "zstd -dc"),
    "no end": (tar.dumps({"a.ckpt": DATA, "b.txt": bytes(512)})[: 27 * 512 + 512], "end"),
    "bad member": (tar.dumps({"a.ckpt": DATA, "sub/b.ckpt": DATA[:-1]}), "sub/b.ckpt"),
    "absolute": (tar.dumps({"a.ckpt": DATA, "/etc/x": b""}), "/etc/x"),
    "line break": (tar.dumps({"a.ckpt": DATA, "a\nb": b""}), "control character"),
    "two contents": (archive(("a.ckpt", DATA), ("a.ckpt", ckpt.dumps(LATER))), "twice"),
    "file then folder": (archive(("a", b""), ("a/b.ckpt", DATA)), "both"),
    "folder then file": (archive(("a/b.ckpt", DATA), ("a", b"")), "both"),
    "dangling link": (archive(("a.ckpt", tarfile.LNKTYPE, "a.ckpt")), "hard link"),
    "link to text": (archive(("a", b"text"), ("a.ckpt", tarfile.LNKTYPE, "a")), "a.ckpt"),
    "folders only": (archive(("a", tarfile.DIRTYPE, "")), "no file"),
    "nothing": (b"", "empty"),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_refused_body_says_why_and_leaves_nothing(shared_server, case):
    body, words = BAD_BODIES[case]
    assert words in shared_server.put("bad/v", body, 422).json()["detail"]
    shared_server.get("bad/v", 404)


def test_a_refused_tar_gives_its_space_back(server):
    big = ckpt.dumps({"w": patterned("w", (1 << 20,))})
    server.put("r/v", tar.dumps({"a.ckpt": big, "b.ckpt": b"text"}), 422)
    server.post("/v1/admin/gc")
    assert server.stored_bytes() == 0
    assert server.get("/v1/admin/open").json()["versions"] == []


def test_a_dry_run_checks_everything_and_stores_no_weights(server):
    big = ckpt.dumps({"w": patterned("w", (1 << 20,)), "epoch_num": np.array(3)})
    manifest = server.put("r/v?dry_run=true", big, 200).json()
    assert (manifest["tensor_count"], manifest["values"]) == (2, {"epoch_num": 3})
    server.put("r/v?dry_run=true", big[:-1], 422)
    ranks = tar.dumps({"rank_0/a.ckpt": DATA})
    problem = server.put("r/v?dry_run=true&layout=replicated&ranks=2", ranks, 409).json()
    assert problem["missing_ranks"] == [1]
    server.get("r/v", 404)
    assert server.stored_bytes() == 0


def test_whole_files_stay_open_when_their_commit_fails(shared_server):
    ranks = tar.dumps({"rank_0/a.ckpt": DATA, "rank_1/a.ckpt": DATA})
    for _ in range(2):
        assert shared_server.put("open/v", ranks, 409).json()["code"] == "layout_required"
    problem = shared_server.put("open/v?layout=replicated&ranks=3", ranks, 409).json()
    assert problem["missing_ranks"] == [2]
    manifest = shared_server.get("open/v").json()
    assert (manifest["state"], manifest["bytes"]) == ("open", 2 * len(DATA))

    shared_server.put("open/v/files/rank_1/a.ckpt", DATA, 200)
    shared_server.put("open/v/files/rank_2/a.ckpt", DATA, 201)
    manifest = shared_server.post("open/v/commit?layout=replicated", 201).json()
    assert warning_codes(manifest) == set()
    assert_identical(shared_server.weights("open/v"), NET)


def test_a_rank_is_given_to_a_lone_file_only(shared_server):
    shared_server.put("ranked/v?rank=0", tar.dumps({"a.ckpt": DATA}), 400)
    manifest = shared_server.put("ranked/v?rank=0&layout=replicated&ranks=1", DATA, 201).json()
    assert manifest["files"][0]["rank"] == 0


def test_files_on_disk_follow_bytes_not_tensors_or_paths(local_server):
    values = patterned("all", (20000, 4))
    tiny = {f"layer.{number}": row for number, row in enumerate(values)}
    files = {f"logs/{number % 7}/{number}.txt": b"line %d" % number for number in range(3000)}
    files["model.safetensors"] = st.dumps(tiny)
    local_server.put("r/v", tar.dumps(files), 201)
    local_server.post("/v1/admin/gc")
    local_server.restart()
    assert sum(path.is_file() for path in local_server.data.rglob("*")) < 20
    assert stored_files(local_server, "r/v") == files
    assert_identical(local_server.weights("r/v"), tiny)
