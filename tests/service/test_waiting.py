"""Readers past --max-downloads wait their turn, and the stock clients wait with them."""

import http.client
import json
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import ckpt, st, tar, wire
from support.hub import run_client
from support.server import wait_until
from support.tensors import patterned_model

DATA = st.dumps(patterned_model({"w": (2048, 1024)}))
FILES = {"model.safetensors": DATA, "config.json": b"{}"}
FILE = "r/v/files/model.safetensors"
DOCS = Path(__file__).resolve().parents[2] / "docs"


@pytest.fixture
def sockets():
    with ExitStack() as stack:
        yield stack.enter_context


def fill(launch, *flags):
    """A server with one place, and the socket and the reply that hold it."""
    server = launch("--max-downloads", 1, *flags)
    server.put("r/v", tar.dumps(FILES))
    return server, *wire.begin_download(server, FILE)


def join(server, sockets, count):
    """Readers that stand in line in the order of the list."""
    readers = []
    for number in range(count):
        readers.append(sockets(wire.begin(server, "GET", FILE, receive_buffer=16384)))
        wire.wait_for_waiting(server, "download", number + 1)
    return readers


def test_readers_are_served_in_order_and_one_that_leaves_is_passed_over(launch, sockets):
    server, client, holder = fill(launch)
    with client, holder:
        readers = join(server, sockets, 5)
        readers.pop(1).close()
        wire.wait_for_waiting(server, "download", 4)
        assert holder.read() == DATA
    # A reader that got the place out of turn would keep it, since nobody reads its reply yet.
    for reader in readers:
        assert wire.reply(reader).read() == DATA
    wire.wait_for_active(server, "download", 0)
    assert " warn request" not in server.log()


def test_what_has_no_large_body_needs_no_place(launch, sockets):
    server, client, holder = fill(launch)
    with client, holder:
        join(server, sockets, 1)
        etag = server.head(FILE).headers["ETag"]
        server.get(FILE, 304, headers={"If-None-Match": etag})
        assert server.get(FILE, 206, headers={"Range": "bytes=0-999999"}).content == DATA[:1000000]
        assert server.get("r/v/files/config.json").content == b"{}"
        server.get("r/v/sha256/model.safetensors")
        server.get("r/v/files/absent", 404)
        wire.wait_for_waiting(server, "download", 1)


def test_a_reader_that_waits_hears_from_the_server_and_is_not_dropped(launch, sockets):
    server, client, holder = fill(launch)
    with client, holder:
        reply = wire.reply(*join(server, sockets, 1))
        start = reply.read(20)
        wire.wait_for_waiting(server, "download", 1)
    assert (reply.status, start + reply.read()) == (200, DATA)


def test_past_a_full_line_downloads_are_refused_and_everything_else_answers(launch, sockets):
    server, client, holder = fill(launch, "--max-uploads", 1, "--max-connections", 18)
    with client, holder:
        join(server, sockets, 8)
        refused = server.get(FILE, 503)
        assert refused.json()["code"] == refused.headers["Error-Code"] == "busy"
        assert int(server.get("/hub/r/resolve/v/model.safetensors", 429).headers["Retry-After"]) > 0
        server.head("/hub/r/resolve/v/model.safetensors")
        for path in ("/healthz", "/readyz", "r/v", "r/v/tensors", "/hub/api/models/r/tree/v"):
            server.get(path)
        server.put("r/w", DATA, 201)


def test_work_waits_for_a_place_too(launch, sockets):
    server = launch("--max-downloads", 1, "--max-uploads", 1, "--max-connections", 10)
    server.put("r/v", DATA)
    holders = [
        sockets(wire.begin(server, "PUT", f"/v1/layouts/{name}", {"Content-Length": 9}))
        for name in "ab"
    ]
    wire.wait_for_active(server, "work", 2)
    waiter = sockets(wire.begin(server, "GET", "r/v/tensors"))
    wire.wait_for_waiting(server, "work", 1)
    holders[0].close()
    assert json.load(wire.reply(waiter))["tensors"][0]["name"] == "w"


