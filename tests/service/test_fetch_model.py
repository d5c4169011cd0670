"""deploy/fetch-model.sh, with nothing on its PATH but the few programs that it may use."""

import contextlib
import os
import re
import shutil
import socket
import socketserver
import subprocess
import threading
import types

import pytest

from support import llms, tar
from support.server import ROOT, wait_until

CONFIG = llms.CONFIGS["qwen2"]
SIDE_FILES = {"tokenizer.json": b'{"model": {}}', "merges.txt": b"a b\n" * 1000}
FILES = llms.folder(CONFIG) | SIDE_FILES
CUT_AFTER = 500_000


class Proxy(socketserver.ThreadingTCPServer):
    """Passes requests to the server. `meddle` gets each request and reply, and returns what the
    client gets before the connection ends."""

    daemon_threads = True

    def __init__(self, upstream, meddle):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.upstream, self.meddle, self.requests = upstream, meddle, []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"


class ProxyHandler(socketserver.StreamRequestHandler):
    def handle(self):
        lines = []
        while (line := self.rfile.readline()).strip():
            lines.append(line)
        request = b"".join(lines)
        self.server.requests.append(request.decode())
        with socket.create_connection(("127.0.0.1", self.server.upstream.port)) as upstream:
            upstream.sendall(request + b"Connection: close\r\n\r\n")
            reply = upstream.makefile("rb").read()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(self.server.meddle(request.decode(), reply))


@contextlib.contextmanager
def proxy(server, meddle):
    with Proxy(server, meddle) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,)).start()
        try:
            yield running
        finally:
            running.shutdown()


def resumed_offsets(requests):
    return [int(found[1]) for text in requests if (found := re.search(r"bytes=(\d+)-\r", text))]


