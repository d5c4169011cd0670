"""A newcomer's first commands, run as they are written: the README's tour and the demo's lines."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import requests

from support import ckpt, st
from support.server import BINARY, ROOT, wait_until
from support.tensors import assert_identical, patterned_model

DEFAULT_URL = "http://127.0.0.1:8570"


def shell(script, folder):
    """Returns the JSON documents that the commands print."""
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, capture_output=True, text=True, timeout=120, check=True
    )
    rest, documents = done.stdout, []
    while rest := rest.lstrip():
        document, end = json.JSONDecoder().raw_decode(rest)
        assert "detail" not in document, document
        documents.append(document)
        rest = rest[end:]
    return documents


def second_of_three(model):
    def cut(name, array):
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            return np.hsplit(array, 3)[1]
        return np.vsplit(array, 3)[1] if name.endswith("_proj.weight") else array

    return {name: cut(name, array) for name, array in model.items()}


@pytest.fixture(scope="module")
def demo_model():
    return subprocess.check_output([ROOT / "scripts/demo-model"])


@pytest.fixture(scope="module")
def own_model():
    shapes = {"embed.weight": (7, 6), "norm.weight": (6,)}
    shapes |= {f"layers.0.{part}_proj.weight": (9, 6) for part in ("q", "o", "up", "down")}
    return st.dumps(patterned_model(shapes, "BF16"))


@pytest.mark.parametrize("source", ["demo_model", "own_model"])
def test_the_tour_cuts_rank_1_of_3_in_both_formats(server, tmp_path, request, source):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    [tour] = [block for block in blocks if "curl -T" in block]
    assert len(tour.splitlines()) == 6
    assert DEFAULT_URL in tour
    data = request.getfixturevalue(source)
    (tmp_path / "model.safetensors").write_bytes(data)
    model = st.loads(data)

    manifest, page, _ = shell(tour.replace(DEFAULT_URL, server.url), tmp_path)

    assert manifest["state"] == "committed"
    listed = [(tensor["name"], tuple(tensor["shape"])) for tensor in page["tensors"]]
    assert listed == [(name, model[name].shape) for name in sorted(model)[:3]]
    expected = second_of_three(model)
    assert_identical(ckpt.loads((tmp_path / "rank1.ckpt").read_bytes()), expected)
    assert_identical(st.loads((tmp_path / "rank1.safetensors").read_bytes()), expected)


def test_each_element_of_the_demo_model_tells_its_position(demo_model):
    model = st.loads(demo_model)
    values = np.concatenate([model[name].ravel() for name in st.header(demo_model)])
    assert np.array_equal(values, 0.5 + np.arange(values.size) / 65536)


@pytest.fixture
def run_demo(tmp_path):
    """Runs scripts/run --demo in a checkout with nothing to install and nothing to build."""
    checkout, output = tmp_path / "a checkout", tmp_path / "output"
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    (checkout / "scripts/packages/build").write_text("")
    (checkout / "build").mkdir()
    (checkout / "build/ckptd").symlink_to(BINARY)
    (checkout / "build/cmake").symlink_to(shutil.which("true"))
    env = os.environ | {"PATH": f"{checkout}/build:{os.environ['PATH']}"}
    processes = []

    def stop():
        while processes:
            process = processes.pop()
            process.terminate()
            assert process.wait(60) == 0

    def run(*flags, until="Ctrl-C"):
        stop()
        command = [checkout / "scripts/run", "--demo", "--listen", "127.0.0.1:0", *flags]
        with output.open("w") as out:
            process = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=out, stderr=out)
        processes.append(process)
        wait_until(lambda: until in output.read_text() or process.poll() is not None, 60)
        assert process.poll() is None, output.read_text()
        return output.read_text()

    yield run
    stop()


def test_the_demo_prints_requests_that_work_also_on_a_second_start(run_demo, demo_model, tmp_path):
    model = st.loads(demo_model)
    for folder in (tmp_path / "first", tmp_path / "second"):
        folder.mkdir()
        lines = re.findall(r"^  (curl .*)", run_demo(), re.MULTILINE)

        manifest, page, plan = shell("\n".join(lines), folder)

        assert manifest["state"] == "committed"
        assert [tensor["name"] for tensor in page["tensors"]] == sorted(model)
        assert [tensor["shape"] for tensor in plan["tensors"]] == [[8, 12]]
        assert_identical(st.loads((folder / "model.safetensors").read_bytes()), model)
        assert_identical(ckpt.loads((folder / "rank1.ckpt").read_bytes()), second_of_three(model))
    assert (tmp_path / "ckptd-data").is_dir()


def test_the_demo_run_has_scores_a_spike_and_nans(run_demo):
    [url] = re.findall(r"(http://\S+)/#/runs/demo-training", run_demo())

    def history():
        return requests.get(f"{url}/v1/history/demo-training", timeout=60).json()["versions"]

    wait_until(lambda: not any(version["pending"] for version in history()))
    versions = history()
    assert max(versions[1:], key=lambda version: version["least_change"])["name"] == "step-900"
    assert [version["name"] for version in versions if version["nan"]] == ["step-1200"]
    assert all("eval_loss" in version["scores"] for version in versions[:-1])


def test_the_demo_says_why_a_server_with_tokens_did_not_take_it(run_demo, tmp_path):
    (tmp_path / "tokens").write_text("secret admin\n")
    printed = run_demo("--tokens", "tokens", until="needs plain HTTP and no tokens")
    assert "is stored" not in printed
