import json
import os
import shutil
import subprocess
import sys

import pytest

import ckptd
from support.server import ROOT

TABLE = pytest.StashKey[list]()


@pytest.fixture(scope="module")
def client(shared_server):
    with ckptd.Client(shared_server.url) as client:
        yield client


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The package as pip installs it, so that vLLM finds the plug-in by its entry point."""
    home = tmp_path_factory.mktemp("installed")
    shutil.copytree(ROOT / "clients/python", home / "copy")
    install = ["pip", "install", "-q", "--no-deps", "--target", home / "packages", home / "copy"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return home / "packages"


@pytest.fixture(scope="module")
def engine_env(shared_server, installed, tmp_path_factory):
    home = tmp_path_factory.mktemp("engine")
    return {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
        "PYTHONPATH": f"{installed}:{ROOT / 'tests/fixtures/engines'}:{ROOT / 'tests/vllm'}",
        "CKPTD_URL": shared_server.url,
        "HF_ENDPOINT": f"{shared_server.url}/hub",
        "HF_HOME": str(home / "hf"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "VLLM_CACHE_ROOT": str(home / "cache"),
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }


@pytest.fixture(scope="module")
def run_ranks(engine_env, tmp_path_factory):
    """Runs a script of this folder on named jobs, and returns the ranks' results for each."""

    def run(script, jobs):
        home = tmp_path_factory.mktemp("ranks")
        listed = [{"pp": 1, "out": str(home / name), **job} for name, job in jobs.items()]
        (home / "jobs.json").write_text(json.dumps(listed))
        with (home / "log").open("w") as log:
            command = [sys.executable, ROOT / "tests/vllm" / script, home / "jobs.json"]
            done = subprocess.run(command, env=engine_env, stdout=log, stderr=log, check=False)
        assert done.returncode == 0, (home / "log").read_text()[-8000:]
        return {
            name: [json.loads(path.read_text()) for path in sorted((home / name).iterdir())]
            for name in jobs
        }

    return run


@pytest.fixture
def table(request):
    """Lines to print after the tests."""
    return request.config.stash.setdefault(TABLE, [])


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash.get(TABLE, []):
        terminalreporter.write_line(line)
