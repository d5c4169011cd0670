"""Downloads behave as static files do."""

import email.message
import email.utils
import hashlib
import random
import subprocess
from urllib.parse import quote

import numpy as np
import pytest
import requests

from support import st, wire
from support.tensors import patterned, patterned_model

MODEL = patterned_model({"a": (1100, 1024), "b": (7,), "step": ()})
DATA = st.dumps(MODEL)
FILE = "r/v/files/model.safetensors"


@pytest.fixture(scope="module")
def server(shared_server):
    shared_server.put("r/v", DATA)
    shared_server.put("/v1/tags/r/prod", json={"version": "v"})
    return shared_server


@pytest.mark.parametrize(
    "path", ["files/model.safetensors", "files.tar", "weights.ckpt?dtype=bf16", "tensors/a"]
)
def test_any_range_is_that_part_of_the_whole(server, path):
    whole = server.get(f"r/v/{path}")
    size, rng = len(whole.content), random.Random(path)
    head = server.head(f"r/v/{path}")
    for name in ("ETag", "Content-Length", "Content-Disposition", "Accept-Ranges", "Checkpoint-Id"):
        assert head.headers[name] == whole.headers[name]
    for length in (1, 2, 4097, 65536, 262143, 262144, 262145, 700001):
        first = rng.randrange(size - length)
        last = first + length - 1
        part = server.get(f"r/v/{path}", 206, headers={"Range": f"bytes={first}-{last}"})
        assert part.content == whole.content[first : last + 1]
        assert part.headers["Content-Range"] == f"bytes {first}-{last}/{size}"
    past = server.get(f"r/v/{path}", 416, headers={"Range": f"bytes={size}-"})
    assert past.headers["Content-Range"] == f"bytes */{size}"
    assert "ETag" not in past.headers and "Content-Disposition" not in past.headers


def test_replies_with_no_body_leave_the_connection_usable(server):
    etag = server.head(FILE).headers["ETag"]
    with wire.connect(server) as client:
        for method, path, headers, status in [
            ("HEAD", FILE, {}, 200),
            ("GET", FILE, {"If-None-Match": etag}, 304),
            ("HEAD", "r/absent", {}, 404),
            ("HEAD", FILE, {"Range": "bytes=5-"}, 200),
        ]:
            client.sendall(wire.head(method, path, headers))
            assert wire.reply(client, method).status == status
        client.sendall(wire.head("GET", FILE, {"Range": "bytes=-3"}))
        assert wire.reply(client).read() == DATA[-3:]


def test_conditions(server):
    etag = server.head(FILE).headers["ETag"]
    assert server.get(FILE, 304, headers={"If-None-Match": etag}).headers["ETag"] == etag
    assert server.get(FILE, headers={"If-Match": etag}).content == DATA
    assert (
        server.get(FILE, 412, headers={"If-Match": '"x"'}).json()["code"] == "precondition_failed"
    )
    assert server.get(FILE, headers={"Range": "bytes=0-1,5-6"}).content == DATA


def test_a_resumed_download_never_joins_two_versions(server, tmp_path):
    newer = st.dumps(patterned_model({"a": (1100, 1024), "b": (7,), "step": ()}, step="2"))
    first = server.put("moving/one", DATA).json()["id"]
    path, rest = "moving/latest/files/model.safetensors", {"Range": "bytes=1000-"}
    etag = server.head(path).headers["ETag"]
    assert server.get(path, 206, headers=rest | {"If-Range": etag}).content == DATA[1000:]
    second = server.put("moving/two", newer).json()["id"]

    refused = server.get(path, 409, headers=rest).json()
    assert (refused["code"], refused["id"]) == ("moving_name", second)
    assert second in refused["detail"]
    assert server.get(path, headers=rest | {"If-Range": etag}).content == newer
    server.get(path, 412, headers=rest | {"If-Match": etag})
    server.get("r/prod/weights.ckpt", 409, headers=rest)

    saved = tmp_path / "model"
    saved.write_bytes(DATA[:1000])
    resume = ["curl", "-fs", "-C", "-", "-o", saved]
    assert subprocess.call([*resume, server.address(path)]) != 0
    subprocess.check_call([*resume, server.address(path.replace("latest", first))])
    assert saved.read_bytes() == DATA


