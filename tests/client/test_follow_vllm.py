"""ckptctl follow --vllm, against a mock of vLLM's routes."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

import ckptd
from ckptd.cli import main
from ckptd.vllm.follower import Engine, Follower
from support.server import ROOT, wait_until
from support.tensors import patterned_model
from support.vllm_mock import FIRST, VllmMock

STEPS = ["init_weight_transfer_engine", "pause", "collective_rpc", "start_weight_update"]
STEPS += ["update_weights", "finish_weight_update", "resume"]


@pytest.fixture
def engine():
    with contextlib.closing(VllmMock()) as engine:
        yield engine
    assert engine.faults == []


@pytest.fixture
def promote(client):
    def promote(version):
        if not client.find(f"team/r/{version}"):
            client.push(patterned_model({"w": (4,)}, step=version), f"team/r/{version}")
        client.tag(f"team/r/{version}", "prod")
        return client.pin("team/r/prod")

    return promote


@pytest.fixture
def once(server, engine, capsys):
    def once(*flags, status=0):
        words = ["--url", server.url, "follow", "team/r/prod", "--vllm", engine.url, "--once"]
        assert main([*words, *flags]) == status
        return "".join(capsys.readouterr())

    return once


def serves(engine, reference):
    return engine.held == [reference] * 2 and not engine.paused


def posts(engine):
    return [request.target[1:] for request in engine.seen if request.method == "POST"]


def test_an_update_happens_inside_a_pause_and_only_once(engine, promote, once):
    first = promote("v1")
    assert "serving team/r/v1" in once("--in-flight", "keep")
    assert json.loads(once("--json"))["updated"] is False
    assert serves(engine, first) and engine.label == first
    assert [step.partition("?")[0] for step in posts(engine)] == STEPS
    assert "pause?mode=keep&clear_cache=true" in posts(engine)


def test_a_version_that_does_not_fit_never_pauses_the_engine(engine, promote, once):
    engine.misfits.add(promote("v1"))
    assert "the tensor w is absent" in once(status=1)
    assert serves(engine, FIRST) and posts(engine) == STEPS[:1]


@pytest.mark.parametrize("updated_before", [False, True])
def test_a_failed_update_goes_back_to_the_version_before(engine, promote, once, updated_before):
    before = FIRST
    if updated_before:
        before = promote("v1")
        once()
    engine.unloadable.add(promote("v2"))
    assert "the version that it had before" in once(status=1)
    assert serves(engine, before)


def test_an_engine_that_can_load_neither_version_stays_paused(engine, promote, once):
    first = promote("v1")
    once()
    engine.unloadable |= {first, promote("v2")}
    assert "stays paused" in once(status=1)
    assert engine.paused
    # It still bears the name of the first version, which the tag now means again.
    engine.unloadable.clear()
    promote("v1")
    once()
    assert serves(engine, first)


@pytest.mark.parametrize("carried_out", [False, True])
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("fits_later", [False, True])
def test_the_next_follower_mends_an_update_that_was_cut_off(
    engine, promote, once, step, carried_out, fits_later
):
    promote("v1")
    answer, cut = engine.answer, []

    def answer_until_cut(request):
        if not cut and request.target.startswith(f"/{step}"):
            cut.append(answer(request) if carried_out else None)
        return (502, b"Bad Gateway", {}) if cut else answer(request)

    engine.answer = answer_until_cut
    once(status=1)
    engine.answer, second = answer, promote("v2")
    if not fits_later:
        engine.misfits.add(second)
    once(status=0 if fits_later else 1)
    assert not engine.paused and (engine.held == [second] * 2) == fits_later


def test_a_running_follower_respects_a_pause_and_notices_a_restart(engine, promote, client):
    first, follower = promote("v1"), Follower(client, "team/r/prod", Engine(engine.url, 60))
    follower.catch_up()
    engine.paused, second = True, promote("v2")
    with pytest.raises(ckptd.EngineError, match="paused"):
        follower.catch_up()
    assert engine.paused and engine.held == [first] * 2
    engine.paused = False
    follower.catch_up()
    engine.restart()
    assert follower.catch_up()["updated"] and serves(engine, second)


def test_an_engine_that_was_started_otherwise_is_left_alone(engine, promote, once):
    promote("v1")
    engine.backend = None
    assert "--weight-transfer-config" in once(status=1)
    engine.answer = lambda _: (404, b"", {})
    assert "VLLM_SERVER_DEV_MODE" in once(status=1)
    engine.answer = lambda _: (200, b"<html>", {})
    assert "<html>" in once(status=1)
    assert posts(engine) == []


def test_it_follows_the_tag_past_a_refusal(server, engine, promote, client):
    first = promote("v1")
    command = [
        sys.executable,
        "-m",
        "ckptd",
        "--url",
        server.url,
        "--json",
        "follow",
        "team/r/prod",
    ]
    env = os.environ | {"PYTHONPATH": str(ROOT / "clients/python/src")}
    follower = subprocess.Popen([*command, "--vllm", engine.url], env=env, stdout=subprocess.PIPE)
    try:
        assert json.loads(follower.stdout.readline())["version"] == "v1" and serves(engine, first)
        client.push(patterned_model({"other": (4,)}), "team/r/v2")
        engine.misfits.add(client.pin("team/r/v2"))
        promote("v2")
        assert json.loads(follower.stdout.readline())["code"] == "engine_failed"
        third = promote("v3")
        wait_until(lambda: serves(engine, third))
    finally:
        follower.terminate()
        follower.communicate()
