"""Every refusal is a problem body, and it reaches the client however that is sending."""

import subprocess

import pytest

from support import st, wire
from support.tensors import patterned_model

DATA = st.dumps(patterned_model({"w": (8, 8)}))
LARGE = 48 << 20


@pytest.fixture(scope="module")
def server(shared_server):
    shared_server.put("r/v", DATA)
    return shared_server


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/v2/checkpoints", 404, "no_route"),
        ("GET", "r/v/weights.gguf", 404, "no_route"),
        ("DELETE", "r/", 404, "no_route"),
        ("POST", "r/v", 405, "method_not_allowed"),
        ("BREW", "r/v", 405, "method_not_allowed"),
        ("GET", "r/v?layout=x", 400, "unknown_parameter"),
        ("GET", "r/v/weights.ckpt?dtyp=bf16", 400, "unknown_parameter"),
        ("DELETE", "r/v?dryrun=true", 400, "unknown_parameter"),
        ("DELETE", "r/v?dry_run", 400, "bad_request"),
        ("DELETE", "r/v?dry_run=ture", 400, "bad_request"),
        ("DELETE", "r/v?dry_run=true&dry_run=false", 400, "repeated_parameter"),
        ("GET", "r/v/weights.ckpt?dtype=bf16&dtype=f16", 400, "repeated_parameter"),
        ("GET", "r?limit=0", 400, "bad_request"),
        ("GET", "r?limit=+1", 400, "bad_request"),
        ("GET", "r?limit=99999999999999999999", 400, "bad_request"),
        ("GET", "r/v%00x", 400, "bad_request"),
        ("GET", "r/v/weights.ckpt?include=w%00x", 400, "bad_request"),
        ("GET", "r/v/files/100%", 400, "bad_request"),
        ("GET", "r%FF%FE", 400, "bad_name"),
        ("GET", "r/v/files/../../x", 400, "bad_path"),
        ("POST", "/v1/admin/scrub?version=v", 400, "bad_request"),
        ("GET", "r?" + "&" * 1000 + "x", 400, "unknown_parameter"),
        ("GET", "r?after=" + "x" * 70000, 413, "too_large"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_a_problem_and_changes_nothing(server, method, path, status, code):
    with wire.begin(server, method, path) as client:
        assert wire.problem(client) == (status, code)
        client.sendall(wire.head("GET", "r/v/files/model.safetensors"))
        assert wire.reply(client).read() == DATA


def test_a_problem_says_what_would_work(server):
    assert server.post("r/v", 405).headers["Allow"] == "PUT, GET, HEAD, DELETE"
    assert "limit, after" in server.get("r?limt=1", 400).json()["detail"]
    refused = server.get("r/latest/files/absent", 404)
    assert refused.headers["Checkpoint-Version"] == "v"
    assert refused.json()["request_id"] == refused.headers["X-Request-Id"]
    assert server.head("r/absent", 404).content == b""


def test_plus_is_a_space_only_in_the_query(server):
    server.put("plus/v", st.dumps(patterned_model({"a+b": (1,), "a b": (2,), "a/b": (3,)})))
    for spelling, name in [("a+b", "a b"), ("a%2Bb", "a+b")]:
        assert list(server.weights("plus/v", f"include={spelling}")) == [name]
    for spelling, shape in [("a+b", "1"), ("a%20b", "2"), ("a/b", "3"), ("a%2Fb", "3")]:
        assert server.get(f"plus/v/tensors/{spelling}").headers["Tensor-Shape"] == shape


@pytest.mark.parametrize("expect", [{}, {"Expect": "100-continue"}], ids=["plain", "expect"])
@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("r/latest", {}, 400),
        ("r/w?rnaks=2", {}, 400),
        ("r/w?layout=absent", {}, 404),
        ("r/w/x", {}, 404),
        ("r/w", {"Content-Encoding": "gzip"}, 400),
        ("r/w/files/x", {"Content-Type": "multipart/form-data; boundary=b"}, 400),
        ("r/w", {"Content-Digest": "md5=:AAAA:"}, 400),
        ("r/w", {"Content-Digest": "sha-256=:AAAA:"}, 400),
        ("r/w", {"Checkpoint-Key": "not hex"}, 400),
        ("r/w", {"Transfer-Encoding": "chunked"}, 400),
        ("r/w/files/x", {"Content-Range": "bytes 0-9/100"}, 400),
        ("/v1/layouts/big", {}, 413),
        ("/v1/tags/r/big", {}, 413),
    ],
)
def test_what_the_head_settles_is_refused_before_any_body(server, path, headers, status, expect):
    with wire.begin(
        server, "PUT", path, {"Content-Length": 1 << 30, **headers, **expect}
    ) as client:
        assert client.recv(12) == b"HTTP/1.1 %d" % status
        wire.wait_for_close(client)


