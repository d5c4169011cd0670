import json
import os
import pty
import subprocess
import sys
import termios

import numpy as np
import pytest

from ckptd.cli import main
from support import ckpt, programs, st
from support.server import BINARY, ROOT, wait_until
from support.tensors import assert_identical, patterned, patterned_model

MODEL = patterned_model({"embed": (12, 6), "evil\x1b[2J": (6,)})


@pytest.fixture
def ctl(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CKPTD_URL", server.url)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.ckpt").write_bytes(ckpt.dumps(MODEL))

    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run


def test_push_and_pull(ctl, server, tmp_path):
    assert "2 tensors" in ctl("push ./model.ckpt team/r/v1").out
    ctl("pull team/r/latest files")
    assert (tmp_path / "files/model.ckpt").read_bytes() == ckpt.dumps(MODEL)

    server.put_layout("rows", {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": ["tp"]}]})
    [file] = json.loads(ctl("pull team/r/v1 view --layout rows --rank 1 --json").out)["files"]
    share = {name: np.split(array, 2)[1] for name, array in MODEL.items()}
    assert_identical(st.loads((tmp_path / file["path"]).read_bytes()), share)
    assert "embed" in ctl("plan team/r/v1 --layout rows --rank 1").out


def test_the_client_has_the_version_of_the_server(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    of_server = subprocess.check_output([BINARY, "--version"], text=True)
    assert capsys.readouterr().out == of_server.replace("ckptd", "ckptctl")


def test_scores_and_retention(ctl, server):
    for step in range(3):
        server.put(f"r/v{step}", st.dumps(MODEL))
        ctl(f"score r/v{step} loss={step}.5 a=b=1")
    assert server.get("r/v1").json()["scores"] == {"loss": 1.5, "a=b": 1}
    assert "loss=1.5" in ctl("show r/v1").out
    assert "not finite" in ctl("score r/v1 loss=nan", 1).err
    assert "NAME=NUMBER" in ctl("score r/v1 loss", 2).err
    assert "--mode" in ctl("retention r --keep-best loss", 2).err
    line = "retention r --keep-best loss --mode min"
    assert json.loads(ctl(f"{line} -n --json").out)["would_delete"] == ["v1"]
    assert "no retention policy" in ctl("retention r", 1).err
    ctl(f"{line} --count 2")
    assert 'score="loss", mode="min", count=2' in ctl("retention r").out
    ctl("retention r -d")
    server.get("/v1/retention/r", 404)


def test_statistics_of_a_run_a_version_and_a_change(ctl, server):
    def rows(line):
        return [row.split() for row in ctl(line).out.splitlines()]

    for name, a, b in (("v1", [3, 4], [0, 0]), ("v2", [3, 5], [6, 8]), ("v3", [3, np.nan], [0, 4])):
        server.put(f"t~r/{name}", st.dumps({"a": np.array(a, "f4"), "b": np.array(b, "f4")}))
    ctl("score t/r/v1 loss=2.5")
    wait_until(lambda: "pending" not in ctl("stats t~r").out)
    history = rows("stats --run t/r")
    assert history[0][:2] == ["VERSION", "loss"] and history[1] == ["v1", "2.5", "5", "-", "0", "0"]
    assert history[3][:3] == ["v3", "-", "5"] and history[3][4] == "1"

    version = rows("stats t/r/v3")
    assert ["parameters", "4"] in version and ["nan", "1"] in version
    assert version[-2:] == [["a", "3", "3", "1", "0"], ["b", "4", "4", "0", "0"]]
    assert json.loads(ctl("stats t/r/v3 --include b --json").out)["nan"] == 0
    changes = rows("diff t/r/v2 t/r/v1 --stats")
    assert changes[1:3] == [["b", "10", "8", "2"], ["a", "1", "1", "1"]]
    ctl("diff t/r/v2 t/r/v1 --stats --exit-code", 4)


def test_a_diff_lists_weights_before_training_state(ctl, server):
    for step in (1, 2):
        values = {"w": step, "adam_m.w": 100 * step}
        server.put(f"r/s{step}", st.dumps({k: np.full(2, v, "f4") for k, v in values.items()}))
    lines = ctl("diff r/s2 r/s1 --stats").out.splitlines()
    assert [line.split()[0] for line in lines[1:3]] == ["w", "adam_m.w"]


def test_a_guarded_promotion(ctl, server):
    first, second, _ = (server.put(f"r/v{n}", st.dumps(MODEL)).json()["id"] for n in (1, 2, 3))
    ctl("tag r/v1 prod --if-at none")
    assert first in ctl("tag r/v2 prod --if-at none", 1).err
    assert first in ctl(f"tag r/v3 prod --if-at {second}", 1).err
    for _ in ("promote", "repeat"):
        assert "is now v2" in ctl(f"tag r/v2 prod --if-at {first}").out
    ctl(f"tag r/v3 prod --if-at {first}", 1)
    ctl(f"tag -d r prod --if-at {first}", 2)
    assert server.get("r/prod").json()["id"] == second


def test_looking_tagging_and_deleting(ctl, server):
    ctl("push model.ckpt r/v1")
    server.put("r/v2", st.dumps(MODEL | {"embed": patterned("new", (12, 6))}))
    ctl("tag r/v1 best")

    assert ctl("ls").out.splitlines()[1].split()[:2] == ["r", "2"]
    assert ctl("ls r").out.splitlines()[2].endswith("best")
    assert "model.ckpt" in ctl("show r/best").out
    shown = ctl("show r/best --tensors").out
    assert "evil\\x1b[2J" in shown and "\x1b" not in shown
    assert ctl("diff r/v2 r/v1 --exit-code", 4).out.split()[:2] == ["changed", "embed"]
    ctl("diff r/v1 r/best --exit-code")
    assert "in the store" in ctl("du").out
    assert "would free" in ctl("rm -n r/v2").out
    assert "best" in ctl("rm r/v1", 1).err
    ctl("tag -d r best")
    ctl("rm r/v1")
    assert [version["name"] for version in json.loads(ctl("--json ls r").out)] == ["v2"]
    ctl("rm r", 2)
    ctl("rm --run r")
    server.get("r", 404)


def test_a_model_is_chosen_among_several(ctl, client, tmp_path):
    parts = {"unet": MODEL, "vae": patterned_model({"decoder": (3, 5)})}
    for name, tensors in parts.items():
        (tmp_path / "sdxl" / name).mkdir(parents=True)
        (tmp_path / "sdxl" / name / "model.safetensors").write_bytes(st.dumps(tensors))
    assert "the models unet, vae" in ctl("push sdxl r/v").out
    assert "vae 1 - vae/model.safetensors" in " ".join(ctl("show r/v").out.split())
    shown = ctl("show r/v --model vae").out
    assert "decoder" in shown and "embed" not in shown
    assert "unet" in ctl("plan r/v", 1).err
    assert json.loads(ctl("plan r/v --model unet --json").out)["tensor_count"] == 2
    assert json.loads(ctl("diff r/v r/v --model vae --json").out)["unchanged"] == 1
    [file] = json.loads(ctl("pull r/v out --model vae --json").out)["files"]
    assert_identical(st.loads((tmp_path / file["path"]).read_bytes()), parts["vae"])

    assert {m["name"]: m["main"] for m in client.models("r/v")} == {"unet": False, "vae": False}
    assert_identical(client.load("r/v", model="unet"), MODEL)
    row = client.load_tensor("r/v", "decoder", model="vae", slice="1:2")
    assert np.array_equal(row, parts["vae"]["decoder"][1:2])


def test_an_open_version_is_shown(ctl, server):
    server.put("r/v/files/model.ckpt", ckpt.dumps(MODEL))
    assert "model.ckpt" in ctl("show r/v").out


def test_failures_have_their_own_exit_codes(ctl, server):
    assert json.loads(ctl("show r/none --json", 1).out)["status"] == 404
    assert "absent" in ctl("push absent r/v", 1).err
    server.stop()
    assert server.url in ctl("ls --retries 0", 3).err


def test_a_value_that_cannot_be_parsed_is_named(ctl, monkeypatch):
    assert "--metadata" in ctl("push model.ckpt r/v --metadata {loss:1}", 2).err
    monkeypatch.setenv("CKPTD_KEY", "hunter2")
    refusal = ctl("ls", 2).err
    assert "CKPTD_KEY" in refusal and "hunter2" not in refusal


def test_long_metadata_is_cut_short_only_for_people(ctl, client):
    client.push(MODEL, "r/v", metadata={"notes": "x" * 5000, "step": 7})
    shown = ctl("show r/v").out
    assert "step=7" in shown and "x" * 200 not in shown
    assert "x" * 5000 in ctl("show r/v --json").out


def test_a_warning_in_the_log_cannot_drive_the_terminal(server, tmp_path):
    (tmp_path / "out/checkpoint-1").mkdir(parents=True)
    (tmp_path / "out/checkpoint-1/model.safetensors").write_bytes(st.dumps(MODEL))
    state = {"global_step": 1, "log_history": [{"step": 1, "eval_\x1b[2J": float("nan")}]}
    (tmp_path / "out/checkpoint-1/trainer_state.json").write_text(json.dumps(state))
    shown = programs.run(server, tmp_path, "-m", "ckptd", "import", "out", "r")
    assert "eval_\\x1b[2J" in shown and "\x1b" not in shown


def test_progress_is_drawn_on_a_terminal_only(ctl, server):
    assert ctl("push model.ckpt r/v1").err == ""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [sys.executable, "-m", "ckptd", "pull", "r/v1", "out"]
    env = os.environ | {"PYTHONPATH": str(ROOT / "clients/python/src")}
    subprocess.run(command, stderr=terminal, env=env, check=True)
    os.close(terminal)
    assert b"B/s" in os.read(screen, 4096)
    os.close(screen)
