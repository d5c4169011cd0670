"""Transfers over a network that breaks connections and changes bytes."""

import errno
import fcntl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ckptd
from support import st
from support.server import wait_until
from support.tensors import assert_identical, patterned_model

MIB = 1 << 20
MODEL = patterned_model({"a": (5 * MIB,), "b": (3 * MIB,)})
SIZE = 32 * MIB


def test_a_broken_upload_continues_where_it_was(server, relay):
    relay.faults["up"] = [(26 * MIB, "cut")]
    ckptd.Client(relay.url).push(MODEL, "r/v")
    assert_identical(server.weights("r/v"), MODEL)
    assert not relay.faults["up"]


def test_a_second_push_continues_the_first(server, relay, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(st.dumps(MODEL))
    relay.faults["up"] = [(26 * MIB, "cut")]
    with pytest.raises(ckptd.Unreachable):
        ckptd.Client(relay.url, retries=0).push(tmp_path / "model.safetensors", "r/v")
    wait_until(lambda: not server.get("r/v").json()["uploads"][0]["arriving"])

    before = relay.carried["up"]
    ckptd.Client(relay.url).push(tmp_path / "model.safetensors", "r/v")
    assert relay.carried["up"] - before < SIZE / 2
    assert_identical(server.weights("r/v"), MODEL)


def test_bytes_changed_on_the_way_up_are_not_stored(server, relay):
    relay.faults["up"] = [(5 * MIB, "flip")]
    with pytest.raises(ckptd.ServerError, match=r"(?i)digest"):
        ckptd.Client(relay.url).push(MODEL, "r/v")
    server.get("r/latest", 404)


def test_bytes_changed_before_a_break_are_sent_again(server, relay):
    relay.faults["up"] = [(5 * MIB, "flip"), (21 * MIB, "cut")]
    ckptd.Client(relay.url).push(MODEL, "r/v")
    assert not relay.faults["up"]
    assert_identical(server.weights("r/v"), MODEL)


def test_a_broken_download_continues_on_its_version_though_latest_moves(server, relay):
    server.put("r/v1", st.dumps(MODEL))
    relay.faults["down"] = [(20 * MIB, "cut"), (6 * MIB, "cut")]
    moved = []

    def move_latest(done, _total):
        if done > MIB and not moved:
            moved.append(server.put("r/v2", st.dumps({name: -a for name, a in MODEL.items()})))

    assert_identical(ckptd.Client(relay.url).load("r/latest", progress=move_latest), MODEL)
    assert moved and not relay.faults["down"]
    assert relay.carried["down"] < 1.25 * SIZE


def test_a_second_download_continues_the_first(server, relay, tmp_path):
    server.put("r/v", st.dumps(MODEL))
    target = tmp_path / "out/model.safetensors"
    relay.faults["down"] = [(30 * MIB, "cut")]
    with pytest.raises(ckptd.Unreachable):
        ckptd.Client(relay.url, retries=0).download("r/v", target)
    assert not target.exists()

    before = relay.carried["down"]
    ckptd.Client(relay.url).download("r/v", target)
    assert relay.carried["down"] - before < SIZE / 2
    assert list(target.parent.iterdir()) == [target]
    assert_identical(st.loads(target.read_bytes()), MODEL)


@pytest.mark.parametrize("locks", [True, False])
def test_downloads_to_one_target_at_once_leave_it_right(server, tmp_path, monkeypatch, locks):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "no locks")

    if not locks:
        monkeypatch.setattr(fcntl, "flock", no_locks)
    server.put("r/v", st.dumps(MODEL))
    target = tmp_path / "out/model.safetensors"
    with ThreadPoolExecutor(3) as ranks:
        list(ranks.map(lambda _: ckptd.Client(server.url).download("r/v", target), range(3)))
    assert list(target.parent.iterdir()) == [target]
    assert_identical(st.loads(target.read_bytes()), MODEL)


@pytest.mark.parametrize("how", ["load", "download", "pull"])
def test_bytes_changed_on_the_way_down_are_not_delivered(server, relay, tmp_path, how):
    server.put("r/v", st.dumps(MODEL))
    (tmp_path / "out").mkdir()
    relay.faults["down"] = [(5 * MIB, "flip")]
    with pytest.raises(ckptd.VerificationError):
        getattr(ckptd.Client(relay.url), how)("r/v", "numpy" if how == "load" else tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_requests_wait_for_a_server_that_restarts(server, client):
    server.stop()
    restart = threading.Timer(0.3, server.start, [server.port])
    restart.start()
    assert client.runs() == []
    restart.join()


def test_a_file_that_changes_while_it_is_sent_is_not_committed(server, tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(st.dumps(MODEL))

    def overwrite(*_):
        with path.open("r+b") as file:
            file.seek(-4, 2)
            file.write(b"late")

    with pytest.raises(ckptd.Error, match="changed"):
        ckptd.Client(server.url, verify=False).push(path, "r/v", progress=overwrite)
    server.get("r/latest", 404)
