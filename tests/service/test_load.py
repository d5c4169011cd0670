"""Limits, stalled clients, timeouts and the start-up stampede."""

import contextlib
import http.client
import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from support import st, wire
from support.server import BINARY, wait_until
from support.tensors import assert_identical, patterned_model

MODEL = patterned_model({"w": (2048, 1024)})
DATA = st.dumps(MODEL)
FILE = "r/v/files/model.safetensors"


@pytest.fixture
def sockets():
    """Closes what it is given when the test ends. List it after the server."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with contextlib.ExitStack() as stack:
        yield stack.enter_context
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def stall_download(server, sockets):
    client, reply = wire.begin_download(server, FILE)
    sockets(client)
    assert reply.status == 200
    return sockets(reply)


def assert_busy(reply):
    assert (reply.status_code, reply.json()["code"]) == (503, "busy")
    assert int(reply.headers["Retry-After"]) > 0


def test_the_defaults_admit_512_downloads_and_128_uploads(server, sockets):
    server.put("r/v", DATA)
    downloads = [stall_download(server, sockets) for _ in range(512)]
    uploads = [sockets(wire.begin_upload(server, f"r/w{i}", DATA, 100_000)) for i in range(128)]
    wire.wait_for_active(server, "upload", 128)
    late = sockets(wire.begin(server, "GET", FILE))
    wire.wait_for_waiting(server, "download", 1)
    assert_busy(server.put("r/late", DATA, None))
    for path in ("/healthz", "/readyz", "r", "r/v", "r/v/tensors"):
        server.get(path)

    assert downloads[-1].read() == DATA
    assert wire.reply(late).read() == DATA
    uploads[-1].sendall(DATA[100_000:])
    assert wire.reply(uploads[-1]).status == 201
    server.put("r/late", DATA, 201)
    assert_identical(server.weights("r/w127"), MODEL)


def test_a_client_that_leaves_gives_its_place_back(launch):
    server = launch("--max-downloads", 1, "--max-uploads", 1)
    server.put("r/v", DATA)
    client, reply = wire.begin_download(server, FILE)
    with client, reply, wire.begin_upload(server, "r/w", DATA, 10):
        wire.wait_for_active(server, "upload", 1)
        wire.wait_for_active(server, "download", 1)
    wire.wait_for_active(server, "download", 0)
    wire.wait_for_active(server, "upload", 0)
    assert server.get(FILE).content == DATA
    wait_until(lambda: "status=499" in server.log())


@pytest.mark.concurrent
def test_idle_connections_past_the_limit_lock_nobody_out(launch, sockets):
    server = launch("--max-downloads", 2, "--max-uploads", 2, "--max-connections", 40)
    server.put("r/v", DATA)
    download = stall_download(server, sockets)
    idle = [sockets(wire.connect(server)) for _ in range(320)]
    for _ in range(40):
        sockets(wire.begin(server, "GET", "/openapi.json", {"Content-Length": 5}))
    server.get("/healthz")
    server.get("r/v")
    assert wire.metrics(server)["ckptd_http_connections"] <= 40
    wire.wait_for_close(idle[0])
    assert download.read() == DATA


@pytest.mark.concurrent
def test_the_limits_follow_the_limit_on_open_files(launch, sockets, tmp_path, monkeypatch):
    limited = tmp_path / "limited"
    limited.write_text(f'#!/bin/sh\nulimit -n 512\nexec "{BINARY}" "$@"\n')
    limited.chmod(0o700)
    monkeypatch.setattr("support.server.BINARY", limited)
    server = launch()
    server.put("r/v", DATA)
    places = wire.metrics(server)['ckptd_http_max_requests{kind="download"}']
    assert f"{places:.0f} downloads" in server.log() and "ulimit -n" in server.log()
    downloads = [stall_download(server, sockets) for _ in range(int(places))]
    for _ in range(600):
        sockets(wire.connect(server))
    server.get("/healthz")
    server.put("r/w", st.dumps(patterned_model({"other": (512, 512)})), 201)
    assert server.post("/v1/admin/scrub").json()["damaged"] == []
    assert downloads[0].read() == DATA


@pytest.mark.concurrent
def test_clients_that_go_nowhere_are_dropped(launch, sockets):
    server = launch("--idle-seconds", 1)
    server.put("r/v", DATA)
    silent = sockets(wire.connect(server))
    kept_alive = sockets(wire.begin(server, "GET", "/healthz"))
    writer = sockets(wire.begin_upload(server, "r/w", DATA, 5000))
    download = stall_download(server, sockets)

    trickler = sockets(wire.connect(server))
    trickler.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
    with pytest.raises(ConnectionError):
        for _ in range(600):
            trickler.sendall(b"x")
            time.sleep(0.05)
    for client in (silent, kept_alive, writer):
        wire.wait_for_close(client)
    wire.wait_for_active(server, "download", 0)
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        download.read()
    server.get("r/w", 404)


def test_slow_and_steady_clients_finish(launch, sockets):
    """In two idle periods neither moves enough to wake a writer that waits on a full socket."""
    server = launch("--idle-seconds", 2)
    server.put("r/v", DATA)
    download = stall_download(server, sockets)
    upload = sockets(wire.begin_upload(server, "r/w", DATA, 0))
    received = b""
    for step in range(40):
        received += download.read(16384)
        upload.sendall(DATA[step : step + 1])
        time.sleep(0.1)
    upload.sendall(DATA[40:])
    assert received + download.read() == DATA
    assert wire.reply(upload).status == 201


@pytest.mark.concurrent
def test_a_stampede_gets_the_right_bytes(launch):
    server = launch("--max-downloads", 16)
    server.put("r/v", DATA)
    server.put_layout("tp", {"mesh": [["tp", 4]], "rules": [{"match": "w", "split": [None, "tp"]}]})
    server.restart()

    def pod(number):
        rng, rank, content, validator = random.Random(number), number % 4, b"", {}
        url = server.address(f"r/latest/weights.safetensors?layout=tp&rank={rank}")
        kills = number % 3
        while True:
            headers = {"Range": f"bytes={len(content)}-", **validator}
            with requests.get(url, headers=headers, stream=True, timeout=60) as reply:
                assert reply.status_code == 206
                validator = {"If-Range": reply.headers["ETag"]}
                content += reply.raw.read(rng.randrange(1, 900_000) if kills else None)
            if not kills:
                break
            kills -= 1
        assert_identical(st.loads(content), {"w": MODEL["w"][:, rank * 256 :][:, :256]})

    with ThreadPoolExecutor(64) as pool:
        list(pool.map(pod, range(64)))
    wire.wait_for_active(server, "download", 0)
