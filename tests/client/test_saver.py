"""The background saver, with no framework: order, waiting on disk, and failures that show."""

import errno
import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ckptd
from ckptd import clock, replicas
from ckptd.direct import Sender
from ckptd.hook import Hook
from ckptd.payload import MemoryPayload, tensors_payload
from ckptd.publish import Outcome, Publication
from ckptd.retention import Retention
from ckptd.saver import Saver
from ckptd.spool import Save, SaveInfo
from support import programs, st
from support.server import wait_until
from support.tensors import assert_identical, patterned_model


def weights(step, launch="a"):
    return patterned_model({"w": (4, 4)}, step=f"{launch}{step}")


def submit(saver, step, launch="a", rank=0, ranks=1, saved_at=None):
    info = SaveInfo(
        step,
        launch,
        rank,
        ranks,
        saved_at or clock.next_time("r"),
        options={"layout": "replicated"},
        slices={"w": "whole"} if ranks > 1 else None,
    )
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
    later = new_saver(max_pending=1)
    assert later.adopt_leftovers(0) == 2
    later.close(30)
    assert server.committed("r") == ["step-6", "step-5"]


@pytest.mark.parametrize(
    ("machine", "age", "stays"), [("here", 0, False), ("there", 0, True), ("there", 4000, False)]
)
def test_half_a_save_is_removed_unless_another_machine_may_be_writing_it(
    new_saver, tmp_path, monkeypatch, machine, age, stays
):
    monkeypatch.setattr("socket.gethostname", lambda: machine)
    save = Save(SaveInfo(1, "a", 0, 1, 1.5), {"model.safetensors": tensors_payload(weights(1))})
    save.move_to_disk(tmp_path / "spool/r")
    save.release()
    (save.folder / "save.json").unlink()
    for path in [save.folder, *save.folder.rglob("*")]:
        os.utime(path, (path.stat().st_mtime - age,) * 2)
    monkeypatch.setattr("socket.gethostname", lambda: "here")
    assert new_saver().adopt_leftovers(None) == 0
    assert save.folder.exists() == stays


def test_a_save_clears_away_half_saves_that_have_stalled(server, new_saver, tmp_path):
    for name, age in (("step-1-stalled", 4000), ("step-1-growing", 0)):
        (folder := tmp_path / "spool/r/rank-0" / name).mkdir(parents=True)
        os.utime(folder, (time.time() - age,) * 2)
    saver = new_saver()
    submit(saver, 2)
    saver.close(30)
    assert list(folder.parent.iterdir()) == [folder]


def test_of_two_ranks_that_resume_together_one_takes_all_leftovers(server, new_saver, monkeypatch):
    strand(server, new_saver(), 5, 6, 7)
    adopt = Save._adopt

    def adopt_slowly(folder):
        save = adopt(folder)
        time.sleep(0.05)
        return save

    monkeypatch.setattr(Save, "_adopt", adopt_slowly)
    savers = [new_saver(), new_saver()]
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda saver: saver.adopt_leftovers(None), savers)) == [0, 3]
    for saver in savers:
        saver.close(30)
    assert server.committed("r") == ["step-7", "step-6", "step-5"]


def test_an_overtaken_save_never_becomes_latest(server, new_saver, caplog):
    strand(server, new_saver(), 900)
    later = new_saver()
    submit(later, 400, launch="after-a-rollback")
    later.wait(30)
    assert later.adopt_leftovers(0) == 1
    later.close(30)
    assert server.committed("r") == ["step-400"]
    assert "dropped step 900" in caplog.text


