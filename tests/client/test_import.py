"""`ckptctl import` of a trainer's output folder."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from ckptd import Client, Unreachable, importing
from ckptd.cli import main
from ckptd.payload import FilePayload
from support import ckpt, st, strategy
from support.server import ROOT, wait_until
from support.tensors import assert_identical, patterned_model

SHAPES = {"w": (40, 64), "b": (64,)}


def model(step):
    return patterned_model(SHAPES, step=step)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def save(out, step, launch=""):
    write(out / f"checkpoint-{step}/model.safetensors", st.dumps(model(f"{step}{launch}")))
    write(out / f"checkpoint-{step}/trainer_state.json", b"{}")


def copy_in_place(out):
    """Every file keeps its bytes and gets a new time."""
    shutil.copytree(out.rename(out.with_name("old")), out, copy_function=shutil.copyfile)
    shutil.rmtree(out.with_name("old"))


def backdate(folder):
    for path in folder.iterdir():
        os.utime(path, (1e9, 1e9))


@pytest.fixture
def run_import(server, out, capsys):
    def run(*flags, status=0):
        assert main(["--url", server.url, "--json", "import", str(out), "r", *flags]) == status
        printed = json.loads(capsys.readouterr().out)
        if isinstance(printed, dict):
            return printed["detail"]
        return {it["source"]: it["state"] for it in printed if it["state"] != "skipped"}

    return run


def test_more_fingerprints_than_a_commit_can_carry_do_not_stop_the_import(
    server, out, run_import, monkeypatch
):
    monkeypatch.setattr(importing, "_REMEMBERED", 20_000)
    save(out, 20_000)
    seen = [f"{step} {' '.join(['f' * 16] * 4)}" for step in range(1, 15_000)]
    metadata = {"imported": {"written_ns": "0", "fingerprints": seen}}
    manifest = {"metadata": metadata, "scores": {"loss": 1}}
    with monkeypatch.context() as patch:
        patch.setattr("ckptd.history.commits", lambda *_: iter([manifest]))
        assert run_import() == {"checkpoint-20000": "imported"}
    assert run_import() == {}


def test_steps_go_in_numeric_order_and_only_once_even_if_retention_took_them(
    server, out, run_import
):
    server.put("/v1/retention/r", json={"keep_last": 3})
    for step in range(2, 22, 2):
        save(out, step)
    write(out / "model-00001-of-00002.safetensors", st.dumps(model("final")))
    write(out / "runs/events.out.tfevents.1700000000.host.7", b"log")
    write(out / "tmp-checkpoint-22/model.safetensors", b"half")
    assert len(run_import()) == 10
    assert server.committed("r") == ["step-20", "step-18", "step-16"]
    assert_identical(server.weights("r/latest"), model(20))
    assert server.get("r/latest").json()["metadata"]["step"] == 20

    server.put("r/soup", st.dumps(model("soup")))
    assert run_import() == {}
    save(out, 100)
    assert run_import() == {"checkpoint-100": "imported"}
    assert server.committed("r") == ["step-100", "soup", "step-20"]


def test_a_copied_folder_is_not_imported_again(server, out, run_import):
    server.put("/v1/retention/r", json={"keep_last": 2})
    for step in (9, 10, 11, 12):
        save(out, step)
    run_import()
    copy_in_place(out)
    save(out, 13)
    assert run_import() == {"checkpoint-13": "imported"}
    assert [version["name"] for version in server.get("r").json()["versions"]] == [
        "step-13",
        "step-12",
    ]


def test_after_a_rollback_the_new_saves_are_imported_under_fresh_names(server, out, run_import):
    for step in (100, 200, 300):
        save(out, step)
    run_import()
    for step in (150, 200):
        save(out, step, "again")
    assert run_import() == {"checkpoint-150": "imported", "checkpoint-200": "imported"}
    newest, *rest = (version["name"] for version in server.get("r").json()["versions"])
    assert newest.startswith("step-200-") and rest == [f"step-{n}" for n in (150, 300, 200, 100)]
    assert_identical(server.weights("r/latest"), model("200again"))
    assert_identical(server.weights("r/step-200"), model(200))
    assert run_import() == {}


@pytest.mark.parametrize(
    ("pattern", "version"),
    [
        ("global_step{}/model.safetensors", "step-10"),
        ("iter_{:07}/model.safetensors", "step-10"),
        ("{}/model.safetensors", "step-10"),
        ("epoch=3-step={}.safetensors", "step-10"),
        ("resnet50_epoch_{}.safetensors", "epoch-10"),
        ("llama2_7b-1_{}.safetensors", "epoch-1-step-10"),
        ("ckpt_{}.safetensors", "step-10"),
        ("checkpoint_1_{}.safetensors", "epoch-1-step-10"),
    ],
)
def test_the_names_that_trainers_give(server, out, run_import, pattern, version):
    for step in (10, 9):
        write(out / pattern.format(step), st.dumps(model(step)))
    run_import()
    assert server.committed("r") == [version, version.replace("10", "9")]
    assert_identical(server.weights("r/latest"), model(10))


def test_rank_folders_give_a_version_for_each_step(server, out, run_import):
    cuts = {"w": strategy.Cut((2,), (0, -1))}
    write(out / "strategy/ckpt_strategy_rank_0.ckpt", strategy.as_protobuf(cuts))
    for epoch, step in ((1, 900), (2, 50), (2, 100)):
        for rank, share in enumerate(np.split(model(step)["w"], 2)):
            if (step, rank) != (100, 1):
                path = f"rank_{rank}/net_rank_{rank}-{epoch}_{step}.ckpt"
                write(out / path, ckpt.dumps({"w": share}))
    assert list(run_import(status=1).values()) == ["imported", "imported", "incomplete"]
    assert server.committed("r") == ["epoch-2-step-50", "epoch-1-step-900"]
    assert_identical(server.weights("r/latest"), {"w": model(50)["w"]})


def test_a_broken_checkpoint_is_named_and_the_rest_go_on(server, out, run_import):
    for step in (1, 2, 3):
        save(out, step)
    (out / "checkpoint-2/model.safetensors").write_bytes(st.dumps(model(2))[:-9])
    assert list(run_import(status=1).values()) == ["imported", "failed", "imported"]
    assert server.committed("r") == ["step-3", "step-1"]
    assert run_import(status=1) == {"checkpoint-2": "failed"}


def test_a_folder_whose_order_is_unknown_is_refused(out, run_import):
    write(out / "notes.txt", b"")
    assert "no checkpoints" in run_import(status=1)
    save(out, 5)
    write(out / "epoch_1/model.safetensors", st.dumps(model(1)))
    assert "checkpoint-5 and epoch_1" in run_import(status=1)
    write(out / "checkpoint-5-merged/model.safetensors", st.dumps(model(0)))
    assert "same step" in run_import("--include", "checkpoint-*", status=1)
    flags = ["--include", "checkpoint-*", "--exclude", "*-merged"]
    assert run_import(*flags) == {"checkpoint-5": "imported"}


def test_a_tracker_file_holds_back_what_it_does_not_name(out, run_import):
    for step in (1, 2):
        write(out / f"global_step{step}/model.safetensors", st.dumps(model(step)))
    write(out / "latest", b"global_step1")
    assert run_import(status=1) == {"global_step1": "imported", "global_step2": "incomplete"}


@pytest.mark.parametrize(
    "versions",
    [
        {"step=1-reward=-0.5": "step-1", "step=2-reward=0.5": "step-2"},
        {"step_500": "step-500", "step_1.5k": "step-1500", "step_2k": "step-2000"},
        {
            "epoch_0_step_50": "epoch-0-step-50",
            "epoch_0_step_900": "epoch-0-step-900",
            "epoch_1_step_50": "epoch-1-step-50",
        },
    ],
)
def test_names_with_more_than_a_plain_step(server, out, run_import, versions):
    for name in versions:
        write(out / f"{name}.safetensors", st.dumps(model(name)))
    run_import()
    assert server.committed("r")[::-1] == list(versions.values())
    assert_identical(server.weights("r/latest"), model(name))


@pytest.mark.parametrize(
    "names",
    [
        ("net-5_100.ckpt", "net_1-1_100.ckpt"),
        ("rank_0/net_rank_0-1_100.ckpt", "rank_0/net_rank_0_1-1_100.ckpt"),
        ("epoch=0-step=5.ckpt", "epoch=0-step=5-v1.ckpt"),
    ],
)
def test_the_files_of_two_launches_are_not_mixed(out, run_import, names):
    for name in names:
        write(out / name, ckpt.dumps(model(name)))
    assert "different launches" in run_import(status=1)


def test_files_added_to_an_old_checkpoint_do_not_make_it_the_latest(server, out, run_import):
    for step in (1, 2):
        save(out, step)
    run_import()
    write(out / "checkpoint-1/eval_results.json", b"{}")
    assert run_import(status=1) == {"checkpoint-1": "failed"}
    write(out / "checkpoint-2/eval_results.json", b"{}")
    assert run_import(status=1) == {"checkpoint-1": "failed", "checkpoint-2": "imported"}
    write(out / "checkpoint-1/converted/model.safetensors", st.dumps(model("converted")))
    assert run_import(status=1) == {"checkpoint-1": "failed"}
    assert_identical(server.weights("r/latest"), model(2))


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("state", bytes(500))
    return content.getvalue()


def test_what_a_crash_left_is_not_imported_wherever_it_stands(server, out, run_import):
    for step in range(1, 7):
        save(out, step)
        for rank in range(2):
            write(out / f"checkpoint-{step}/optim_{rank}.pt", zipped())
    (out / "checkpoint-2/model.safetensors").unlink()
    (out / "checkpoint-3/link").symlink_to("nowhere")
    write(out / "checkpoint-5/optim_1.pt", zipped()[:300])
    (out / "checkpoint-6/optim_1.pt").unlink()
    states = ["imported", "incomplete", "failed", "imported", "incomplete", "incomplete"]
    assert list(run_import(status=1).values()) == states
    assert server.committed("r") == ["step-4", "step-1"]


def test_a_trainer_may_begin_to_save_less(out, run_import):
    for step in (1, 2, 3):
        save(out, step)
    write(out / "checkpoint-1/optimizer.pt", zipped())
    for step in (1, 3):
        write(out / f"checkpoint-{step}/eval_results.json", b"{}")
    assert list(run_import().values()) == ["imported"] * 3


def test_what_lies_beside_the_checkpoints(server, out, capsys):
    for step in (1, 2):
        write(out / f"model_{step}.safetensors", st.dumps(model(step)))
        write(out / f"optim_{step}.pth.tar", zipped())
    write(out / "samples_epoch_2/cat.png", b"")
    (out / "latest").symlink_to("model_2.safetensors")
    assert main(["--url", server.url, "import", str(out), "r"]) == 0
    assert "samples_epoch_2: skipped: it has no weights" in capsys.readouterr().out
    paths = {file["path"] for file in server.get("r/step-2").json()["files"]}
    assert paths == {"model_2.safetensors", "optim_2.pth.tar"}


def test_a_checkpoint_whose_weights_have_not_come_is_incomplete(out, run_import):
    save(out, 1)
    write(out / "checkpoint-2/config.json", b"{}")
    assert run_import(status=1) == {"checkpoint-1": "imported", "checkpoint-2": "incomplete"}


def test_watching_outlasts_a_folder_that_is_in_disorder(server, out, monkeypatch, caplog):
    save(out, 1)
    watcher = importing.Import(Client(server.url), out, "r", lambda _: True).watch(1e-9)
    assert next(watcher).detail == "r/step-1"
    save(out, 2)
    merged = shutil.copytree(out / "checkpoint-1", out / "checkpoint-1-merged")
    with monkeypatch.context() as patch:
        patch.setattr(
            importing.time, "sleep", lambda _: caplog.text and shutil.rmtree(merged, True)
        )
        assert next(watcher).detail == "r/step-2"
    assert "same step" in caplog.text


def test_watching_holds_a_lower_step_back_until_a_rollback_shows(server, out):
    def next_two():
        return [(it.source, it.state) for it in (next(watcher), next(watcher))]

    server.put("/v1/retention/r", json={"keep_last": 1})
    for step in (200, 300):
        save(out, step)
    watcher = importing.Import(Client(server.url), out, "r", lambda _: True).watch(1e-9)
    assert next_two() == [("checkpoint-200", "imported"), ("checkpoint-300", "imported")]
    shutil.rmtree(out)
    save(out, 150, "again")
    assert "--force" in next(watcher).detail
    save(out, 200, "again")
    assert next_two() == [("checkpoint-150", "imported"), ("checkpoint-200", "imported")]
    assert_identical(server.weights("r/latest"), model("200again"))


def test_watching_waits_for_whole_checkpoints_and_outlasts_the_server(server, out):
    command = [sys.executable, "-m", "ckptd", "--url", server.url, "--retries", "0", "import"]
    command += [out, "r", "--watch", "--settle", "0.3"]
    env = os.environ | {"PYTHONPATH": str(ROOT / "clients/python/src")}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            save(out.with_name("first"), 1)
            out.with_name("first").rename(out)
            assert watcher.stdout.readline() == "checkpoint-1: imported: r/step-1\n"
            write(out / "checkpoint-2/model.safetensors", st.dumps(model(2)))
            assert "nothing like trainer_state.json" in watcher.stdout.readline()
            server.stop()
            write(out / "checkpoint-2/trainer_state.json", b"{}")
            save(out.with_name("third"), 3)
            (out.with_name("third") / "checkpoint-3").rename(out / "checkpoint-3")
            server.start(server.port)
            wait_until(lambda: len(server.committed("r")) == 3, 90)
        finally:
            watcher.kill()
    assert server.committed("r") == ["step-3", "step-2", "step-1"]
    assert len(server.get("r/step-2").json()["files"]) == 2


def test_the_commit_s_files_option_chooses_the_main_model(server, client, out, run_import):
    save(out, 1)
    write(out / "checkpoint-1/ema/model.safetensors", st.dumps(model("ema")))
    run_import("--files", "ema/*")
    client.push(out / "checkpoint-1", "pushed/v", files="ema/*")
    for version in ("r/latest", "pushed/v"):
        assert_identical(server.weights(version), model("ema"))


@pytest.mark.parametrize("keep_last", [1, 5])
def test_a_rollback_in_a_copied_folder_is_imported(server, out, run_import, caplog, keep_last):
    server.put("/v1/retention/r", json={"keep_last": keep_last})
    for step in (100, 200, 300):
        save(out, step)
    run_import()
    save(out, 200, "again")
    copy_in_place(out)
    assert run_import() == {"checkpoint-200": "imported"}
    assert_identical(server.weights("r/latest"), model("200again"))
    assert "checkpoint-200 takes r/latest back" in caplog.text
    assert run_import() == {}
    write(out / "checkpoint-300/eval_results.json", b"{}")
    assert run_import(status=1) == {"checkpoint-300": "failed"}


@pytest.mark.parametrize("keeps_its_time", [False, True])
def test_a_lower_step_that_arrives_late_is_named_until_it_is_forced(
    server, out, run_import, keeps_its_time
):
    save(out, 1000)
    run_import()
    save(out, 500)
    if keeps_its_time:
        backdate(out / "checkpoint-500")
    assert run_import(status=1) == {"checkpoint-500": "failed"}
    save(out, 1500)
    assert run_import(status=1) == {"checkpoint-500": "failed", "checkpoint-1500": "imported"}
    assert server.committed("r") == ["step-1500", "step-1000"]
    assert run_import("--force") == {"checkpoint-500": "imported"}
    assert_identical(server.weights("r/latest"), model(500))
    assert run_import() == {}


def test_a_save_of_an_earlier_launch_is_no_rollback(server, out, run_import):
    for step in (1, 2):
        save(out, step)
        backdate(out / f"checkpoint-{step}")
    run_import()
    save(out, 1, "before")
    backdate(out / "checkpoint-1")
    assert run_import(status=1) == {"checkpoint-1": "failed"}
    assert server.committed("r") == ["step-2", "step-1"]


def test_versions_that_came_another_way_are_known_and_stay_ahead(server, client, out, run_import):
    for step in (1, 2, 3):
        save(out, step)
    for step in (1, 3):
        client.push(out / f"checkpoint-{step}", f"r/step-{step}")
    assert run_import(status=1) == {"checkpoint-2": "failed"}
    assert server.committed("r") == ["step-3", "step-1"]


def test_a_checkpoint_that_has_lost_files_is_compared_with_its_version(out, run_import):
    for step in (1, 2):
        save(out, step)
        write(out / f"checkpoint-{step}/optimizer.pt", zipped())
    run_import()
    (out / "checkpoint-1/optimizer.pt").unlink()
    assert run_import() == {}


def test_nothing_comes_back_when_retention_has_taken_every_imported_version(
    server, out, run_import
):
    server.put("/v1/retention/r", json={"keep_last": 1})
    save(out, 1)
    run_import()
    server.put("r/final/files/trainer_state.json", b"{}")
    server.put("r/final/files/model.safetensors", st.dumps(model("final")))
    server.post("r/final/commit")
    wait_until(lambda: server.committed("r") == ["final"])
    assert run_import(status=1) == {"checkpoint-1": "failed"}
    assert server.committed("r") == ["final"]


def test_an_unchanged_checkpoint_is_not_read_again(out, run_import, monkeypatch):
    for step in (1, 2):
        save(out, step)
    run_import()
    monkeypatch.delattr(FilePayload, "blocks")
    assert run_import() == {}


def save_evaluated(out, step, losses):
    save(out, step)
    history = [
        entry | {"epoch": 0.5, "step": at}
        for at, loss in losses.items()
        for entry in ({"loss": 9.0, "train_runtime": 2.0}, {"eval_loss": loss, "eval_runtime": 1.0})
    ]
    state = {"global_step": step, "log_history": history}
    write(out / f"checkpoint-{step}/trainer_state.json", json.dumps(state).encode())


def test_evaluations_become_scores_that_keep_best_acts_on(client, out, run_import):
    client.set_retention("r", keep_last=1, keep_best={"score": "eval_loss", "mode": "min"})
    losses = {1: 3.0, 2: 1.0, 4: float("nan"), 5: 2.0}
    for step in range(1, 7):
        save_evaluated(out, step, {at: loss for at, loss in losses.items() if at <= step})
    run_import()
    scores = {version["name"]: version["scores"] for version in client.versions("r")}
    assert scores == {"step-6": {}, "step-2": {"eval_loss": 1.0}}


def test_an_import_that_broke_off_before_the_scores_makes_up_for_them(
    client, out, run_import, monkeypatch
):
    def fail(*_):
        raise Unreachable("no reply")

    save_evaluated(out, 1, {1: 3.0})
    with monkeypatch.context() as patch:
        patch.setattr(Client, "set_scores", fail)
        run_import(status=3)
    assert run_import() == {}
    assert client.manifest("r/step-1")["scores"] == {"eval_loss": 3.0}
