"""`ckptctl import hf://`, from a hub that the test plays."""

import contextlib
import hashlib
import json

import pytest

from ckptd import hub_source
from ckptd.cli import main
from support import st, tar
from support.mocks import Mock
from support.tensors import patterned_model

COMMIT = "ab" * 20
WEIGHTS = st.dumps(patterned_model({"w": (900, 1024)}))
FILES = {
    "model.safetensors": WEIGHTS,
    "config.json": b"{}",
    "onnx/a b#.txt": b"other",
    "empty": b"",
}


class Hub:
    def __init__(self):
        self.served, self.cuts = dict(FILES), 0

    def answer(self, request):
        path = request.target.partition("?")[0]
        if path == "/api/models/org/net/revision/main":
            return 200, json.dumps({"sha": COMMIT}).encode(), {}
        if path == f"/api/models/org/net/tree/{COMMIT}":
            entries = [{"type": "file", "path": p, "size": len(c)} for p, c in FILES.items()]
            entries[0]["lfs"] = {"oid": hashlib.sha256(WEIGHTS).hexdigest()}
            if "cursor" in request.query:
                return 200, json.dumps([*entries[2:], {"type": "directory"}]).encode(), {}
            return 200, json.dumps(entries[:2]).encode(), {"Link": f'<{path}?cursor=2>; rel="next"'}
        if path.startswith(f"/org/net/resolve/{COMMIT}/"):
            return 302, b"", {"Location": "/cdn/" + path.split("/", 5)[5]}
        if not path.startswith("/cdn/"):
            return 401, b"", {}
        content = self.served[path.removeprefix("/cdn/").replace("%20", " ").replace("%23", "#")]
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        status, content = 206 if start else 200, content[start:]
        if self.cuts and len(content) > 1_500_000:
            self.cuts -= 1
            headers = {"Content-Length": len(content), "Connection": "close"}
            return status, content[:1_500_000], headers
        return status, content, {}


@pytest.fixture
def hub(server, monkeypatch):
    hub = Hub()
    with contextlib.closing(Mock(hub.answer)) as mock:
        monkeypatch.setenv("HF_ENDPOINT", mock.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("CKPTD_URL", server.url)
        hub.seen = mock.seen
        yield hub


def test_a_model_streams_in_though_the_hub_cuts_it_off_and_only_once(server, hub, capsys):
    hub.cuts = 2
    assert main(["import", "hf://org/net", "r"]) == 0
    assert hub.cuts == 0 and tar.loads(server.get("r/latest/files.tar").content) == FILES
    assert server.get("r/hf-abababababab").json()["metadata"]["source"] == f"hf://org/net@{COMMIT}"
    hub.seen.clear()
    assert main(["import", "hf://org/net", "r"]) == 0
    assert "skipped" in capsys.readouterr().out
    assert all(request.target.startswith("/api/") for request in hub.seen)

    assert main(["import", "hf://org/net", "few", "--exclude", "onnx/*"]) == 0
    assert len(server.get("few/latest").json()["files"]) == 3


def test_wrong_bytes_and_unknown_models_are_refused(server, hub, capsys):
    hub.served["model.safetensors"] = WEIGHTS[:5000] + b"?" + WEIGHTS[5001:]
    assert main(["import", "hf://org/net", "r"]) == 1
    assert "SHA-256" in capsys.readouterr().err
    server.get("r/latest", 404)
    assert main(["import", "hf://org/private", "r"]) == 1
    assert "not public" in capsys.readouterr().err
    assert main(["import", "hf://org/../x", "r"]) == 2


def test_a_file_can_be_read_again_from_any_place(hub, monkeypatch):
    monkeypatch.setattr(hub_source, "_MARK_EVERY", 1 << 20)
    file = hub_source.open_model("hf://org/net", 0)[1]["model.safetensors"]
    for start in (2_500_000, 0, 1 << 20, 3_400_000):
        assert b"".join(file.blocks(start)) == WEIGHTS[start:]
    assert hub.seen[-1].headers["Range"] == f"bytes={3 << 20}-"