@pytest.mark.parametrize("by", ["push", "StorageWriter"])
def test_an_export_after_training_lets_the_last_saves_go_first(
    server, client, new_saver, tmp_path, by
):
    saver = new_saver()
    server.stop()
    for step in (1, 2):
        submit(saver, step)
    wait_until(lambda: all("no reply" in save.reason for save in saver.pending()))
    server.start(server.port)
    submit(saver, 3)
    if by == "push":
        client.push(weights(0), "r/final")
    else:
        info = SaveInfo(None, "b", 0, None, clock.next_time("r"), name="final")
        files = {"model.safetensors": tensors_payload(weights(0))}
        Sender(client, "r", tmp_path / "other").send(info, files, {}, Retention())
    saver.close(30)
    assert server.committed("r") == ["final", "step-3", "step-2", "step-1"]
    assert_identical(server.weights("r/step-3"), weights(3))


def test_a_commit_waits_for_the_other_ranks_part_of_a_save(server, client, new_saver):
    first, second = new_saver(), new_saver()
    submit(first, 1, rank=0, ranks=2)
    late = threading.Timer(0.5, submit, [second, 1], {"rank": 1, "ranks": 2, "saved_at": 1.5})
    client.upload_file(weights(0), "r/final", "model.safetensors")
    late.start()
    client.commit("r/final")
    late.join()
    first.close(30)
    second.close(30)
    assert server.committed("r") == ["final", "step-1"]


def test_a_commit_does_not_wait_for_a_server_that_is_down(server, new_saver):
    saver = new_saver()
    server.stop()
    submit(saver, 1)
    with pytest.raises(ckptd.Unreachable):
        ckptd.Client(server.url, retries=0).commit("r/final")
    server.start(server.port)
    saver.close(30)


@pytest.mark.parametrize("then", ["the push is deleted", "the job saves again"])
@pytest.mark.parametrize("metadata", [{}, {"step": 1, "saved_at": "today"}])
def test_a_last_save_that_a_push_has_overtaken_stays_on_disk(
    server, client, new_saver, then, metadata
):
    strand(server, new_saver(), 1)
    client.push(weights(0), "r/export", metadata=metadata)
    later = new_saver()
    later.adopt_leftovers(None)
    with pytest.raises(ckptd.SaveError, match="delete r/export and"):
        later.wait(30)
    assert server.committed("r") == ["export"]
    if then == "the push is deleted":
        server.delete("r/export")
        later.close(30)
        assert_identical(server.weights("r/latest"), weights(1))
    else:
        submit(later, 2, launch="b")
        later.close(30)
        assert server.committed("r") == ["step-2", "export"]


def test_a_save_gives_way_only_to_one_that_is_committed(server, client, new_saver):
    """Rank 1 died before step 6, so step 5 is the only whole save."""
    savers = [new_saver(), new_saver()]
    server.stop()
    for step, rank in ((5, 0), (5, 1), (6, 0)):
        submit(savers[rank], step, rank=rank, ranks=2)
    for saver in savers:
        with pytest.raises(ckptd.SaveError):
            saver.close(0)
    server.start(server.port)
    client.push(weights(0), "r/export")
    later, adopted = new_saver(), []
    wait_until(lambda: adopted.append(later.adopt_leftovers(None)) or sum(adopted) == 3)
    with pytest.raises(ckptd.SaveError, match="delete r/export and"):
        later.wait(30)
    server.delete("r/export")
    later.wait_for_round()
    wait_until(lambda: server.committed("r") == ["step-5"])
    assert_identical(server.weights("r/step-5"), weights(5))
    with pytest.raises(ckptd.SaveError, match="step 6"):
        later.close(0)


@pytest.mark.parametrize("metadata", [{}, {"step": 2, "weights_only": True}])
def test_a_save_with_no_step_or_no_optimizer_replaces_none_that_has_both(
    server, client, new_saver, metadata
):
    strand(server, new_saver(), 1)
    client.push(weights(0), "r/final", metadata={**metadata, "saved_at": clock.next_time("r")})
    client.upload_file(b"{}", "r/report", "eval.json")
    client.commit("r/report")
    later = new_saver()
    wait_until(lambda: later.adopt_leftovers(None))
    with pytest.raises(ckptd.SaveError, match="delete r/final and"):
        later.close(30)


