"""MindSpore's three ciphers, on upload and on views."""

import hashlib
import re
from pathlib import Path

import numpy as np
import pytest

from support import cipher, ckpt
from support.cipher import KEY, KEY_HEADER
from support.server import warning_codes
from support.tensors import assert_identical, patterned_model

MODEL = patterned_model({"w": (96, 601), "bias": (7,)}) | {
    "step_num": np.array(0x5EC2E7_5EC2E7, "<i8")
}
PLAIN = ckpt.dumps(MODEL)
every_mode = pytest.mark.parametrize("mode", cipher.MAGICS)


@pytest.fixture
def server(shared_server):
    return shared_server


def split_on(server, name, axis, count):
    rule = {"match": "w", "split": [None] * axis + ["tp"], "uneven": "balanced"}
    server.put_layout(name, {"mesh": [["tp", count]], "rules": [rule]})


@every_mode
@pytest.mark.parametrize("frame_size", [37, 4096, 100_003])
def test_ranks_in_many_frames_are_resharded(server, version, mode, frame_size):
    split_on(server, "rows", 0, 2)
    split_on(server, "columns", 1, 3)
    for rank, rows in enumerate(np.split(MODEL["w"], 2)):
        data = cipher.encrypt(ckpt.dumps(MODEL | {"w": rows}, crc=True), KEY, mode, frame_size)
        server.put(f"{version}/files/rank_{rank}/net.ckpt", data, headers=KEY_HEADER)
        assert server.get(f"{version}/files/rank_{rank}/net.ckpt").content == data
    assert not warning_codes(server.post(f"{version}/commit?layout=rows&ranks=2").json())
    for rank, columns in enumerate(np.array_split(MODEL["w"], 3, axis=1)):
        got = server.weights(version, f"layout=columns&rank={rank}", headers=KEY_HEADER)
        assert_identical(got, MODEL | {"w": columns})
    part = server.get(
        f"{version}/tensors/w", 206, headers=KEY_HEADER | {"Range": "bytes=99999-120001"}
    )
    assert part.content == MODEL["w"].tobytes()[99999:120002]


@pytest.mark.parametrize("mode", ["AES-GCM", "AES-CBC"])
@pytest.mark.parametrize("key", [bytes(range(24)), bytes(range(32))], ids=["192", "256"])
def test_longer_aes_keys_work(server, version, mode, key):
    header = {"Checkpoint-Key": key.hex().upper()}
    server.put(version, cipher.encrypt(PLAIN, key, mode), headers=header)
    assert_identical(server.weights(version, headers=header), MODEL)


@every_mode
def test_a_wrong_key_is_403_on_upload_and_on_views(server, version, mode):
    data = cipher.encrypt(PLAIN, KEY, mode, 50_000)
    wrong = [{"Checkpoint-Key": key.hex()} for key in (KEY[::-1], KEY + bytes(16))]
    for header in wrong:
        assert server.put(version, data, 403, headers=header).json()["code"] == "wrong_key"
    server.get(version, 404)
    server.put(version, data, headers=KEY_HEADER)
    assert server.get(f"{version}/weights.ckpt", 403).json()["code"] == "key_required"
    for header in wrong:
        assert server.get(f"{version}/tensors/w", 403, headers=header).json()["code"] == "wrong_key"


@pytest.mark.parametrize("at", [5, 49, 30_000, -1], ids=["tag", "first", "middle", "last"])
def test_damage_in_gcm_is_not_blamed_on_the_key(server, version, at):
    data = bytearray(cipher.encrypt(PLAIN, frame_size=50_000))
    data[at] ^= 1
    detail = server.put(version, bytes(data), 422, headers=KEY_HEADER).json()["detail"]
    assert re.search("the key is right.*damaged", detail)


@every_mode
def test_a_lost_frame_or_byte_is_noticed(server, version, mode):
    frames = [
        cipher.seal(PLAIN[at : at + 50_000], KEY, mode) for at in range(0, len(PLAIN), 50_000)
    ]
    detail = server.put(version, b"".join(frames[:-1]), 422, headers=KEY_HEADER).json()["detail"]
    assert "'w'" in detail
    server.put(version, b"".join(frames[:2] + frames[3:]), 422, headers=KEY_HEADER)
    assert "cut short" in server.put(version, b"".join(frames)[:-1], 422).json()["detail"]


def test_a_crc_inside_catches_what_cbc_cannot(server, version):
    data = bytearray(cipher.encrypt(ckpt.dumps(MODEL, crc=True), mode="AES-CBC"))
    data[30_000] ^= 1
    assert (
        server.put(version, bytes(data), 422, headers=KEY_HEADER).json()["code"] == "crc_mismatch"
    )


def test_the_empty_crc_that_mindspore_leaves_outside_is_tolerated(server, version):
    manifest = server.put(
        version, cipher.encrypt(PLAIN) + ckpt.trailer(b""), headers=KEY_HEADER
    ).json()
    assert warning_codes(manifest) == {"crc_outside_encryption"}
    assert_identical(server.weights(version, headers=KEY_HEADER), MODEL)


def test_without_its_key_a_file_is_only_kept(server, version):
    data = cipher.encrypt(PLAIN, mode="SM4-CBC", frame_size=50_000)
    manifest = server.put(version, data).json()
    assert "unverified" in warning_codes(manifest)
    assert server.get(f"{version}/files/{manifest['files'][0]['path']}").content == data
    server.get(f"{version}/weights.ckpt", 409, headers=KEY_HEADER)


def test_neither_a_key_nor_a_value_nor_its_plain_digest_is_left_behind(local_server):
    server, output_key, note = local_server, bytes(range(200, 232)), "a private note"
    both = KEY_HEADER | {"Checkpoint-Output-Key": output_key.hex()}
    for mode in cipher.MAGICS:
        data = cipher.encrypt(ckpt.dumps(MODEL | {"note": note}), KEY, mode, 50_000)
        server.put("r/cut", data[:-1], 422, headers=KEY_HEADER)
        assert server.put(f"r/{mode}", data, headers=KEY_HEADER).json()["values"] == {}
        server.get(f"r/{mode}/weights.ckpt?crc=true", headers=both)
        server.get(f"r/{mode}/weights.safetensors.sha256?include=step_num", headers=KEY_HEADER)
    server.kill()
    values = [value.tobytes() for value in MODEL.values()] + [note.encode("utf-32-le")]
    secrets = [KEY, output_key, *(value[:32] for value in values)]
    secrets += [hashlib.sha256(value).digest() for value in values]
    secrets += [secret.hex().encode() for secret in secrets]
    secrets += [note.encode(), str(MODEL["step_num"]).encode()]
    for path in [server.log_path, *filter(Path.is_file, server.data.rglob("*"))]:
        content = path.read_bytes()
        assert not [secret for secret in secrets if secret in content], path


@pytest.mark.plain_build
def test_full_size_frames_are_never_held_in_memory(launch):
    server, whole = launch(), np.arange(17 << 20, dtype="<u4").reshape(-1, 1024)
    server.put("r/v", cipher.encrypt(ckpt.dumps({"w": whole})), headers=KEY_HEADER)
    server.restart()
    before, most, digest = server.memory("RssAnon"), 0, hashlib.sha256()
    with server.get("r/v/tensors/w?slice=:,:512", headers=KEY_HEADER, stream=True) as reply:
        for chunk in reply.iter_content(1 << 20):
            digest.update(chunk)
            most = max(most, server.memory("RssAnon"))
    assert digest.digest() == hashlib.sha256(whole[:, :512].tobytes()).digest()
    assert most - before < 32 << 20
