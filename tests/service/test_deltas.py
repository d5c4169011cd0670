"""Bodies that describe a file by the bytes of a base, and the digests that tell what a base has."""

import hashlib
import zlib

import pytest

from support import blobs, cipher, ckpt, st, tar, wire
from support.deltas import change, copy, end, file, literal
from support.partial import PartialPut, unfinished
from support.server import wait_until
from support.tensors import assert_identical, patterned, patterned_model

MIB = 1 << 20
MODEL = patterned_model({"big": (MIB + 5000,), "norm": (100,), "fc": (30000,), "step": ()})
DATA = st.dumps(MODEL)
WHOLE_COPY = file("model.safetensors") + copy(0, len(DATA))
OLD = patterned("old", (100_000,), "U8").tobytes()


def put(server, body, size, status=201, base="r/old", path="r/new/files/a.bin", **options):
    query = f"?delta=true&bytes={size}" + (f"&base={base}" if base else "")
    return server.put(path + query, body, status, **options)


@pytest.fixture
def based(server):
    server.put("r/old", tar.dumps({"model.safetensors": DATA, "a.bin": OLD}))
    return server


def test_every_instruction_makes_its_bytes_however_the_body_is_cut(based):
    changed = bytearray(OLD[1000:5000])
    # The elements 0, 1, 256 and 999, of four bytes each.
    for place, value in ((0, b"aaaa"), (1, b"bbbb"), (256, b"cccc"), (999, b"dddd")):
        changed[4 * place : 4 * place + 4] = value
    gaps = bytes([0, 0, 254, 255, 255, 232])
    wanted = b"new" + OLD[7:90_007] + DATA[3:] + bytes(changed) + b"end"
    body = b"".join(
        [
            *(literal(b"new"), literal(b""), file("a.bin"), copy(7, 90_000)),
            *(file("model.safetensors"), copy(3, len(DATA) - 3), file("a.bin")),
            *(change(1000, 4000, 4, gaps, b"aaaabbbbccccdddd"), literal(b"end"), end(wanted)),
        ]
    )
    headers = {"Content-Digest": wire.digest_field(body), "Repr-Digest": wire.digest_field(wanted)}
    put(based, body, len(wanted), headers=headers)
    assert based.get("r/new/files/a.bin").content == wanted
    put(based, (bytes([byte]) for byte in body), len(wanted), 200)
    assert wire.metrics(based)["ckptd_upload_base_bytes_total"] == 2 * (len(wanted) - 22)


def test_a_whole_version_and_an_empty_file_may_be_deltas(based):
    put(based, WHOLE_COPY + end(DATA), len(DATA), path="other/v", base="r/latest")
    assert_identical(based.weights("other/v"), MODEL)
    put(based, end(b""), 0, base=None)
    assert based.get("r/new/files/a.bin").content == b""


def test_a_wrong_base_makes_no_file(based):
    body = file("a.bin") + copy(0, 5000) + end(OLD[1:5001])
    assert put(based, body, 5000, 422).json()["code"] == "digest_mismatch"
    based.get("r/new/files/a.bin", 404)


