"""Tokens, TLS, and a server with no tokens that web pages cannot reach."""

import json
import re
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import pytest

from support import st, tar, wire
from support.server import BINARY
from support.server import ROOT as SOURCE
from support.tensors import patterned_model

DATA = st.dumps(patterned_model({"w": (600, 1024)}))
FOLDER = tar.dumps({"config.json": b"{}", "model.safetensors": DATA})
TOKENS = (
    "\ufeffroot-5f1c admin\r\n\r\n"
    "# One team.\r\n"
    "lead-77ab\tadmin team~*\r\n"
    "job-0c3d  write team/*   # The trainer.\r\n"
    "pod-91ee read team/*"
)
SCOPES = ["none", "read", "write", "admin", "operator"]


def bearer(token):
    return {"headers": {"Authorization": f"Bearer {token}"}}


ROOT, LEAD, JOB, POD = map(bearer, ["root-5f1c", "lead-77ab", "job-0c3d", "pod-91ee"])


@pytest.fixture
def tokens(tmp_path):
    path = tmp_path / "tokens"
    path.write_bytes(TOKENS.encode())
    return path


@pytest.fixture
def guarded(launch, tokens):
    server = launch("--tokens", tokens)
    for run in ("team~net", "other~net"):
        server.put(f"{run}/v", FOLDER, **ROOT)
    return server


def operations(server, run):
    """Every operation of the API, aimed at `run`, with the scope that it needs."""
    owner, name = run.split("~")
    for pattern, methods in server.get("/openapi.json").json()["paths"].items():
        path = pattern.replace("{owner}/{run}", f"{owner}/{name}").replace("{run}", run)
        path = re.sub(r"\{\w+\}", "v", path)
        for method, operation in methods.items():
            yield method.upper(), path, operation["x-scope"], "{run}" in pattern


def test_every_route_needs_its_scope(guarded):
    for method, path, scope, _ in operations(guarded, "team~absent"):
        for held, credentials in zip(SCOPES, [{}, POD, JOB, LEAD, ROOT], strict=True):
            status = guarded.request(method, path, None, **credentials).status_code
            if SCOPES.index(held) >= SCOPES.index(scope):
                assert status not in (401, 403) and status < 500, (method, path, held)
            else:
                assert status == (403 if credentials else 401), (method, path, held)


def test_a_refusal_does_not_tell_what_exists(guarded):
    present, absent = (list(operations(guarded, f"other~{run}")) for run in ("net", "nil"))
    for (method, path, _, has_run), (_, missing, _, _) in zip(present, absent, strict=True):
        if has_run:
            details = [
                guarded.request(method, target, 403, **LEAD).json()["detail"]
                for target in (path, missing)
            ]
            assert details[0].replace("other/net", "other/nil") == details[1]
    for run in ("other~net", "other~nil"):
        guarded.get(f"team~net/v/diff?against={run}/v", 403, **POD)
        guarded.get(f"team~net/v/patch.safetensors?against={run}/v", 403, **POD)
        guarded.get(f"team~net/v/weights.tar?pack=hf&config={run}/v", 403, **POD)
        guarded.get(f"team~absent/v/plan?engine=vllm&tp=1&rank=0&config={run}/v", 403, **POD)
    foreign_id = guarded.get("other~net/v", **ROOT).json()["id"]
    guarded.get(f"team~net/{foreign_id}/weights.ckpt", 404, **POD)


def test_lists_and_metrics_show_only_the_tokens_runs(guarded):
    assert [run["name"] for run in guarded.get("/v1/checkpoints", **POD).json()["runs"]] == [
        "team/net"
    ]
    assert set(re.findall(r'run="(.*)"', guarded.get("/metrics", **POD).text)) == {"team/net"}


def test_a_writer_cannot_take_a_commit_away(guarded):
    guarded.put("team~net/open/files/a.txt", b"a", **JOB)
    guarded.delete("team~net/open", **JOB)
    guarded.delete("team~net/v", 403, **JOB)
    guarded.put("team~net/v?attempt=2&replace=true", DATA, 403, **JOB)
    guarded.put("team~net/v/files/model.safetensors?attempt=2", DATA, **JOB)
    guarded.post("team~net/v/commit?attempt=2&replace=true", 403, **JOB)
    guarded.post("team~net/v/commit?attempt=2&replace=true", 201, **LEAD)
    guarded.delete("team~net/v", **LEAD)


