"""Uploading file by file: repeats, ranks, checksums, keys, and what is refused."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import cipher, ckpt, st, strategy, wire
from support.partial import PartialPut
from support.server import warning_codes
from support.tensors import assert_identical, patterned, patterned_model

NET = patterned_model({"w": (64, 48), "b": (48,)})
DATA = ckpt.dumps(NET)
OTHER = ckpt.dumps(patterned_model({"w": (64, 48), "b": (48,)}, step="other"))
ROWS = {"mesh": [["tp", 12]], "rules": [{"match": "*", "split": ["tp"]}]}


def files_of(server, version):
    return {file["path"]: file for file in server.get(version).json()["files"]}


def test_the_same_tensors_are_stored_once_across_formats_replicas_and_steps(server):
    net = patterned_model({"big": (1100, 1024), "mid": (100, 300), "small": (8, 300)})
    size = sum(array.nbytes for array in net.values())
    server.put("r/ckpt", ckpt.dumps(net), 201)
    assert size <= server.stored_bytes() < size + 1000

    server.put("other/reversed", st.dumps(dict(reversed(net.items()))), 201)
    raw = net["big"].tobytes()
    halves = [raw[:1000001], raw[1000001:]]
    split = b"".join(ckpt.record("big", (1100, 1024), "Float32", half) for half in halves)
    server.put("r/split", split, 201)
    server.put_ranks("r/replicas", [net] * 3)
    server.post("r/replicas/commit?layout=replicated&ranks=3", 201)
    assert server.stored_bytes() < size + 2000

    later = {**net, "mid": patterned("trained", (100, 300))}
    server.put("r/later", ckpt.dumps(later), 201)
    assert server.stored_bytes() < size + later["mid"].nbytes + 3000
    for version in ("r/ckpt", "r/split", "r/replicas", "other/reversed"):
        server.delete(version)
    server.post("/v1/admin/gc")
    assert server.stored_bytes() < size + 1000
    assert_identical(server.weights("r/later"), later)


@pytest.mark.concurrent
def test_many_ranks_upload_at_once_and_each_commits(shared_server):
    whole = patterned_model({"w": (24, 500), "b": (36,)})
    shared_server.put_layout("rows", ROWS)

    def save(rank):
        share = {name: np.split(array, 12)[rank] for name, array in whole.items()}
        shared_server.put(f"many/v/files/rank_{rank}/net.ckpt", ckpt.dumps(share), 201)
        return shared_server.post("many/v/commit?layout=rows&ranks=12", (200, 201, 409)).status_code

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(save, range(12))).count(201) == 1
    assert_identical(shared_server.weights("many/v"), whole)


def test_a_file_is_described_and_a_repeat_changes_nothing(shared_server):
    entry = shared_server.put("repeat/v/files/./rank_3//net.ckpt", DATA, 201).json()
    assert entry == {
        "path": "rank_3/net.ckpt",
        "bytes": len(DATA),
        "format": "ckpt",
        "rank": 3,
        "tensor_count": 2,
        "warnings": [],
    }
    assert shared_server.put("repeat/v/files/rank_3/net.ckpt", iter([DATA]), 200).json() == entry
    manifest = shared_server.get("repeat/v").json()
    assert (manifest["state"], manifest["bytes"], manifest["uploads"]) == ("open", len(DATA), [])


def test_a_rank_parameter_overrides_the_path_and_can_correct_it(shared_server):
    shared_server.put("rank/v/files/rank_3/net.ckpt?rank=0", DATA, 201)
    shared_server.put("rank/v/files/rank_3/loader.pkl", b"state", 201)
    shared_server.put("rank/v/files/b.ckpt", DATA, 201)
    shared_server.put("rank/v/files/b.ckpt?rank=1", DATA, 200)
    ranks = {path: file["rank"] for path, file in files_of(shared_server, "rank/v").items()}
    assert ranks == {"rank_3/net.ckpt": 0, "rank_3/loader.pkl": None, "b.ckpt": 1}
    assert shared_server.get("rank/v").json()["bytes"] == 2 * len(DATA) + 5
    shared_server.put("rank/v/files/c.ckpt?rank=131072", DATA, (400, 413))
    shared_server.put("rank/v/files/rank_99999999999/c.ckpt", DATA, 413)


def test_a_file_can_be_taken_out_until_the_commit(shared_server):
    shared_server.put("out/v/files/a.ckpt", DATA, 201)
    shared_server.put("out/v/files/b.ckpt", OTHER, 201)
    shared_server.delete("out/v/files/a.ckpt")
    shared_server.delete("out/v/files/a.ckpt", 404)
    shared_server.delete("out/none/files/a.ckpt", 404)
    assert shared_server.post("out/v/commit", 201).json()["bytes"] == len(OTHER)
    shared_server.delete("out/v/files/b.ckpt", 409)
    assert shared_server.get("out/v/files/b.ckpt").content == OTHER


def test_nothing_is_written_through_a_tag_or_a_reserved_name(shared_server):
    known = shared_server.put("tagged/v", DATA, 201).json()["id"]
    shared_server.put("/v1/tags/tagged/best", json={"version": "v"})
    for name in ("best", "latest", "main", known):
        shared_server.put(f"tagged/{name}", DATA, 400)
        shared_server.put(f"tagged/{name}/files/a.ckpt", DATA, 400)
        shared_server.delete(f"tagged/{name}/files/model.ckpt", 400)
    assert len(shared_server.get("tagged").json()["versions"]) == 1


def test_a_path_cannot_be_both_a_file_and_a_folder(shared_server):
    shared_server.put("nest/v/files/a/b/c.txt", b"1", 201)
    for path in ("a", "a/b", "a/b/c.txt/d"):
        assert shared_server.put(f"nest/v/files/{path}", b"2", 409).json()["code"] == "path_clash"
    shared_server.put("nest/v/files/a/b.txt", b"3", 201)
    shared_server.put("nest/v/files/a/b0", b"4", 201)


def test_only_the_name_says_whether_a_file_must_be_weights(shared_server):
    cuts = {"w": strategy.Cut((2,), (0, -1))}
    files = {
        "NET.CKPT": (DATA, "ckpt"),
        "misnamed.ckpt": (st.dumps(NET), "safetensors"),
        "strategy.ckpt": (strategy.as_protobuf(cuts), "strategy"),
        "merged.ckpt": (b"\xef\xbb\xbf" + strategy.as_json(cuts), "strategy"),
        "group.ckpt": (strategy.group_file([0, 1]), "group"),
        "net.tmp": (DATA[:-5], "other"),
        "._net.ckpt": (b"\0\5\x16\7" + bytes(100), "other"),
        "empty.txt": (b"", "other"),
    }
    for path, (content, form) in files.items():
        entry = shared_server.put(f"names/v/files/{path}", content, 201).json()
        assert entry["format"] == form, path
        assert warning_codes(entry) == ({"not_read_as_weights"} if path == "net.tmp" else set())
        assert shared_server.get(f"names/v/files/{path}").content == content


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"<!doctype html><html>Sign in</html>", "HTML"),
        (b"PK\3\4" + bytes(20000), "PyTorch"),
        (b'{"error": "not found"}', "JSON"),
        (b"", "empty"),
        (DATA[:-1], "'b'"),
        (strategy.as_protobuf({"w": strategy.Cut((2,), (0, -1))})[:-3], "cut short"),
    ],
    ids=["lfs", "html", "zip", "json", "empty", "short weights", "short strategy"],
)
def test_a_refused_file_says_what_it_is_and_opens_no_version(shared_server, content, words):
    problem = shared_server.put("refused/v/files/sub/Model.SAFETENSORS", content, 422).json()
    assert "sub/Model.SAFETENSORS" in problem["detail"] and words in problem["detail"]
    shared_server.get("refused/v", 404)


def test_a_stale_crc_is_refused_unless_it_is_expected(shared_server):
    crc = zlib.crc32(b"".join(name.encode() + NET[name].tobytes() for name in sorted(NET)))
    good, stale = (st.dumps(NET, {"crc_num": str(value)}) for value in (crc, crc ^ 1))
    flipped = bytearray(ckpt.dumps(NET, crc=True))
    flipped[500] ^= 1
    assert shared_server.put("crc/v/files/good.safetensors", good, 201).json()["warnings"] == []
    for path, content in {"a.safetensors": stale, "b.ckpt": bytes(flipped)}.items():
        problem = shared_server.put(f"crc/v/files/{path}", content, 422).json()
        assert problem["code"] == "crc_mismatch" and "ignore_crc" in problem["detail"]
        entry = shared_server.put(f"crc/v/files/{path}?ignore_crc=true", content, 201).json()
        assert warning_codes(entry) == {"crc_mismatch"}
    part = shared_server.put("crc/v/files/unified/part0.safetensors", stale, 201).json()
    assert warning_codes(part) == {"crc_mismatch"}
    assert "crc_mismatch" in warning_codes(
        shared_server.put("crc/w?ignore_crc=true", stale, 201).json()
    )


@pytest.mark.parametrize("target", ["digest/whole", "digest/single/files/net.ckpt"])
def test_a_content_digest_is_checked(shared_server, target):
    headers = {"Content-Digest": wire.digest_field(DATA)}
    problem = shared_server.put(target, OTHER, 422, headers=headers).json()
    assert problem["code"] == "digest_mismatch"
    shared_server.get(target.partition("/files")[0], 404)
    shared_server.put(target, DATA, 201, headers=headers)


@pytest.mark.parametrize("mode", cipher.MAGICS)
def test_an_encrypted_file_is_read_once_its_key_comes(shared_server, mode):
    sealed, path = cipher.encrypt(DATA, mode=mode, frame_size=5000), f"{mode}/v/files/net.ckpt"
    wrong = shared_server.put(path, sealed, 403, headers={"Checkpoint-Key": "ab" * 16})
    assert wrong.json()["code"] == "wrong_key"
    shared_server.get(f"{mode}/v", 404)

    assert warning_codes(shared_server.put(path, sealed, 201).json()) == {"unverified"}
    shared_server.put(path, sealed, 200, headers=cipher.KEY_HEADER)
    shared_server.put(path, sealed, 200)
    assert shared_server.post(f"{mode}/v/commit", 201).json()["warnings"] == []
    assert shared_server.get(path).content == sealed
    assert_identical(shared_server.weights(f"{mode}/v", headers=cipher.KEY_HEADER), NET)


def test_a_refusal_reaches_a_client_that_goes_on_sending(shared_server):
    def body():
        yield b"<html>"
        yield from [bytes(1 << 20)] * 64

    for target in ("late/v", "late/v/files/net.ckpt"):
        assert "HTML" in shared_server.put(target, body(), 422).json()["detail"]
    shared_server.get("late/v", 404)


@pytest.mark.parametrize(
    ("target", "headers", "status"),
    [
        ("early/latest", {}, 400),
        ("early/new?layout=unknown", {}, 404),
        ("early/new/files/a%2F..%2Fb", {}, 400),
        ("early/v/files/more.ckpt", {}, 409),
        ("early/v/files/model.ckpt", {}, 409),
        ("early/new/files/a.ckpt", {"Content-Range": f"bytes 8-{2**30 + 7}/{2**30 + 8}"}, 409),
    ],
)
def test_what_the_headers_settle_is_refused_before_the_body(shared_server, target, headers, status):
    shared_server.put("early/v", DATA)
    with PartialPut(
        shared_server, target, 2**30, b"", {"Expect": "100-continue", **headers}
    ) as put:
        assert put.first_status() == status
        assert put.finish()[1]["status"] == status
    shared_server.get("early/new", 404)
