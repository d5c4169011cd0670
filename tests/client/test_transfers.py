"""Transfers over a network that breaks connections and changes bytes."""

import errno
import fcntl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ckptd
from support import blobs, cipher, ckpt, st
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


def test_bytes_changed_before_a_break_are_sent_again(server, relay, monkeypatch):
    def pause(backoff, error):
        """A real pause may end before a busy server has stored anything to continue from."""
        assert isinstance(error, ckptd.Unreachable)
        wait_until(lambda: "code=cut_off" in server.log())

    monkeypatch.setattr("ckptd.transport.Backoff.pause_or_raise", pause)
    relay.faults["up"] = [(5 * MIB, "flip"), (21 * MIB, "cut")]
    ckptd.Client(relay.url).push(MODEL, "r/v", base=None)
    assert not relay.faults["up"]
    assert_identical(server.weights("r/v"), MODEL)
    # The server refused the joined file, so no other rank could have committed it.
    assert "digest_mismatch" in server.log()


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


READS = {
    "a tensor": lambda client: client.load_tensor("r/v", "a"),
    "a slice": lambda client: client.load_tensor("r/v", "a", slice="5:900"),
    "a file": lambda client: client.read_file("r/v", "model.safetensors"),
}


@pytest.mark.parametrize("read", READS)
def test_one_flipped_bit_fails_any_read(server, relay, read):
    server.put("r/v", st.dumps(MODEL))
    relay.faults["down"] = [(2000, "flip")]
    with pytest.raises(ckptd.VerificationError):
        READS[read](ckptd.Client(relay.url))
    assert not relay.faults["down"]


def test_a_flipped_bit_in_the_request_does_not_fetch_another_tensor(server, relay):
    server.put("r/v", st.dumps(patterned_model({"w0": (9,), "w1": (9,)})))
    relay.faults["up"] = [(len("GET /v1/checkpoints/r/v/tensors/w"), "flip")]
    with pytest.raises(ckptd.VerificationError):
        ckptd.Client(relay.url).load_tensor("r/v", "w0")


def test_a_manifest_with_a_flipped_bit_is_asked_for_again(server, relay, client):
    manifest = client.push({"w": MODEL["a"][:9]}, "r/v", metadata={"text": "b" * 5000})
    relay.faults["down"] = [(3000, "flip")]
    assert ckptd.Client(relay.url).manifest("r/v") == manifest
    assert not relay.faults["down"]


@pytest.mark.parametrize("size", [0, 1, MIB, MIB + 1])
@pytest.mark.parametrize("verify", [True, False])
def test_files_of_any_size_are_read_once(server, tmp_path, size, verify):
    data, client = MODEL["a"].tobytes()[:size], ckptd.Client(server.url, verify=verify)
    client.upload_file(data, "r/v", "é +%/x")
    assert client.read_file("r/v", "é +%/x") == data
    client.pull("r/v", tmp_path / "out", allow_open=True)
    assert (tmp_path / "out/é +%/x").read_bytes() == data
    assert "sha256" not in server.log()


def test_views_under_keys_are_checked(server, relay, tmp_path):
    server.put("r/v", cipher.encrypt(ckpt.dumps(MODEL)), headers=cipher.KEY_HEADER)
    target, other_key = tmp_path / "out/net.ckpt", bytes(16)
    for fault, error in (("flip", ckptd.VerificationError), ("cut", ckptd.Unreachable)):
        relay.faults["down"] = [(3 * MIB, fault)]
        with pytest.raises(error):
            ckptd.Client(relay.url, key=cipher.KEY).download("r/v", target, output_key=other_key)
        assert not list(target.parent.iterdir())
    relay.faults["down"] = [(3 * MIB, "flip")]
    client = ckptd.Client(relay.url, key=cipher.KEY)
    with pytest.raises(ckptd.VerificationError):
        client.load("r/v")
    client.download("r/v", target, output_key=other_key)
    assert_identical(ckpt.loads(cipher.decrypt(target.read_bytes(), other_key)), MODEL)


def test_a_damaged_part_of_an_earlier_download_is_fetched_again(server, relay, tmp_path):
    server.put("r/v", st.dumps(MODEL))
    target = tmp_path / "out/model.safetensors"
    relay.faults["down"] = [(9 * MIB, "cut")]
    with pytest.raises(ckptd.Unreachable):
        ckptd.Client(relay.url, retries=0).download("r/v", target)
    blobs.flip_bit(*target.parent.glob("*.part"), 3 * MIB)
    ckptd.Client(relay.url).download("r/v", target)
    assert_identical(st.loads(target.read_bytes()), MODEL)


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