def test_only_the_whole_token_opens(guarded):
    guarded.get("team~net", headers={"Authorization": "bearer  pod-91ee"})
    for value in ("Bearer pod-91e", "Bearer pod-91eee", "Bearer POD-91EE", "Bearer", "pod-91ee"):
        refused = guarded.get("team~net", 401, headers={"Authorization": value})
        assert refused.headers["WWW-Authenticate"].startswith("Bearer")
    guarded.get("/healthz", **bearer("unknown"))
    guarded.put("team~net/big", bytes(32 << 20), 401)
    assert "91e" not in re.sub(r"id=\w+", "", guarded.log())


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_any_line_ending_ends_a_comment(launch, tmp_path, end):
    path = tmp_path / "saved"
    path.write_bytes(end.join(["one read # Pods.", "", "two admin", ""]).encode())
    server = launch("--tokens", path)
    server.get("/v1/status", 403, headers={"Authorization": "Bearer one"})
    server.get("/v1/status", 200, headers={"Authorization": "Bearer two"})


def test_the_file_is_read_again(guarded, tokens):
    tokens.write_text("new-1234 read\n")
    guarded.get("other~net", **bearer("new-1234"))
    guarded.get("other~net", 401, **ROOT)


@pytest.mark.parametrize(
    "fault",
    [
        "read leak-5678",
        "leak-5678 read team/?",
        "leak-5678\u00a0read",
        "leak-5678 admin\nleak-5678 read",
        "leak-5678 read\nleak-5678 read team/*\nleak-5678 read",
    ],
)
def test_a_faulty_line_neither_undoes_a_revocation_nor_locks_others_out(guarded, tokens, fault):
    tokens.write_text(f"{fault}\npod-91ee read team/*\n")
    guarded.get("team~net", 401, **JOB)
    guarded.get("team~net", 401, **bearer("leak-5678"))
    guarded.get("team~net", 200, **POD)
    assert guarded.log().count("faulty line") == 1 and "leak" not in guarded.log()


@pytest.mark.parametrize(
    "spoil",
    [
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes("root-5f1c admin".encode("utf-16")),
        lambda path: (path.unlink(), path.mkdir()),
    ],
    ids=["absent", "empty", "utf-16", "unreadable"],
)
def test_an_unusable_file_revokes_from_the_first_request_on(guarded, tokens, spoil):
    spoil(tokens)
    guarded.get("team~net", 401, **JOB)
    guarded.get("team~net", 401, **JOB)
    assert len(re.findall("refusing every token|read 0 tokens", guarded.log())) == 1
    if tokens.is_dir():
        tokens.rmdir()
    tokens.write_bytes(TOKENS.encode())
    guarded.get("team~net", 200, **JOB)