def test_a_rank_that_only_uploads_keeps_its_part_behind_a_push_and_does_not_fail(
    server, client, new_saver, tmp_path
):
    """The committing rank may be about to commit a newer save."""
    info = SaveInfo(1, "a", 1, None, 1.5, commits=False)
    client.push(weights(0), "r/export")
    saver = new_saver()
    saver.submit_borrowed(Save(info, {"rank_1/model.safetensors": tensors_payload(weights(1))}))
    saver.wait_for_spool(30)
    [file] = (tmp_path / "spool").rglob("model.safetensors")
    assert_identical(st.loads(file.read_bytes()), weights(1))
    submit(saver, 2)
    saver.wait(30)
    saver.wait_for_spool(30)
    assert not file.exists()
    saver.close()


def test_a_push_is_not_in_the_way_of_a_save_that_a_newer_one_replaces(server, client, new_saver):
    strand(server, new_saver(), 900)
    later = new_saver()
    submit(later, 2000, launch="b")
    client.push(weights(0), "r/release")
    wait_until(lambda: later.adopt_leftovers(None))
    later.close(30)
    assert server.committed("r") == ["release", "step-2000"]


def test_a_commit_does_not_wait_for_the_saves_that_follow_it(server, client, new_saver):
    """Step 2 never gets its other rank."""
    saver, other = new_saver(), new_saver()
    submit(saver, 1, rank=0, ranks=2)
    client.upload_file(weights(0), "r/export", "model.safetensors")
    is_waiting, wait_for_round = threading.Event(), saver.wait_for_round
    saver.wait_for_round = lambda: is_waiting.set() or wait_for_round()
    threading.Thread(target=client.commit, args=["r/export"], daemon=True).start()
    assert is_waiting.wait(30)
    submit(saver, 2, rank=0, ranks=2)
    submit(other, 1, rank=1, ranks=2)
    wait_until(lambda: server.committed("r") == ["export", "step-1"])
    other.close(30)
    with pytest.raises(ckptd.SaveError, match="step 2"):
        saver.close(0)


def test_wait_raises_if_the_jobs_last_save_was_overtaken(server, client, tmp_path):
    saver = Saver(client, "r", tmp_path / "spool")
    info = SaveInfo(1, "a", 0, 1, clock.next_time("r"))
    client.push(weights(0), "r/export", metadata={"step": 1, "saved_at": info.saved_at + 1})
    saver.submit(info, {"model.safetensors": tensors_payload(weights(1))})
    with pytest.raises(ckptd.SaveError, match="step 1, the last save of this job, was dropped"):
        saver.close(30)


def test_resuming_waits_for_a_leftover_that_another_process_holds(server, new_saver, tmp_path):
    """As the data loader's workers of a killed job do for a while, since they inherit its locks."""
    save = Save(SaveInfo(1, "a", 0, 1, 1.5), {"model.safetensors": tensors_payload(weights(1))})
    save.move_to_disk(tmp_path / "spool/r")
    saver = new_saver()
    look = saver.held_by_others

    def look_and_let_go():
        found = look()
        save.release()
        return found

    saver.held_by_others = look_and_let_go
    saver.finish_leftovers()
    assert_identical(server.weights("r/step-1"), weights(1))


def test_a_leftover_that_has_lost_a_file_is_not_given_up_in_silence(
    server, new_saver, tmp_path, caplog
):
    strand(server, new_saver(), 1)
    [file] = (tmp_path / "spool").rglob("model.safetensors")
    file.unlink()

    def is_given_up():
        new_saver().adopt_leftovers(None)
        return f"{file} is gone" in caplog.text

    wait_until(is_given_up)


def test_a_refusal_in_another_process_ends_the_wait_for_the_spool(new_saver):
    saver = new_saver()
    saver.submit(SaveInfo(1, "a", 0, 1, 1.5), {"model.safetensors": MemoryPayload([b"junk"])})
    saver.wait_for_room()
    with pytest.raises(ckptd.SaveError, match=r"step-1-.*\(422 "):
        new_saver().wait_for_spool(None)
    with pytest.raises(ckptd.SaveError, match=r"step 1: .*\(422 "):
        saver.close()


