"""The background saver, with no framework: order, waiting on disk, and failures that show."""

import time

import pytest

import ckptd
from ckptd.payload import tensors_payload
from ckptd.saver import Saver
from ckptd.spool import SaveInfo
from support.server import wait_until
from support.tensors import assert_identical, patterned_model


def weights(step, launch="a"):
    return patterned_model({"w": (4, 4)}, step=f"{launch}{step}")


def submit(saver, step, launch="a", rank=0, ranks=1):
    info = SaveInfo(step, launch, rank, ranks, time.time(), options={"layout": "replicated"})
    saver.submit(info, {f"rank_{rank}/model.safetensors": tensors_payload(weights(step, launch))})


@pytest.fixture
def new_saver(server, tmp_path):
    def make(**options):
        client = ckptd.Client(server.url, retries=0)
        return Saver(client, "r", tmp_path / "spool", exit_timeout=0, **options)

    return make


def strand(server, saver, *steps):
    """Leaves saves on disk, as a job does that ends while the server is away."""
    server.stop()
    for step in steps:
        submit(saver, step)
    with pytest.raises(ckptd.SaveError, match=f"step {steps[-1]}"):
        saver.close(0.2)
    server.start(server.port)


def test_saves_wait_on_disk_and_commit_in_step_order(server, new_saver, tmp_path, caplog):
    saver = new_saver()
    server.stop()
    for step in (9, 10, 11):
        submit(saver, step)
    wait_until(lambda: all("no reply" in save.reason for save in saver.pending()))
    assert [(save.step, save.folder.is_dir()) for save in saver.pending()] == [
        (step, True) for step in (9, 10, 11)
    ]
    assert "step 9 of r waits" in caplog.text

    server.start(server.port)
    saver.close(30)
    assert server.committed("r") == ["step-11", "step-10", "step-9"]
    assert_identical(server.weights("r/step-10"), weights(10))
    assert not list((tmp_path / "spool").rglob("*.safetensors"))


def test_a_later_process_sends_what_an_earlier_one_left(server, new_saver):
    strand(server, new_saver(), 5, 6)
    later = new_saver()
    assert later.adopt_leftovers(0) == 2
    later.close(30)
    assert server.committed("r") == ["step-6", "step-5"]


def test_an_overtaken_save_never_becomes_latest(server, new_saver, caplog):
    strand(server, new_saver(), 900)
    later = new_saver()
    submit(later, 400, launch="after-a-rollback")
    later.wait(30)
    assert later.adopt_leftovers(0) == 1
    later.close(30)
    assert server.committed("r") == ["step-400"]
    assert "dropped step 900" in caplog.text


def test_a_rank_that_is_late_with_an_older_step_does_not_move_latest(server, new_saver):
    first, second = new_saver(), new_saver()
    for saver, step, rank in ((first, 1, 0), (first, 2, 0), (second, 2, 1)):
        submit(saver, step, rank=rank, ranks=2)
    second.wait(30)
    submit(second, 1, rank=1, ranks=2)
    first.close(30)
    second.close(30)
    assert server.committed("r") == ["step-2"]


def test_a_taken_name_is_left_alone(server, new_saver):
    saver = new_saver()
    for launch in "ab":
        submit(saver, 7, launch)
        saver.wait(30)
    newer, older = server.committed("r")
    assert older == "step-7" and newer.startswith("step-7-")
    assert_identical(server.weights("r/step-7"), weights(7, "a"))
    assert_identical(server.weights("r/latest"), weights(7, "b"))


def test_a_refusal_is_logged_raised_and_kept_on_disk(launch, tmp_path, caplog):
    (tmp_path / "tokens").write_text("r" * 32 + " read\n")
    client = ckptd.Client(launch("--tokens", tmp_path / "tokens").url, "r" * 32)
    saver = Saver(client, "r", tmp_path / "spool")
    submit(saver, 1)
    with pytest.raises(ckptd.SaveError, match="403"):
        saver.close()
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert len(list((tmp_path / "spool").rglob("*.safetensors"))) == 1


def test_the_oldest_saves_make_room_and_say_so(server, new_saver, caplog):
    saver = new_saver(max_pending=2)
    server.stop()
    for step in range(1, 5):
        submit(saver, step)
    wait_until(lambda: [save.step for save in saver.pending()] == [3, 4])
    assert "gave up step 1" in caplog.text
    server.start(server.port)
    saver.close(30)
    assert server.committed("r") == ["step-4", "step-3"]


def test_a_save_goes_out_from_memory_if_the_disk_refuses(server, new_saver, tmp_path):
    (tmp_path / "spool").write_text("a file where the folder should be")
    saver = new_saver()
    submit(saver, 1)
    saver.close(30)
    assert_identical(server.weights("r/step-1"), weights(1))
