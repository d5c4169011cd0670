"""The package, installed away from the checkout with nothing but its declared dependencies."""

import os
import shutil
import subprocess
import sys

import pytest

from support import st
from support.server import ROOT
from support.tensors import patterned_model


def run(*command, **options):
    subprocess.run([str(word) for word in command], check=True, **options)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_clean_install_pushes_and_pulls(server, tmp_path, origin):
    copy, pip = tmp_path / "copy", [sys.executable, "-m", "pip", "-q"]
    shutil.copytree(ROOT / "clients/python", copy / "clients/python")
    if origin == "wheel":
        run(*pip, "wheel", "--no-deps", "-w", tmp_path, copy / "clients/python")
        [requirement] = tmp_path.glob("ckptd-*.whl")
    else:
        git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
            run(*git, *step)
        requirement = f"git+file://{copy}#subdirectory=clients/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(*pip, "--python", tmp_path / "env/bin/python", "install", requirement)
    shutil.rmtree(copy)

    model = st.dumps(patterned_model({"w": (64, 64)}))
    (tmp_path / "model.safetensors").write_bytes(model)
    options = {"cwd": tmp_path, "env": os.environ | {"CKPTD_URL": server.url, "PYTHONPATH": ""}}
    run("env/bin/ckptctl", "push", "model.safetensors", "r/v", **options)
    run("env/bin/ckptctl", "pull", "r/latest", "out", **options)
    assert (tmp_path / "out/model.safetensors").read_bytes() == model
    assert list((tmp_path / "env").rglob("ckptd/py.typed"))

    # vLLM does not catch what a plug-in raises, and other releases lack the modules that it needs.
    (tmp_path / "vllm.py").touch()
    script = "import importlib.metadata as m; [p] = m.entry_points(group='vllm.general_plugins')"
    with (tmp_path / "log").open("w") as log:
        run("env/bin/python", "-c", f"{script}; p.load()()", stderr=log, **options)
    assert "load format ckptd is not available" in (tmp_path / "log").read_text()
