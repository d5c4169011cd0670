"""The command line, the ready line, logs and shutting down."""

import fcntl
import json
import os
import re
import resource
import signal
import subprocess

import pytest

from support import backends, st, wire
from support.server import BINARY, ROOT, wait_until
from support.tensors import assert_identical, patterned_model

MODEL = patterned_model({"w": (3000, 1024)})
DATA = st.dumps(MODEL)


def run(folder, *arguments, **env):
    return subprocess.run(
        [BINARY, *arguments],
        cwd=folder,
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=60,
    )


def test_version_and_help(tmp_path):
    assert re.fullmatch(r"ckptd \d+\.\d+\.\d+\n", run(tmp_path, "--version").stdout)
    overview = run(tmp_path, "--help")
    assert overview.returncode == 0
    assert all(f"ckptd {command}" in overview.stdout for command in ("serve", "fsck", "export"))
    assert "--listen" not in run(tmp_path, "fsck", "--help").stdout
    assert run(tmp_path).returncode == 2


@pytest.mark.parametrize("page", ["server/ckptd.1", "docs/server.md"])
def test_the_manual_has_every_flag(tmp_path, page):
    flags = set(re.findall(r"^  (--[a-z-]+)", run(tmp_path, "serve", "--help").stdout, re.M))
    text = (ROOT / page).read_text().replace("\\-", "-")
    assert len(flags) > 10
    assert {flag for flag in flags if flag not in text} == set()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("sreve", 2, "unknown command"),
        ("serve --dta x", 2, "unknown flag --dta"),
        ("serve --data", 2, "--data needs DIR"),
        ("serve --tokens=", 2, "--tokens needs"),
        ("serve --max-bytes 5X", 2, "64M"),
        ("serve --max-bytes 0", 2, "64M"),
        ("serve --open-ttl 24", 2, "24h"),
        ("serve --max-connections 100", 2, "at least 648"),
        ("serve --tls-cert c.pem", 2, "go together"),
        ("serve stray", 2, "Usage"),
        ("export run/v1", 2, "RUN/VERSION OUT_DIR"),
        ("serve --listen 8570", 1, "HOST:PORT"),
        ("serve --listen 127.0.0.1:70000", 1, "HOST:PORT"),
        ("serve --listen 0.0.0.0:0", 1, "--allow-anonymous"),
        ("serve --listen :0", 1, "--allow-anonymous"),
        ("serve --tokens absent", 1, "absent"),
        ("fsck --data absent", 1, "absent"),
    ],
)
def test_a_mistake_is_explained_and_creates_nothing(tmp_path, arguments, status, words):
    result = run(tmp_path, *arguments.split(), CKPTD_LISTEN="127.0.0.1:0")
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_flag_wins_over_its_variable(launch, tmp_path):
    env = {"CKPTD_MAX_UPLOADS": "3", "CKPTD_MAX_DOWNLOADS": "4", "CKPTD_TOKENS": ""}
    samples = wire.metrics(launch("--max-downloads=5", env=env))
    assert samples['ckptd_http_max_requests{kind="upload"}'] == 3
    assert samples['ckptd_http_max_requests{kind="download"}'] == 5
    refused = run(tmp_path, "serve", "--listen", "127.0.0.1:0", CKPTD_OPEN_TTL="soon")
    assert "CKPTD_OPEN_TTL needs" in refused.stderr


def test_the_ready_line_is_all_that_is_printed(tmp_path):
    def lower_descriptor_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard))

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    command = [BINARY, "serve", "--listen", "localhost:0"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, preexec_fn=lower_descriptor_limit
    ) as process:
        try:
            line = process.stdout.readline()
            limits = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
        finally:
            process.send_signal(signal.SIGINT)
        assert re.fullmatch(r"listening on http://127\.0\.0\.1:[1-9]\d*\n", line)
        assert (process.stdout.read(), process.wait()) == ("", 0)
    assert limits == (hard, hard)
    assert (tmp_path / "ckptd-data").is_dir()