class Pod:
    def __init__(self, home):
        self.folder, self.tools = home / "the model", home / "bin"
        self.tools.mkdir()
        for name in ("sh", "curl", "mkdir", "mv", "rm", "sleep", "sha256sum"):
            (self.tools / name).symlink_to(shutil.which(name))

    def start(self, host, version, *options, env=None):
        script, url = ROOT / "deploy/fetch-model.sh", f"{host.url}/v1/checkpoints/{version}"
        return subprocess.Popen(
            [self.tools / "sh", script, "--pause", "0", *options, url, self.folder],
            env={"PATH": str(self.tools)} | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def fetch(self, *arguments, status=0, env=None):
        """Returns the id that it prints, or what it says of a failure."""
        with self.start(*arguments, env=env) as process:
            output, complaints = process.communicate(timeout=100)
        assert process.returncode == status, complaints
        return complaints if status else output.strip()

    def files(self):
        names = [name for name in os.listdir(self.folder) if not name.startswith(".")]
        return {name: (self.folder / name).read_bytes() for name in names}


@pytest.fixture
def pod(tmp_path):
    return Pod(tmp_path)


def publish(server, version, files=FILES, query="", **options):
    made = server.put(f"team~qwen/{version}{query}", tar.dumps(files), **options).json()
    server.put("/v1/tags/team~qwen/prod", json={"version": version}, **options)
    return made["id"]


def retrained():
    tensors = {name: -value for name, value in llms.weights(CONFIG).items()}
    return llms.folder(CONFIG, tensors)


def expected(server, version, ranks=(0, 1), sizes="tp=2", side_files=SIDE_FILES, **options):
    files = side_files | {"config.json": FILES["config.json"]}
    for rank in ranks:
        path = f"team~qwen/{version}/weights.safetensors?engine=vllm&{sizes}&rank={rank}"
        reply = server.get(path, **options)
        files[reply.headers["Content-Disposition"].split('"')[1]] = reply.content
    return files


def test_a_pod_gets_its_own_ranks_with_the_config_and_tokenizer(server, pod):
    made = publish(server, "v1")
    assert pod.fetch(server, "team~qwen/prod", "--tp=2", "--pp", "2", "--ranks", "2,3") == made
    assert pod.files() == expected(server, "v1", (2, 3), "tp=2&pp=2")
    assert "model-pp-1-tp-0-part-0.safetensors" in pod.files()


def test_a_model_that_was_uploaded_inside_a_folder_is_found(server, pod):
    publish(server, "v1", {f"my output/{name}": content for name, content in FILES.items()})
    pod.fetch(server, "team~qwen/v1", "--tp", "2")
    assert pod.files() == expected(server, "v1")


def test_the_config_and_tokenizer_are_those_of_the_chosen_weights(server, pod):
    other = llms.folder(CONFIG | {"rope_theta": 5.0}) | {"tokenizer.json": b"{}"}
    chosen = {f"draft/{name}": content for name, content in FILES.items()}
    publish(server, "v1", other | chosen, "?files=draft/*")
    pod.fetch(server, "team~qwen/v1", "--tp", "2")
    assert pod.files() == expected(server, "v1")


def test_a_model_among_several_comes_with_its_own_config(server, pod):
    other = llms.folder(llms.CONFIGS["mistral"]) | {"tokenizer.json": b"{}"}
    publish(server, "v1", FILES)
    publish(server, "v2", other | {f"draft/{name}": content for name, content in FILES.items()})
    assert "--model" in pod.fetch(server, "team~qwen/v2", "--query", "model=draft", status=1)
    for lender in ([], ["--config", "team/qwen/v1"], ["--config", "team/qwen/v2"]):
        pod.fetch(server, "team~qwen/v2", "--tp", "2", "--model", "draft", *lender)
        assert pod.files() == expected(server, "v2", sizes="tp=2&model=draft")


def test_a_version_whose_replicas_differ_has_its_config_too(server, pod):
    tensors = llms.weights(CONFIG)
    server.put_ranks("team~qwen/v1", [tensors, {name: -value for name, value in tensors.items()}])
    server.put("team~qwen/v1/files/config.json", FILES["config.json"])
    server.post("team~qwen/v1/commit?layout=replicated&ranks=2")
    pod.fetch(server, "team~qwen/v1", "--query", "replicas=first")
    assert pod.files() == expected(server, "v1", [0], "tp=1&replicas=first", {})


def test_a_file_of_the_user_s_is_never_replaced(server, pod):
    publish(server, "v1", llms.folder(CONFIG))
    pod.fetch(server, "team~qwen/prod")
    (pod.folder / "tokenizer.json").write_bytes(b"precious")
    before = pod.files()
    publish(server, "v2")
    assert "tokenizer.json" in pod.fetch(server, "team~qwen/prod", status=1)
    assert pod.files() == before


def test_killed_connections_are_resumed_while_the_tag_moves(server, pod):
    made = publish(server, "v1")
    first = threading.Lock()

    def kill_and_retag(_, reply):
        if len(reply) > CUT_AFTER and first.acquire(blocking=False):
            publish(server, "v2", retrained())
        return reply[:CUT_AFTER]

    with proxy(server, kill_and_retag) as flaky:
        assert pod.fetch(flaky, "team~qwen/prod", "--tp", "2", "--tries", "1") == made
    assert server.get("team~qwen/prod").json()["version"] == "v2"
    assert pod.files() == expected(server, "v1")
    assert max(resumed_offsets(flaky.requests)) > CUT_AFTER
    assert sum("/prod" in request for request in flaky.requests) == 1


def test_the_ranks_are_fetched_side_by_side(server, pod):
    publish(server, "v1")
    all_four = threading.Barrier(4, timeout=30)

    def hold_until_all_ask(_, reply):
        if len(reply) > CUT_AFTER:
            all_four.wait()
        return reply

    with proxy(server, hold_until_all_ask) as gate:
        pod.fetch(gate, "team~qwen/prod", "--tp", "4", "--tries", "1")
    assert pod.files() == expected(server, "v1", range(4), "tp=4")


def test_a_pod_that_was_stopped_continues_where_it_was(server, pod):
    publish(server, "v1")
    stopped = threading.Event()

    def stall_when_resumed(request, reply):
        if resumed_offsets([request]):
            stopped.wait(30)
        return reply[:CUT_AFTER]

    with proxy(server, stall_when_resumed) as slow, pod.start(slow, "team~qwen/prod") as process:
        wait_until(lambda: resumed_offsets(slow.requests))
        process.terminate()
        # The pipes close only once no curl is left to hold them.
        process.communicate(timeout=20)
        stopped.set()
    assert pod.files() == {}
    with proxy(server, lambda _, reply: reply) as watched:
        pod.fetch(watched, "team~qwen/prod")
    assert resumed_offsets(watched.requests) == resumed_offsets(slow.requests)
    assert pod.files() == expected(server, "v1", [0], "tp=1")


def test_damaged_bytes_never_reach_the_folder(server, pod):
    publish(server, "v1")
    faults = [True] * 3

    def flip_a_bit(_, reply):
        if len(reply) > CUT_AFTER and faults and faults.pop():
            return reply[:-1] + bytes([reply[-1] ^ 1])
        return reply

    with proxy(server, flip_a_bit) as noisy:
        assert "wrong digest" in pod.fetch(noisy, "team~qwen/prod", status=1)
        assert pod.files() == {}
        pod.fetch(noisy, "team~qwen/prod")
    assert not faults
    assert pod.files() == expected(server, "v1", [0], "tp=1")


def test_another_run_fetches_only_if_something_changed_and_leaves_nothing_stale(server, pod):
    publish(server, "v1")
    pod.fetch(server, "team~qwen/prod", "--tp", "4")
    with proxy(server, lambda _, reply: reply) as watched:
        pod.fetch(watched, "team~qwen/prod", "--tp", "4")
    assert len(watched.requests) == 1
    publish(server, "v2", retrained())
    pod.fetch(server, "team~qwen/prod", "--tp", "2")
    assert pod.files() == expected(server, "v2", side_files={})


def test_the_config_and_tokenizer_may_be_borrowed(server, pod):
    publish(server, "v1")
    wrapped = {f"module.{name}": value for name, value in llms.weights(CONFIG).items()}
    server.put("train/step-9", llms.folder(CONFIG, wrapped)["model.safetensors"])
    server.put("/v1/name-maps/unwrap", json={"module.*": "*"})
    assert "--config" in pod.fetch(server, "train/latest", "--query=config=team~qwen/v1", status=1)
    options = "--tp", "2", "--config", "team/qwen/prod", "--query", "name_map=unwrap"
    pod.fetch(server, "train/latest", *options)
    assert pod.files() == expected(server, "v1")


def test_a_token_comes_from_a_file_or_the_environment(launch, pod, tmp_path):
    writer, reader = "w" * 32, "r" * 32
    (tmp_path / "tokens").write_text(f"{writer} write\n{reader} read team/*\n")
    (tmp_path / "token").write_bytes(f"\ufeff{reader}\r\n".encode())
    server = launch("--tokens", tmp_path / "tokens")
    headers = {"Authorization": f"Bearer {writer}"}
    publish(server, "v1", headers=headers)
    assert "401" in pod.fetch(server, "team~qwen/prod", status=1)
    pod.fetch(server, "team~qwen/prod", env={"CKPTD_TOKEN": reader})
    pod.fetch(server, "team~qwen/prod", "--tp", "2", "--token-file", tmp_path / "token")
    assert pod.files() == expected(server, "v1", headers=headers)


def test_failures_end_with_their_reason(server, pod):
    publish(server, "v1")
    assert "sizes that fit" in pod.fetch(server, "team~qwen/prod", "--tp", "3", status=1)
    assert "404" in pod.fetch(server, "team~qwen/absent", status=1)
    with proxy(server, lambda *_: b"") as dead:
        assert "giving up" in pod.fetch(dead, "team~qwen/prod", "--tries", "3", status=1)
    assert len(dead.requests) == 3
    with proxy(server, lambda _, reply: reply[:-1]) as short:
        assert "giving up" in pod.fetch(short, "team~qwen/prod", "--tries", "3", status=1)
    (pod.folder / "mine.safetensors").write_bytes(b"precious")
    assert "empty folder" in pod.fetch(server, "team~qwen/prod", status=1)
    assert pod.files() == {"mine.safetensors": b"precious"}


def test_a_name_map_that_was_stored_again_is_fetched_and_resumed(server, pod):
    version = publish(server, "v1")
    norms = ["model.norm.weight", "model.layers.0.input_layernorm.weight"]
    options = ["--tp", "2", "--query", "name_map=m"]
    server.put("/v1/name-maps/m", json=dict(zip(norms, norms[::-1], strict=True)))
    pod.fetch(server, "team~qwen/prod", *options)
    assert pod.files() != expected(server, version)
    server.delete("/v1/name-maps/m")
    server.put("/v1/name-maps/m", json={norms[0]: norms[0]})
    with proxy(server, lambda _, reply: reply[:CUT_AFTER]) as cutter:
        pod.fetch(cutter, "team~qwen/prod", *options)
    assert resumed_offsets(cutter.requests) and pod.files() == expected(server, version)


def test_a_password_in_the_url_is_not_printed(server, pod):
    host = types.SimpleNamespace(url=server.url.replace("://", "://me:hunter2@"))
    complaints = pod.fetch(host, "absent/v", status=1)
    assert server.url in complaints and "hunter2" not in complaints


def test_a_busy_server_costs_no_tries(server, pod):
    made = publish(server, "v1")
    refusals = iter(range(5))

    def meddle(request, reply):
        if "bytes=0-0" in request and next(refusals, None) is not None:
            return b"HTTP/1.1 503 Busy\r\nError-Code: busy\r\nContent-Length: 0\r\n\r\n"
        return reply

    with proxy(server, meddle) as busy:
        assert pod.fetch(busy, "team~qwen/prod", "--tries", "1") == made
    assert next(refusals, None) is None