A = file("a.bin")


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 422, "before the checksum"),
        (literal(OLD[:100]), 422, "before the checksum"),
        (literal(OLD[:100]) + end(OLD[:100]) + b"L", 422, "after its end at byte 126"),
        (b"?", 422, "unknown instruction"),
        (literal(OLD[:101]) + end(OLD[:101]), 400, "longer than the 100"),
        (literal(OLD[:99]) + end(OLD[:99]), 400, "shorter than the 100"),
        (A + copy(0, 90_000), 400, "longer than the 100"),
        (copy(0, 100), 422, "before it names a file"),
        (file(""), 422, "empty or too long"),
        (file("a" * 1025), 422, "empty or too long"),
        (file("a.bin\0"), 422, "NUL"),
        (file("../a.bin"), 409, "no file"),
        (A + copy(0, 0), 422, "no bytes"),
        (A + copy(99_901, 100), 409, "which has 100000"),
        (A + copy(2**64 - 1, 100), 409, "which has 100000"),
        (A + change(0, 99, 3, b"", b""), 422, "width"),
        (A + change(0, 99, 2, b"", b""), 422, "whole elements"),
        (A + change(0, MIB, 2, b"", b""), 422, "256 KiB"),
        (A + change(0, 100, 2, bytes(50), bytes(100)), 422, "longer than the bytes"),
        (A + change(0, 100, 2, bytes([50]), b"ab"), 422, "do not fit"),
        (A + change(0, 100, 2, bytes([0, 0]), b"abc"), 422, "do not fit"),
        (A + change(0, 100, 2, bytes([0]), b"abcd"), 422, "do not fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_delta_is_refused_and_leaves_nothing(shared_server, body, status, words):
    shared_server.put("bad-delta/old", tar.dumps({"model.safetensors": DATA, "a.bin": OLD}))
    reply = put(shared_server, body, 100, status, "bad-delta/old", "bad-delta/new/files/a.bin")
    assert words in reply.json()["detail"]
    shared_server.get("bad-delta/new/files/a.bin", 404)


def test_the_parameters_go_together(based):
    for query in ("delta=true", "bytes=3", "base=r/old", "delta=true&bytes=3&base=r"):
        based.put(f"r/new/files/a.bin?{query}", b"abc", 400)
    assert "base=" in put(based, A, 100, 422, base=None).json()["detail"]
    put(based, b"L", 100, 400, headers={"Content-Range": "bytes 0-98/99"})


def test_a_small_delta_takes_no_more_than_its_base_has(based):
    body = file("model.safetensors") + copy(0, len(DATA)) * 1000
    problem = put(based, body, 1000 * len(DATA), 409).json()
    assert (problem["code"], "no more than" in problem["detail"]) == ("bad_base", True)
    assert wire.metrics(based)["ckptd_upload_base_bytes_total"] == len(DATA)
    assert put(based, A + copy(0, 1) * 100_000, 100_000, 409).json()["code"] == "bad_base"


def test_a_base_that_is_gone_open_or_encrypted_is_refused(based):
    based.put("r/open/files/model.ckpt", ckpt.dumps(MODEL))
    sealed = cipher.encrypt(ckpt.dumps(MODEL))
    based.put("r/sealed", sealed, headers={"Checkpoint-Key": cipher.KEY.hex()})
    based.put("r/unread", sealed)
    for base in ("r/gone", "nobody/latest", "r/open", "r/sealed", "r/unread"):
        body = file("model.ckpt") + copy(0, 100) + end(sealed[:100])
        assert put(based, body, 100, 409, base).json()["code"] == "bad_base"
    assert based.get("r/sealed/digests/model.ckpt").json()["parts"] == []
    assert based.get("r/unread/digests/model.ckpt").json()["parts"] == []
    based.get("r/open/digests/model.ckpt", 409)
    based.get("r/old/digests/none", 404)


def test_a_damaged_base_is_refused(local_server):
    local_server.put("r/old", DATA)
    local_server.stop()
    blobs.flip_bit(blobs.holding(local_server, MODEL["big"]))
    local_server.start()
    assert put(local_server, WHOLE_COPY + end(DATA), len(DATA), 409).json()["code"] == "bad_base"


def test_a_token_learns_nothing_about_a_base_outside_its_runs(launch, tmp_path):
    (tmp_path / "tokens").write_text("root-5f1c admin\njob-0c3d write mine\n")
    server = launch("--tokens", tmp_path / "tokens")
    job = {"headers": {"Authorization": "Bearer job-0c3d"}}

    def answers():
        body, path = WHOLE_COPY + end(DATA), "mine/v/files/model.safetensors"
        replies = [
            put(server, body, len(DATA), 403, "theirs/v", path, **job),
            server.get("theirs/v/digests/model.safetensors", 403, **job),
        ]
        return [(reply.json()["code"], reply.json()["detail"]) for reply in replies]

    before = answers()
    server.put("theirs/v", DATA, headers={"Authorization": "Bearer root-5f1c"})
    assert answers() == before


def test_a_base_that_is_deleted_meanwhile_is_still_read(based):
    body, path = WHOLE_COPY + end(DATA), "r/new/files/model.safetensors"
    target = f"{path}?delta=true&bytes={len(DATA)}&base=r/old"
    with PartialPut(based, target, len(body), body[:3]) as upload:
        wait_until(lambda: unfinished(based, "r/new"))
        based.delete("r/old")
        based.post("/v1/admin/gc")
        assert upload.finish(body[3:])[0] == 201
    based.post("/v1/admin/gc")
    assert based.get(path).content == DATA


def test_a_delta_is_continued_by_another_and_checked_as_a_whole(based):
    path = "r/new/files/a.bin"

    def cut_off():
        start = A + copy(0, 60_000)
        with PartialPut(based, f"{path}?delta=true&bytes=100000&base=r/old", 999, start):
            wait_until(lambda: wire.metrics(based)["ckptd_upload_base_bytes_total"] > taken)
        wait_until(lambda: unfinished(based, "r/new")["a.bin"]["stored"] == 60_000)
        return {"headers": {"Content-Range": "bytes 60000-99999/100000"}}

    rest, taken = A + copy(60_000, 40_000), 0
    put(based, rest + end(b"x" + OLD[1:]), 100_000, 422, **cut_off())
    taken = wire.metrics(based)["ckptd_upload_base_bytes_total"]
    put(based, rest + end(OLD), 100_000, **cut_off())
    assert based.get(path).content == OLD


@pytest.mark.parametrize("form", [st, ckpt], ids=["safetensors", "ckpt"])
def test_the_digests_are_those_of_the_files_own_bytes(server, form):
    data = form.dumps(MODEL)
    manifest = server.put("r/v", data).json()
    listed = server.get(f"r/latest/digests/{manifest['files'][0]['path']}").json()
    assert (listed["id"], listed["bytes"]) == (manifest["id"], len(data))
    found = {data[part["offset"] :][: part["bytes"]]: part for part in listed["parts"]}
    big = MODEL["big"].tobytes()
    large = {big[: 4 * MIB], big[4 * MIB :], MODEL["fc"].tobytes()}
    assert large | {MODEL["norm"].tobytes()} <= set(found)
    for content, part in found.items():
        assert part["sha256"] == hashlib.sha256(content).hexdigest()
    for content in large:
        assert found[content]["head_crc32"] == zlib.crc32(content[:4096])