def test_ranges_past_4_gib(server):
    """A layout that gives every rank the whole model makes a 5 GiB tar out of a small one."""
    weights = patterned("w", (1 << 20,), "U32")
    server.put("wide/v", st.dumps({"w": weights}))
    server.put_layout("copies", {"mesh": [["dp", 1280]], "rules": [{"match": "*", "split": []}]})
    path = "wide/v/weights.tar?pack=ranks&layout=copies"
    size = int(server.head(path).headers["Content-Length"])
    assert size > 5 << 30
    for first in ((1 << 32) - 70001, (1 << 32) + 12345, size - (9 << 20)):
        last = first + (9 << 20) - 1
        part = server.get(path, 206, headers={"Range": f"bytes={first}-{last}"})
        assert part.headers["Content-Range"] == f"bytes {first}-{last}/{size}"
        assert weights.tobytes() in part.content
        # An offset cut to 32 bits would land on another rank's file.
        number = part.content.partition(b"/checkpoint_")[0].rpartition(b"rank_")[2]
        assert int(number) > 1000


def test_a_lost_start_is_an_error_and_a_lost_end_cuts_the_body(local_server):
    local_server.put("r/v", DATA)
    local_server.stop()
    tail = MODEL["a"].tobytes()[-64:]
    files = [path for path in local_server.data.rglob("*") if path.is_file()]
    next(path for path in files if tail in path.read_bytes()).unlink()
    local_server.start()
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        local_server.get("r/v/tensors/a")
    refused = local_server.get("r/v/tensors/a", 500, headers={"Range": f"bytes={4 << 20}-"})
    assert refused.json()["code"] == "damaged" and "Content-Range" not in refused.headers


def test_edge_sizes(server):
    server.put("edge/v/files/empty.txt", b"")
    assert server.get("edge/v/files/empty.txt").headers["Content-Length"] == "0"
    server.get("edge/v/files/empty.txt", 416, headers={"Range": "bytes=0-"})
    scalar = server.get("r/v/tensors/step")
    assert (scalar.headers["Tensor-Dtype"], scalar.headers["Tensor-Shape"]) == ("F32", "")
    assert np.frombuffer(scalar.content, "<f4") == MODEL["step"]


@pytest.mark.parametrize(
    ("path", "digest"),
    [
        ("files/model.safetensors", "sha256/model.safetensors"),
        ("files.tar", "files.tar.sha256"),
        ("weights.ckpt?include=b", "weights.ckpt.sha256?include=b"),
        ("weights.safetensors?dtype=f16", "weights.safetensors.sha256?dtype=f16"),
    ],
)
def test_digests(server, path, digest):
    expected = hashlib.sha256(server.get(f"r/v/{path}").content).hexdigest()
    assert server.get(f"r/v/{digest}").text == expected + "\n"


@pytest.mark.parametrize("name", ['a"; filename="b.sh', "层 é.txt", "100%41.txt", "page.html"])
def test_any_file_name_stays_a_name(server, name):
    path = f"names/v/files/folder/{quote(name)}"
    server.put(path, b"<script>")
    reply = server.get(path)
    message = email.message.Message()
    message["Content-Disposition"] = reply.headers["Content-Disposition"]
    names = [value for key, value in message.get_params(header="content-disposition")[1:]]
    assert message.get_content_disposition() == "attachment"
    assert email.utils.collapse_rfc2231_value(names[-1]) == name
    assert names[0].isascii() and '"' not in names[0]
    assert reply.headers["X-Content-Type-Options"] == "nosniff"


def test_a_tensor_name_cannot_add_a_header(server):
    names = ["w\r\nSet-Cookie: a=b", "é" * 2000]
    server.put("crlf/v", st.dumps(patterned_model(dict.fromkeys(names, (2,)))))
    for name in names:
        reply = server.get(f"crlf/v/tensors/{quote(name, safe='')}")
        assert "Set-Cookie" not in reply.headers and len(reply.content) == 8
        assert len(reply.headers["Content-Disposition"]) < 1100