@pytest.mark.parametrize(("path", "status"), [("r/latest", 400), ("r/page", 422)])
def test_a_refusal_reaches_clients_that_keep_sending(server, tmp_path, path, status):
    body = b"<!DOCTYPE html>".ljust(LARGE)
    server.put(path, body, status)
    server.put(path, (body[at : at + 65536] for at in range(0, LARGE, 65536)), status)
    (tmp_path / "body").write_bytes(body)
    for options in (["-T", "body"], ["-T", "body", "-H", "Expect:"], ["-T", "-"]):
        with (tmp_path / "body").open("rb") as stdin:
            output = subprocess.check_output(
                ["curl", "-sS", *options, server.address(path)], cwd=tmp_path, stdin=stdin
            )
        assert b'"status":%d' % status in output
    server.get("r/page", 404)


def test_a_chunked_document_is_held_to_its_limit(server):
    server.put("/v1/tags/r/big", iter([b" " * 65536] * 20), 413)
    server.put("/v1/tags/r/small", iter([b'{"version"', b': "v"}']), 201)


def test_an_accepted_upload_gets_its_go_ahead(server):
    headers = {
        "Content-Length": len(DATA),
        "Expect": "100-continue",
        "Content-Digest": f"sha-512=:AAAA:, {wire.digest_field(DATA)}",
    }
    with wire.begin(server, "PUT", "accepted/v", headers) as client:
        assert client.recv(100).startswith(b"HTTP/1.1 100")
        client.sendall(DATA)
        assert wire.reply(client).status == 201


@pytest.mark.parametrize(
    "garbage",
    [
        b"\x16\x03\x01\x02\x00\r\n\r\n",
        b"GET \r\n\r\n",
        b"GET /healthz?" + b"a&" * 9000 + b" HTTP/1.1\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\nno colon\r\n\r\n",
        b"PUT /v1/checkpoints/g/v HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
        b"PUT /v1/checkpoints/g/v HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * 9000 + b"\r\n",
        b"GET /healthz HTTP/1.1\r\nCookie: " + b"a=b;" * 9000 + b"\r\n\r\n",
    ],
    ids=lambda garbage: repr(garbage[-24:]),
)
def test_broken_http_ends_only_its_own_connection(server, garbage):
    with wire.connect(server) as client:
        client.sendall(garbage)
        wire.wait_for_close(client)
    server.get("g", 404)
    wire.wait_for_active(server, "upload", 0)


def test_differing_lengths_store_nothing(server):
    lengths = {"Content-Length": 3, "content-length": 6}
    with wire.begin(server, "PUT", "r/lengths/files/a", lengths, b"abcdef") as client:
        assert wire.reply(client).status == 400
        wire.wait_for_close(client)
    server.get("r/lengths", 404)


def test_a_target_may_be_a_whole_url(server):
    def ask(target, host="localhost"):
        with wire.connect(server) as client:
            client.sendall(f"GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
            reply = wire.reply(client)
            return reply.status, reply.read()

    path = "/v1/checkpoints/r/v/files/model.safetensors"
    assert ask(server.url + path) == (200, DATA)
    assert ask(f"HTTP://localhost{path}", host="other.example") == (200, DATA)
    assert ask("http://localhost") == ask("/")
    assert ask(f"http://other.example{path}")[0] == 403
    assert ask(f"http://user:secret@localhost{path}")[0] == 400
    assert "secret" not in server.log()


def test_head_ignores_a_range(server):
    reply = server.head("r/v/files/model.safetensors", headers={"Range": "bytes=1-2"})
    assert int(reply.headers["Content-Length"]) == len(DATA)
    assert "Content-Range" not in reply.headers


def test_a_chunk_extension_is_never_stored(server):
    """libmicrohttpd 1.0.1 refuses the request, and other versions drop the extension."""
    body = b"3;name=value\r\nabc\r\n0\r\n\r\n"
    with wire.begin(server, "PUT", "r/x/files/a", {"Transfer-Encoding": "chunked"}, body) as client:
        status = wire.reply(client).status
    stored = server.get("r/x/files/a", None)
    assert (status, stored.ok and stored.content) in [(201, b"abc"), (400, False)]
