"""A real `vllm serve` with two ranks, which `ckptctl follow` updates. It cannot generate."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from safetensors.torch import save_file

from ckptd.cli import main
from support import model_types
from support.programs import free_port
from support.server import wait_until
from support.vllm_mock import VllmMock

STEPS = ("v1", "v2", "v3")
NORM = "model.norm.weight"


@pytest.fixture(scope="module")
def expected(client, run_ranks, tmp_path_factory):
    """What vLLM's own loader gives each rank, for each version."""
    home, jobs = tmp_path_factory.mktemp("steps"), {}
    for step in STEPS:
        tensors = model_types.write(home / step, "qwen3", step=step)
        client.push(home / step, f"team/rl/{step}")
        jobs[step] = {"folder": str(home / step), "run": "team/rl", "revision": step, "tp": 2}
    config = shutil.copytree(home / "v3", home / "other-config") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rms_norm_eps": 0.5}))
    del tensors[NORM]
    save_file(tensors, shutil.copytree(home / "v3", home / "no-norm") / "model.safetensors")
    for name in ("other-config", "no-norm"):
        client.push(home / name, f"team/rl/{name}")
    results = run_ranks("loading_ranks.py", jobs)
    return {step: [rank["expected"] for rank in results[step]] for step in STEPS}


class Served:
    def __init__(self, url, client, capsys=None):
        self.url, self.client, self.capsys = url, client, capsys

    def ask(self, method, path, body=None):
        return requests.request(method, self.url + path, json=body, timeout=120)

    def is_up(self):
        with contextlib.suppress(requests.ConnectionError):
            return self.ask("GET", "/health").ok

    def on_ranks(self, method, *args):
        return self.ask("POST", "/collective_rpc", {"method": method, "args": args}).json()[
            "results"
        ]

    def is_paused(self):
        return self.ask("GET", "/is_paused").json()["is_paused"]

    def lose_server(self, rank, *steps):
        references = " ".join(self.client.pin(f"team/rl/{step}") for step in steps)
        self.on_ranks("lose_server", str(rank), references)

    def follow(self, step, status=0):
        self.client.tag(f"team/rl/{step}", "prod")
        words = ["--url", self.client.url, "follow", "team/rl/prod", "--vllm", self.url, "--once"]
        ended, printed = main(words), "".join(self.capsys.readouterr())
        assert ended == status, printed
        return printed


@pytest.fixture(scope="module", params=["direct", "layerwise"])
def started(request, client, expected, engine_env, tmp_path_factory):
    """vLLM has two ways to load weights into a running model."""
    client.tag("team/rl/v1", "prod")
    port, log = free_port(), tmp_path_factory.mktemp("serve") / "log"
    command = [sys.executable, Path(__file__).with_name("idle_server.py"), "serve", "team/rl"]
    command += ["--revision=prod", "--load-format=ckptd", "--tensor-parallel-size=2"]
    command += [
        '--weight-transfer-config={"backend": "ckptd"}',
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    command += ["--worker-cls=idle_server.IdleWorker", "--enforce-eager", "--skip-tokenizer-init"]
    command += ["--max-model-len=128", "--kv-cache-memory-bytes=16000000"]
    env = engine_env | {"VLLM_SERVER_DEV_MODE": "1", "VLLM_RELOAD_MODE": request.param}
    env |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    with log.open("w") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output, process_group=0)
    try:
        served = Served(f"http://127.0.0.1:{port}", client)
        wait_until(lambda: process.poll() is not None or served.is_up(), 600)
        assert process.poll() is None, log.read_text()[-8000:]
        assert served.on_ranks("digests") == expected["v1"]
        yield served
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def served(started, capsys):
    started.capsys = capsys
    started.lose_server(0)
    started.follow("v1")
    return started


def test_it_serves_under_the_name_of_the_run(served):
    assert [model["id"] for model in served.ask("GET", "/v1/models").json()["data"]] == ["team/rl"]


def test_each_update_gives_what_vllm_loads_from_that_version(served, expected, client):
    for step in ("v2", "v3", "v1"):
        served.follow(step)
        assert served.on_ranks("digests") == expected[step] and not served.is_paused()
        label = served.ask("GET", "/weight_info").json()["weight_version"]
        assert label == client.pin(f"team/rl/{step}")


def test_a_reload_such_as_after_sleep_takes_the_updated_version(served, expected):
    served.follow("v2")
    served.client.tag("team/rl/v3", "prod")
    served.on_ranks("reload_weights")
    assert served.on_ranks("digests") == expected["v2"]


@pytest.mark.parametrize(
    ("version", "named"), [("no-norm", NORM), ("other-config", "rms_norm_eps")]
)
def test_a_version_that_does_not_fit_is_refused_by_name(served, expected, version, named):
    assert named in served.follow(version, status=1)
    assert served.on_ranks("digests") == expected["v1"] and not served.is_paused()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_fails_halfway_takes_all_back(served, expected, rank):
    served.lose_server(rank, "v2")
    assert "the server has gone" in served.follow("v2", status=1)
    assert served.on_ranks("digests") == expected["v1"] and not served.is_paused()


def test_it_stays_paused_until_some_version_loads(served, expected):
    served.lose_server(0, "v1", "v2")
    assert "stays paused" in served.follow("v2", status=1) and served.is_paused()
    served.follow("v3")
    assert served.on_ranks("digests") == expected["v3"] and not served.is_paused()


def test_an_update_that_its_follower_left_is_ended_by_the_next(served, expected, client):
    served.ask("POST", "/pause")
    served.ask("POST", "/start_weight_update")
    served.ask("POST", "/update_weights", {"update_info": {"version": client.pin("team/rl/v2")}})
    served.follow("v1")
    assert served.on_ranks("digests") == expected["v1"] and not served.is_paused()


def test_the_mock_answers_as_the_server_does(served, client):
    good, lost, misfit = (client.pin(f"team/rl/{step}") for step in ("v2", "v3", "no-norm"))
    served.lose_server(1, "v3")
    looks = [("GET", "/is_paused"), ("GET", "/weight_info")]
    looks += [("POST", "/collective_rpc", {"method": "has_incomplete_weight_update"})]
    steps = [
        ("POST", "/init_weight_transfer_engine", {"init_info": {"version": v}})
        for v in (misfit, good)
    ]
    steps += [("POST", "/pause?mode=wait&clear_cache=true"), ("POST", "/start_weight_update")]
    steps += [("POST", "/finish_weight_update", {})]
    for version in (lost, None, good):
        steps += [
            ("POST", "/start_weight_update"),
            ("POST", "/update_weights", {"update_info": {"version": version}}),
            ("POST", "/finish_weight_update", {"weight_version": version or "default"}),
        ]
    steps += [("POST", "/resume"), ("POST", "/absent")]

    def play(engine):
        return [
            (step, engine.ask(*step).status_code, [engine.ask(*look).json() for look in looks])
            for step in steps
        ]

    with contextlib.closing(VllmMock()) as mock:
        mock.label, mock.misfits, mock.unloadable = client.pin("team/rl/v1"), {misfit}, {lost}
        assert play(Served(mock.url, client)) == play(served)