@pytest.mark.parametrize("begin", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_request_during_a_save_waits_for_the_new_file(guarded, tokens, begin):
    saved = tokens.with_name("saved")
    saved.write_text("pod-91ee read\n")
    begin(tokens)
    finish = threading.Timer(0.1, saved.replace, [tokens])
    finish.start()
    guarded.get("other~net", 200, **POD)
    finish.join()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no token"),
        (b"leak\n", "line 1"),
        (b"a read\nleak owner\n", "line 2"),
        (b"a read x leak\n", "line 1"),
        (b"a read leak-?\n", "run glob"),
        (b"leak read\nleak write\n", "repeats the token of line 1"),
        ("a read\nleak\u00a0read\n".encode(), "line 2: it has a no-break space"),
        ("leak read\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_stops_the_start(tmp_path, content, words):
    (tmp_path / "tokens").write_bytes(content)
    command = [BINARY, "serve", "--listen", "127.0.0.1:0", "--tokens", "tokens"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and words in result.stderr and "leak" not in result.stderr


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "page.example"}, "foreign_host"),
        ({"Host": "127.0.0.1.example:80"}, "foreign_host"),
        ({"Host": "localhost.example", "Origin": "http://localhost.example"}, "foreign_host"),
        ({"Origin": "https://page.example"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, "foreign_origin"),
        ({"Sec-Fetch-Site": "cross-site"}, "foreign_origin"),
        ({"Sec-Fetch-Site": "same-site"}, "foreign_origin"),
    ],
)
def test_a_foreign_page_can_neither_read_nor_write(shared_server, headers, code):
    for method, path in [("GET", "/v1/checkpoints"), ("PUT", "r/v/files/a"), ("GET", "/metrics")]:
        refused = shared_server.request(method, path, 403, headers=headers, data=b"a")
        assert refused.json()["code"] == code
        assert "Access-Control-Allow-Origin" not in refused.headers
    shared_server.get("r", 404)


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9", "127.0.0.1:9", "[::1]:9"])
def test_the_servers_own_page_is_let_in(shared_server, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    shared_server.post("/v1/admin/gc", headers=headers)


def test_allow_anonymous_takes_any_host_but_no_foreign_page(launch):
    server = launch("--allow-anonymous")
    server.get("/v1/checkpoints", headers={"Host": "ckptd.example"})
    server.post("/v1/admin/gc", 403, headers={"Origin": "https://page.example"})
    behind_proxy = {"Origin": "https://ckptd.example", "Sec-Fetch-Site": "same-origin"}
    server.post("/v1/admin/gc", headers=behind_proxy)


@pytest.mark.parametrize("flags", [[], ["--allow-anonymous"]])
def test_a_list_of_hosts_keeps_other_names_out(launch, flags):
    server = launch(*flags, "--allowed-hosts=ckptd, Store.example,[fd00::1],")
    for host in ("ckptd", "ckptd:8570", "store.example", "[fd00::1]:80", "localhost:1"):
        server.get("/v1/checkpoints", headers={"Host": host})
    for host in ("page.example", "ckptd.example", "ckpt", "[fd00::1", ":80"):
        refused = server.get("/v1/checkpoints", 403, headers={"Host": host})
        assert refused.json()["code"] == "foreign_host"


@pytest.mark.parametrize("names", ["ckptd:8570", "http://ckptd", "*"])
def test_a_host_that_could_never_match_stops_the_start(launch, names):
    with pytest.raises(RuntimeError, match="host names between commas"):
        launch("--allowed-hosts", names)


@pytest.mark.parametrize("name", ["compose.yaml", "compose.replicas.yaml"])
def test_the_compose_files_keep_the_host_rule(launch, name):
    text = (SOURCE / "deploy" / name).read_text().replace("${CKPTD_ALLOWED_HOSTS:-}", "")
    server = launch(*re.findall(r"--allow-anonymous|--allowed-hosts=[\w,]+", text))
    server.get("/v1/checkpoints", headers={"Host": "ckptd:8570"})
    server.get("/v1/checkpoints", 403, headers={"Host": "page.example:8570"})


def certificate(folder, name):
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-out", cert, "-keyout", key], capture_output=True, check=True
    )
    return cert, key


def test_tls(launch, tmp_path):
    cert, key = certificate(tmp_path, "server")
    server, trusted = launch("--tls-cert", cert, "--tls-key", key), {"verify": str(cert)}
    assert server.url.startswith("https://")
    with wire.connect(server) as plain:
        plain.sendall(wire.head("GET", "/healthz"))
        wire.wait_for_close(plain)
    server.put("r/v", DATA, **trusted)
    assert server.get("r/v/files/model.safetensors", **trusted).content == DATA
    server.put("r/latest", bytes(32 << 20), 400, **trusted)

    context = ssl.create_default_context(cafile=cert)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    address = ("127.0.0.1", server.port)
    with context.wrap_socket(
        socket.create_connection(address), server_hostname=address[0]
    ) as client:
        client.sendall(wire.head("GET", "/healthz"))
        assert json.load(wire.reply(client)) == {"status": "ok"}


def test_a_key_of_another_certificate_stops_the_start(launch, tmp_path):
    cert, _ = certificate(tmp_path, "one")
    _, key = certificate(tmp_path, "two")
    with pytest.raises(RuntimeError, match="belong together"):
        launch("--tls-cert", cert, "--tls-key", key)
