"""checksums=crc32, read as the manual describes it."""

import random
import zlib
from urllib.parse import unquote

import pytest

from support import cipher, ckpt, wire
from support.tensors import assert_identical, patterned_model

MIB = 1 << 20
MODEL = patterned_model({"a b": (600, 1024), "one": ()})


def with_sums(reply, plain):
    tensor = reply.headers.get("Tensor-Dtype", "") + reply.headers.get("Tensor-Shape", "").strip()
    seed = zlib.crc32((unquote(reply.request.path_url) + tensor).encode())
    blocks = [plain[start : start + MIB] for start in range(0, len(plain) + 1, MIB)]
    return b"".join(
        block + zlib.crc32(block, (seed + number) % 2**32).to_bytes(4, "little")
        for number, block in enumerate(blocks)
    )


@pytest.mark.parametrize("size", [0, 1, MIB - 1, MIB, MIB + 1, 2 * MIB])
def test_any_range_has_the_same_blocks_and_sums(shared_server, size):
    chance, path = random.Random(size), f"sizes/{size}/files/data"
    data = chance.randbytes(size)
    shared_server.put(path, data)
    whole = shared_server.get(f"{path}?checksums=crc32")
    assert whole.content == with_sums(whole, data)
    assert whole.headers["ETag"] != shared_server.head(path).headers["ETag"]
    end = len(whole.content)
    edges = [0, 9, MIB - 1, MIB, MIB + 2, MIB + 4, end - 5, end - 2, end - 1]
    for _ in range(20):
        first, last = sorted(chance.choices([edge for edge in edges if 0 <= edge < end], k=2))
        span = {"Range": f"bytes={first}-{last}"}
        part = shared_server.get(f"{path}?checksums=crc32", 206, headers=span)
        assert part.content == whole.content[first : last + 1]


@pytest.mark.parametrize(
    "view",
    ["weights.ckpt?crc=true", "files.tar?", "tensors/a%20b?slice=1:,2:", "tensors/one?dtype=f16"],
)
def test_every_kind_of_view_has_sums(shared_server, view):
    shared_server.put("views/v", ckpt.dumps(MODEL))
    path = f"views/v/{view}" + ("" if view.endswith("?") else "&")
    reply = shared_server.get(f"{path}checksums=crc32")
    assert reply.content == with_sums(reply, shared_server.get(path[:-1]).content)
    shared_server.get(f"{path}checksums=md5", 400)


def test_an_encrypted_reply_has_sums(shared_server):
    shared_server.put("sealed/v", cipher.encrypt(ckpt.dumps(MODEL)), headers=cipher.KEY_HEADER)
    keys = cipher.KEY_HEADER | {"Checkpoint-Output-Key": "22" * 16}
    reply = shared_server.get("sealed/v/weights.ckpt?checksums=crc32", headers=keys)
    body = reply.content
    sealed = b"".join(body[at : at + MIB + 4][:-4] for at in range(0, len(body), MIB + 4))
    assert body == with_sums(reply, sealed) and "ETag" not in reply.headers
    assert_identical(ckpt.loads(cipher.decrypt(sealed, b"\x22" * 16)), MODEL)


def test_json_has_a_digest_on_request(shared_server):
    assert "Content-Digest" not in shared_server.get("/v1/checkpoints").headers
    reply = shared_server.get("/v1/checkpoints", headers={"Want-Content-Digest": "sha-256=1"})
    assert reply.headers["Content-Digest"] == wire.digest_field(reply.content)
