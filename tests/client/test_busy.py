"""The client waits for a busy server, however few retries it has."""

from concurrent.futures import ThreadPoolExecutor

import ckptd
from support import st, wire
from support.server import wait_until
from support.tensors import patterned_model

DATA = st.dumps(patterned_model({"w": (2048, 1024)}))


def test_being_refused_as_busy_costs_no_retries(launch, tmp_path):
    server = launch("--max-uploads", 1)
    (tmp_path / "model.safetensors").write_bytes(DATA)
    client = ckptd.Client(server.url, retries=1)
    with ThreadPoolExecutor() as pool, wire.begin_upload(server, "r/other", DATA, 10):
        wire.wait_for_active(server, "upload", 1)
        push = pool.submit(client.push, tmp_path / "model.safetensors", "r/v")
        wait_until(lambda: push.done() or server.log().count("code=busy") >= 2)
    push.result()
    assert server.get("r/v/files/model.safetensors").content == DATA


def test_a_download_waits_its_turn(launch, tmp_path):
    server = launch("--max-downloads", 1)
    server.put("r/v", DATA)
    client = ckptd.Client(server.url, retries=0)
    socket, holder = wire.begin_download(server, "r/v/files/model.safetensors")
    with ThreadPoolExecutor() as pool, socket, holder:
        download = pool.submit(client.download, "r/v", tmp_path / "model.safetensors")
        wire.wait_for_waiting(server, "download", 1)
    download.result()
    expected = server.get("r/v/weights.safetensors").content
    assert (tmp_path / "model.safetensors").read_bytes() == expected