def test_the_folder_has_the_kind_of_lock_that_nfs_shows_to_other_machines(local_server):
    with (local_server.data / "ckptd-lock").open("r+") as elsewhere:
        with pytest.raises(BlockingIOError):
            fcntl.lockf(elsewhere, fcntl.LOCK_SH | fcntl.LOCK_NB)
        local_server.stop()
        fcntl.lockf(elsewhere, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for command in (["serve", "--listen", "127.0.0.1:0"], ["fsck"]):
            refused = local_server.command(*command)
            assert refused.returncode != 0 and "in use by another ckptd" in refused.stderr
    local_server.start()


def test_a_folder_and_a_port_serve_one_process(local_server, tmp_path):
    second = local_server.command("serve", "--listen", "127.0.0.1:0")
    assert second.returncode == 1 and str(local_server.data) in second.stderr
    third = run(tmp_path, "serve", "--listen", f"127.0.0.1:{local_server.port}")
    assert third.returncode == 1 and "in use" in third.stderr
    local_server.get("/readyz")
    local_server.stop()
    local_server.start(local_server.port)
    local_server.get("/healthz")


@pytest.mark.concurrent
def test_sigterm_lets_requests_finish(server):
    server.put("r/old", DATA)
    reader, download = wire.begin_download(server, "r/old/files/model.safetensors")
    with reader, wire.begin_upload(server, "r/new", DATA, 5000) as writer, wire.connect(server):
        wire.wait_for_active(server, "upload", 1)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.get("/readyz", None).status_code == 503)
        server.get("/healthz")
        refused = server.get("r/old", 503)
        assert refused.json()["code"] == "draining" and int(refused.headers["Retry-After"]) > 0
        writer.sendall(DATA[5000:])
        assert wire.reply(writer).status == 201
        assert download.read() == DATA
        assert server.process.wait(15) == 0
    server.start()
    assert_identical(server.weights("r/new"), MODEL)


def test_draining_gives_up_on_a_stalled_client(launch):
    server = launch("--drain-seconds", 1, backend=backends.LOCAL)
    with wire.begin_upload(server, "r/v", DATA, len(DATA) // 2):
        wire.wait_for_active(server, "upload", 1)
        server.stop()
    assert "cutting off" in server.log()
    assert server.command("fsck").returncode == 0
    server.start()
    server.get("r/v", 404)


def test_each_request_is_one_json_line(launch):
    server = launch("--log-format", "json")
    key, stray = "5ec2e7" * 5 + "00", "a-secret-in-the-wrong-place"
    stored = server.put("r/v", DATA, headers={"X-Request-Id": "job-7.a", "Checkpoint-Key": key})
    listed = server.get("r?limit=5", headers={"X-Request-Id": 'no "plain" word'})
    refused = server.get(f"r/v/tensors?include=a%0Ab%22%FF&token={stray}", 400)
    server.stop()

    events = [json.loads(line) for line in server.log().splitlines()]
    lines = [event for event in events if event["message"] == "request"]
    by_id = {line["id"]: line for line in lines}
    assert len(lines) == 3 and stored.headers["X-Request-Id"] == "job-7.a"
    upload = by_id["job-7.a"]
    assert (upload["method"], upload["path"]) == ("PUT", "/v1/checkpoints/r/v")
    assert (upload["status"], upload["bytes_in"]) == (201, len(DATA))
    listing = by_id[listed.headers["X-Request-Id"]]
    assert re.fullmatch("[0-9a-f]{16}", listing["id"])
    assert (listing["query"], listing["bytes_out"]) == ("limit=5", len(listed.content))
    assert by_id[refused.json()["request_id"]]["code"] == "unknown_parameter"
    assert key not in server.log() and stray not in server.log()


def test_a_client_cannot_forge_a_log_line(server):
    server.get("r/v/tensors?include=x%0Aforged", 404)
    wait_until(lambda: "status=404" in server.log())
    assert not any(line.startswith("forged") for line in server.log().splitlines())
