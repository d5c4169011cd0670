"""POST slices, judged by numpy."""

import hashlib
import json
import random
import zlib

import numpy as np
import pytest

from support import cipher, ckpt, st
from support.tensors import patterned_model

MODEL = patterned_model({"wide": (700, 1024), "cube": (6, 8, 10), "bias": (48,), "one": ()}, "BF16")


@pytest.fixture(scope="module")
def served(shared_server):
    shared_server.put("r/v", st.dumps(MODEL))
    return shared_server


def random_slices(seed, tensors, count):
    chance = random.Random(seed)
    for _ in range(count):
        name = chance.choice(sorted(tensors))
        bounds = [sorted(chance.choices(range(size + 1), k=2)) for size in tensors[name].shape]
        text = ",".join(f"{start}:{end}" for start, end in bounds) or None
        yield {"tensor": name, "slice": text}, tensors[name][tuple(slice(*b) for b in bounds)]


@pytest.mark.parametrize("query", ["", "dtype=f32", "name_map=m", "layout=halves&rank=1"])
def test_slices_are_those_of_the_view(served, query):
    served.put("/v1/name-maps/m", json={"wide": "broad"})
    served.put_layout(
        "halves", {"mesh": [["tp", 2]], "rules": [{"match": "wide", "split": [None, "tp"]}]}
    )
    items, values = zip(*random_slices(query, served.weights("r/v", query), 200), strict=True)
    reply = served.post(f"r/v/slices?{query}".rstrip("?"), 200, json={"slices": items})
    assert reply.content == b"".join(value.tobytes() for value in values)
    assert reply.headers["Content-Length"] == str(len(reply.content))


def test_an_empty_list_gives_no_bytes(served):
    assert served.post("r/v/slices", 200, json={"slices": []}).content == b""


def test_a_hundred_thousand_slices_fit_one_request(served):
    places = [divmod(7 * i, 1024) for i in range(100_000)]
    items = [{"tensor": "wide", "slice": f"{row},{column}"} for row, column in places]
    reply = served.post("r/v/slices", 200, json={"slices": items})
    assert reply.content == MODEL["wide"].reshape(-1)[:700_000:7].tobytes()


@pytest.mark.parametrize(
    ("item", "status", "words"),
    [
        ({"tensor": "absent"}, 404, "absent"),
        ({"tensor": "bias", "slice": "0:49"}, 422, "bias"),
        ({"tensor": "bias", "slice": "::2"}, 400, "bias"),
        ({"tensor": "bias", "slice": ""}, 400, "bias"),
        ({"tensor": "bias", "slice": "0:4\0,"}, 400, "bias"),
        ({"tensor": "bias", "slice": 3}, 400, "bias"),
        ({"tensor": "bias", "slices": "0:4"}, 400, "bias"),
        ({"tensor": "bias", "bytes": 192}, 422, "bias"),
        ({"tensor": "bias", "bytes": -1}, 400, "bias"),
        ({"tensor": "bias\0x"}, 400, "names no tensor"),
        ("bias", 400, "names no tensor"),
        ({"tensor": "x" * 40_000}, 413, "limit"),
    ],
)
def test_a_bad_item_is_refused_before_any_byte(served, item, status, words):
    body = {"slices": [{"tensor": "wide"}, item]}
    detail = served.post("r/v/slices", status, json=body).json()["detail"]
    assert "slices[1]" in detail and words in detail


def test_no_damaged_list_is_more_than_a_refusal(served):
    chance, good = random.Random(1), b'{"slices":[{"tensor":"cube","slice":"1:3,-2","bytes":40}]}'
    for body in [b"[]", b"{}", b'{"slices":[],"slices":[]}', good + b"x"]:
        served.post("r/v/slices", 400, data=body)
    for end in range(len(good)):
        served.post("r/v/slices", 400, data=good[:end])
        changed = good[:end] + bytes([chance.randrange(256)]) + good[end + 1 :]
        served.post("r/v/slices", (200, 400, 404, 422), data=changed)


def test_the_sums_cover_the_list_and_a_range_continues_the_reply(served):
    body, path = json.dumps({"slices": [{"tensor": "wide"}]}).encode(), "r/v/slices?checksums=crc32"
    seed = zlib.crc32(f"/v1/checkpoints/{path}{hashlib.sha256(body).hexdigest()}".encode())
    reply, block = served.post(path, 200, data=body), MODEL["wide"].tobytes()[: 1 << 20]
    assert reply.content.startswith(block + zlib.crc32(block, seed).to_bytes(4, "little"))
    rest = {"Range": "bytes=1000-", "If-Match": reply.headers["ETag"]}
    assert served.post(path, 206, data=body, headers=rest).content == reply.content[1000:]
    served.post(path, 412, json={"slices": [{"tensor": "wide", "slice": "1:"}]}, headers=rest)


def test_encrypted_slices_need_the_key(served):
    values = np.arange(12, dtype=np.float32)
    served.put("sealed/v", cipher.encrypt(ckpt.dumps({"w": values})), headers=cipher.KEY_HEADER)
    body = {"slices": [{"tensor": "w", "slice": "2:5"}]}
    reply = served.post("sealed/v/slices", 200, json=body, headers=cipher.KEY_HEADER)
    assert reply.content == values[2:5].tobytes()
    assert served.post("sealed/v/slices", 403, json=body).json()["code"] == "key_required"