def test_a_spool_that_cannot_be_emptied_stops_no_later_save(server, new_saver, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    saver = new_saver(max_pending=1)
    monkeypatch.setattr(os, "unlink", refuse)
    server.stop()
    for step in (1, 2):
        submit(saver, step)
    wait_until(lambda: [save.step for save in saver.pending()] == [2])
    server.start(server.port)
    saver.wait_for_spool(30)
    saver.close()
    assert server.committed("r") == ["step-2"]


@pytest.mark.parametrize("is_sent", [True, False])
def test_a_save_that_leaves_a_shared_spool_counts_if_it_was_sent(
    server, new_saver, monkeypatch, is_sent
):
    """On NFS, the lock on a folder does not reach other machines."""
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    client = ckptd.Client(server.url, retries=0)
    save = Save(SaveInfo(1, "a", 0, 1, 1.5), {"model.safetensors": tensors_payload(weights(1))})
    other = new_saver()
    save.move_to_disk(other._spool)
    if is_sent:
        assert other.adopt_leftovers(None) == 1
        other.close(30)
    else:
        shutil.rmtree(save.folder)
    publication = Publication(client, "r", save)
    if is_sent:
        assert publication.advance(0) is Outcome.COMMITTED
    else:
        with pytest.raises(ckptd.Error, match="cannot read"):
            publication.advance(0)


@pytest.mark.parametrize("option", [{"max_pending": 0}, {"keep_last": 0}, {"keep_last": "3"}])
def test_a_count_that_makes_no_sense_is_refused_at_once(option):
    with pytest.raises(ValueError, match="whole number"):
        Hook("r", **option)


def test_a_rank_that_is_late_with_an_older_step_does_not_move_latest(server, new_saver):
    first, second, began = new_saver(), new_saver(), clock.next_time("r")
    for saver, step, rank in ((first, 1, 0), (first, 2, 0), (second, 2, 1)):
        submit(saver, step, rank=rank, ranks=2)
    second.wait(30)
    submit(second, 1, rank=1, ranks=2, saved_at=began)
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


def scores(server):
    return {one["name"]: one["scores"] for one in ckptd.Client(server.url).versions("r")}


def test_scores_reach_their_save_whenever_they_come(server, new_saver, caplog):
    saver = new_saver()
    saver.score("a", 1, {"early": 1})
    saver.score("a", 4, {"very_early": 6})
    submit(saver, 1)
    saver.wait(30)
    server.stop()
    saver.score("a", 1, {"committed": 2, "diverged": float("nan"), "text": "fine"})
    saver.score("a", 2, {"never_saved": 3})
    submit(saver, 3)
    saver.score("a", 3, {"spooled": 4})
    saver.score("another launch", 3, {"foreign": 5})
    submit(saver, 4)
    with pytest.raises(ckptd.SaveError):
        saver.close(0.2)

    later, adopted = new_saver(), []
    wait_until(lambda: adopted.append(later.adopt_leftovers(0)) or sum(adopted) == 3)
    server.start(server.port)
    later.close(30)
    assert scores(server) == {
        "step-4": {"very_early": 6},
        "step-3": {"spooled": 4},
        "step-1": {"early": 1, "committed": 2},
    }
    assert "step 1 of r has no score diverged" in caplog.text


def test_the_best_save_outlasts_a_full_spool_and_keep_last(server, new_saver):
    savers = [new_saver(max_pending=2) for _ in range(2)]
    server.stop()
    for rank, saver in enumerate(savers):
        saver.set_retention(Retention(1, None, {"score": "loss", "mode": "min"}), sends=rank == 0)
        for step, loss in enumerate([3, 1, 2, 4, 5], 1):
            submit(saver, step, rank=rank, ranks=2)
            saver.score("a", step, {"loss": loss})
    wait_until(lambda: all([s.step for s in saver.pending()] == [2, 4, 5] for saver in savers))
    server.start(server.port)
    for saver in savers:
        saver.wait(60)
    wait_until(lambda: scores(server) == {"step-5": {"loss": 5}, "step-2": {"loss": 1}})
    assert_identical(server.weights("r/step-2"), weights(2))


def test_scores_that_the_server_refuses_are_logged_and_hold_nothing_up(server, new_saver, caplog):
    saver = new_saver()
    submit(saver, 1)
    saver.score("a", 1, {"x" * 1000: 1})
    saver.close(30)
    assert scores(server) == {"step-1": {}}
    assert "lacks its scores" in caplog.text


@pytest.mark.parametrize("best", ["loss", {"score": "loss"}, {"score": "loss", "mode": "low"}])
def test_a_malformed_keep_best_is_refused_at_once(best):
    with pytest.raises(ValueError, match="write it as"):
        Retention(keep_best=best)


def test_a_save_goes_out_from_memory_if_the_disk_refuses(server, new_saver, tmp_path):
    (tmp_path / "spool").write_text("a file where the folder should be")
    saver = new_saver()
    submit(saver, 1)
    saver.close(30)
    assert_identical(server.weights("r/step-1"), weights(1))


def copies_sent(server, step, ranks):
    paths = [f"r/step-{step}/files/rank_{rank}/model.safetensors" for rank in range(ranks)]
    return sum("w" in st.loads(server.get(path).content) for path in paths)


def test_ranks_that_spooled_send_one_copy_of_each_step_in_order(server, new_saver):
    savers = [new_saver() for _ in range(3)]
    server.stop()
    for step in range(1, 5):
        for rank, saver in enumerate(savers):
            submit(saver, step, rank=rank, ranks=3)
    server.start(server.port)
    for saver in savers:
        saver.wait(60)
    assert server.committed("r") == ["step-4", "step-3", "step-2", "step-1"]
    for step in range(1, 5):
        assert copies_sent(server, step, 3) == 1
        assert_identical(server.weights(f"r/step-{step}"), weights(step))


def test_one_process_sends_the_leftovers_of_all_ranks(server, new_saver):
    server.stop()
    for rank in range(3):
        saver = new_saver()
        submit(saver, 1, rank=rank, ranks=3)
        with pytest.raises(ckptd.SaveError):
            saver.close(0)
    server.start(server.port)
    later, adopted = new_saver(), []
    wait_until(lambda: adopted.append(later.adopt_leftovers(None)) or sum(adopted) == 3)
    later.close(60)
    assert copies_sent(server, 1, 3) == 1


@pytest.mark.parametrize("lone", [0, 1])
def test_a_rank_left_alone_sends_everything_and_keeps_to_that(server, new_saver, monkeypatch, lone):
    with monkeypatch.context() as patch:
        patch.setattr("ckptd.saver._PATIENCE_FOR_DIGESTS", 0)
        saver = new_saver()
    submit(saver, 1, rank=lone, ranks=2)
    wait_until(lambda: saver.pending()[0].reason == "waiting for the other ranks")
    with pytest.raises(ckptd.SaveError):
        saver.close(0)

    late, again = new_saver(), new_saver()
    wait_until(lambda: again.adopt_leftovers(lone))
    submit(late, 1, rank=1 - lone, ranks=2)
    late.close(60)
    again.close(60)
    own = server.get(f"r/step-1/files/rank_{lone}/model.safetensors")
    assert_identical(st.loads(own.content), weights(1))
    assert_identical(server.weights("r/step-1"), weights(1))


def test_waiting_for_a_dead_rank_ends(server, new_saver, monkeypatch):
    monkeypatch.setattr("ckptd.saver._PATIENCE_IN_A_HURRY", 0.1)
    monkeypatch.setattr("ckptd.saver._PATIENCE_FOR_RANKS", 0.1)
    monkeypatch.setattr("ckptd.saver._LONGEST_PAUSE", 0.1)
    saver = new_saver()
    submit(saver, 1, ranks=2)
    with pytest.raises(ckptd.SaveError, match=r"waiting for the other ranks$"):
        saver.close()
    assert server.committed("r") == []


def test_a_part_of_a_file_reads_alike_from_any_offset():
    tensors = patterned_model({"a": (3,), "b": (600, 500), "c": (0,), "d": (5,)})
    comparison = json.dumps({"senders": {"a": [0], "b": [1]}, "differ": []}).encode()
    part = replicas.Part(tensors_payload(tensors), 1, comparison, [])
    body = b"".join(map(bytes, part.blocks()))
    assert len(body) == part.size
    assert_identical(st.loads(body), {name: tensors[name] for name in "bcd"})
    for start in (1, 300, 1 << 20, part.size - 7, part.size):
        assert b"".join(map(bytes, part.blocks(start))) == body[start:]


def modes(folder):
    return {(path.is_dir(), path.stat().st_mode & 0o777) for path in [folder, *folder.rglob("*")]}


def test_the_spool_is_private(server, new_saver, tmp_path):
    before = os.umask(0)
    try:
        strand(server, new_saver(), 1)
    finally:
        os.umask(before)
    assert modes(tmp_path / "spool") == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize("shared", [False, True])
def test_a_spool_of_the_last_release_becomes_private_and_uploads(
    server, new_saver, tmp_path, shared
):
    spool = tmp_path / "spool"
    folder = spool / "r/rank-0/step-5-0a1b2c3d"
    (folder / "files/rank_0").mkdir(parents=True)
    (folder / "files/rank_0/model.safetensors").write_bytes(st.dumps(weights(5)))
    info = {"step": 5, "attempt": "a", "rank": 0, "ranks": 1, "saved_at": 1.5, "metadata": {}}
    info["options"] = {"layout": "replicated"}
    described = {"format": 1, "info": info, "files": ["rank_0/model.safetensors"]}
    (folder / "save.json").write_text(json.dumps(described))
    if shared:
        (spool / "notes.txt").write_text("the folder has other uses")
    for path in [spool, *spool.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)

    server.stop()
    saver = new_saver()
    assert saver.adopt_leftovers(0) == 1
    assert modes(spool / "r") == {(True, 0o700), (False, 0o600)}
    assert spool.stat().st_mode & 0o777 == (0o755 if shared else 0o700)
    server.start(server.port)
    saver.close(30)
    assert_identical(server.weights("r/step-5"), weights(5))


EXITING_JOB = """
import atexit, pathlib, time
import numpy
import ckptd
from ckptd.payload import tensors_payload
from ckptd.saver import Saver
from ckptd.spool import SaveInfo

tensors = {f"{'layer.' * 30}{n}": numpy.full(2, n, "f4") for n in range(4000)}
savers = [Saver(ckptd.Client(), "r", exit_timeout=60) for _ in range(2)]

def save(rank):
    slices, options = dict.fromkeys(tensors, "whole"), {"layout": "replicated"}
    info = SaveInfo(1, "a", rank, 2, time.time(), options=options, slices=slices)
    return info, {f"rank_{rank}/model.safetensors": tensors_payload(tensors)}

savers[0].submit(*save(0))
# The other rank's digests arrive only once Python has begun to shut down.
info, files = save(1)
late = ckptd.spool.Save(info, files)
late.move_to_disk(pathlib.Path("ckptd-spool/r").absolute())
late.release()
atexit.register(savers[1].adopt_leftovers, 1)
"""


def test_a_large_models_last_save_commits_while_the_process_exits(server, tmp_path):
    programs.run(server, tmp_path, "-c", EXITING_JOB)
    sizes = {file["path"]: file["bytes"] for file in server.get("r/latest").json()["files"]}
    assert sizes[replicas.digests_path(0)] > 1 << 20
    assert server.weights("r/latest")[f"{'layer.' * 30}3999"].tolist() == [3999, 3999]