def test_sigterm_ends_the_waits_and_the_hub_still_says_what_a_name_means(launch, sockets):
    server, client, holder = fill(launch, "--drain-seconds", 600)
    with client, holder:
        reply = wire.reply(*join(server, sockets, 1))
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(http.client.IncompleteRead) as cut:
            reply.read()
        assert DATA.startswith(cut.value.partial)
        server.head("/hub/r/resolve/main/model.safetensors")
        server.get("/hub/api/models/r/revision/main")
        server.get("/hub/r/resolve/main/model.safetensors", 429)
        assert holder.read() == DATA
    assert server.process.wait(60) == 0


def test_curl_waits_with_no_retries(launch):
    server, client, holder = fill(launch)
    with client, holder:
        curl = subprocess.Popen(["curl", "-fsS", server.address(FILE)], stdout=subprocess.PIPE)
        wire.wait_for_waiting(server, "download", 1)
    assert (curl.communicate(timeout=60)[0] == DATA, curl.returncode) == (True, 0)


def test_the_manuals_curl_outlasts_a_restart_while_it_waits(launch, tmp_path):
    [options] = re.findall(r"^curl (.*-C -.*) -o ", (DOCS / "downloads.md").read_text(), re.M)
    server, client, holder = fill(launch, "--drain-seconds", 1)
    file = tmp_path / "file"
    with client, holder:
        curl = subprocess.Popen(["curl", "-sN", *options.split(), "-o", file, server.address(FILE)])
        wait_until(lambda: file.exists() and file.stat().st_size)
        server.stop()
    server.start(server.port)
    assert (curl.wait(100), file.read_bytes() == DATA) == (0, True)


def test_a_hub_look_up_does_not_wait_for_a_reader_who_has_passed_the_memory_budget(launch):
    server = launch("--memory-bytes", "32M")
    for part in range(7):
        tensors = patterned_model({f"{part}.{n}.{'n' * 4000}": (2,) for n in range(600)})
        server.put(f"r/huge/files/model-{part + 1:05}-of-00007.safetensors", st.dumps(tensors))
    server.post("r/huge/commit")
    server.put("r/v", tar.dumps({"model.ckpt": ckpt.dumps(tensors), "config.json": b"{}"}))
    client, reader = wire.begin_download(server, "r/huge/weights.safetensors")
    with client, reader:
        assert wire.metrics(server)["ckptd_memory_cache_bytes"] > 32 << 20
        # Other requests wait here for 30 seconds.
        server.head("/hub/r/resolve/v/model.safetensors", timeout=25)
        server.get("/hub/api/models/r/revision/v", timeout=25)


@pytest.mark.parametrize(
    "call",
    [
        'hub.hf_hub_download("r", "model.safetensors", revision="prod")',
        'hub.snapshot_download("r", revision="prod") + "/model.safetensors"',
    ],
)
def test_a_busy_hub_gives_the_version_that_the_tag_means_now(launch, tmp_path, call):
    server = launch("--max-downloads", 1)
    server.put("r/old", tar.dumps(FILES | {"model.safetensors": DATA[:-4] + b"old!"}))
    server.put("r/v", tar.dumps(FILES))
    code = f"import huggingface_hub as hub; print({call})"
    server.put("/v1/tags/r/prod", json={"version": "old"})
    assert Path(run_client(server, tmp_path, "-c", code)).read_bytes().endswith(b"old!")

    server.put("/v1/tags/r/prod", json={"version": "v"})
    client, holder = wire.begin_download(server, FILE)
    with ThreadPoolExecutor() as pool, client, holder:
        pod = pool.submit(run_client, server, tmp_path, "-c", code)
        wait_until(lambda: pod.done() or wire.waiting(server, "download"), 100)
    assert Path(pod.result()).read_bytes() == DATA
