"""Requests generated from the OpenAPI document get answers that the document describes."""

import subprocess
import sys

from support import st, tar
from support.server import ROOT
from support.tensors import patterned_model

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"
CHECKS += ",response_schema_conformance"


def test_generated_requests_conform(server, tmp_path):
    # The document's examples name these, so its requests reach more than 404.
    weights = st.dumps(patterned_model({"lm_head.weight": (4, 4), "step": ()}))
    for run in ("llama", "team~llama"):
        server.put(f"{run}/v1", tar.dumps({"model.safetensors": weights, "config.json": b"{}"}))
        server.put(f"/v1/tags/{run}/best", json={"version": "v1"})
    server.put("llama/open/files/model.safetensors", weights)
    options = f"--seed 1 --max-examples 3 --phases examples,fuzzing --checks {CHECKS}"
    command = [sys.executable, "-m", "schemathesis.cli", "run", server.address("/openapi.json")]
    result = subprocess.run(
        [*command, *options.split()], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    assert server.log().count("status=200") > 20


def test_the_manual_has_every_parameter(server):
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    parameters = server.get("/openapi.json").json()["components"]["parameters"].values()
    names = {parameter["name"] for parameter in parameters if parameter["in"] != "path"}
    assert {name for name in names if f"`{name}" not in manual} == set()
