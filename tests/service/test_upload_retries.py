"""Jobs that crash and retry: attempts, lost replies, and uploads that continue."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import cipher, ckpt, tar, wire
from support.partial import PartialPut, unfinished
from support.server import wait_until
from support.tensors import assert_identical, patterned, patterned_model

HALVES = {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": ["tp"]}]}
COMMIT = "commit?layout=halves&ranks=2"
NET = patterned_model({"a": (300, 1000), "bias": (30,), "b": (100, 1000)})
DATA = ckpt.dumps(NET, crc=True)


@pytest.fixture(scope="module")
def service(shared_server):
    shared_server.put_layout("halves", HALVES)
    return shared_server


def saved_by(launch_name):
    return patterned_model({"w": (8, 300)}, step=launch_name)


def half(launch_name, rank):
    return ckpt.dumps({"w": np.split(saved_by(launch_name)["w"], 2)[rank]})


def save(server, version, launch_name, rank, status=201, named=True):
    query = f"?attempt={launch_name}" if named else ""
    server.put(f"{version}/files/rank_{rank}/net.ckpt{query}", half(launch_name, rank), status)


def cut_off(server, version, data, size, query="", headers=None):
    """Sends the start of net.ckpt, hangs up, and returns how much the server kept."""
    with PartialPut(server, f"{version}/files/net.ckpt{query}", len(data), data[:size], headers):
        wait_until(lambda: unfinished(server, version + query))
    wait_until(lambda: not unfinished(server, version + query)["net.ckpt"]["arriving"])
    return unfinished(server, version + query)["net.ckpt"]["received"]


def send_rest(server, target, data, start, status, headers=None):
    span = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
    return server.put(target, data[start:], status, headers=span | (headers or {})).json()


def test_a_restarted_job_cannot_mix_its_files_with_the_crashed_ones(service):
    save(service, "mixed/1000", "crashed", 1, named=False)
    save(service, "mixed/1000", "restarted", 0, named=False)
    save(service, "mixed/1000", "restarted", 1, 409, named=False)
    save(service, "mixed/1000", "crashed", 1, 200, named=False)
    assert service.post(f"mixed/1000/{COMMIT}", 409).json()["code"] == "mixed_attempts"

    service.delete("mixed/1000/files/rank_1/net.ckpt")
    save(service, "mixed/1000", "restarted", 1, named=False)
    service.post(f"mixed/1000/{COMMIT}", 201)
    assert_identical(service.weights("mixed/1000"), saved_by("restarted"))


def test_another_length_contests_a_file_without_being_read(service):
    service.put("length/v/files/net.ckpt", DATA, 201)
    with PartialPut(service, "length/v/files/net.ckpt", 99, b"", {"Expect": "100-continue"}) as put:
        assert put.first_status() == 409
    assert service.post("length/v/commit", 409).json()["code"] == "mixed_attempts"


def test_a_whole_version_is_not_mixed_with_a_crashed_jobs_files(service):
    save(service, "leftover/v", "crashed", 1, named=False)
    body = tar.dumps({"rank_0/net.ckpt": half("restarted", 0)})
    service.put("leftover/v?layout=halves&ranks=2", body, 409)
    service.get("leftover/latest", 404)


def test_files_of_two_attempts_never_meet(service):
    save(service, "two/1000", "first", 0)
    save(service, "two/1000", "second", 1)
    assert service.post(f"two/1000/{COMMIT}&attempt=second", 409).json()["missing_ranks"] == [0]
    assert service.delete("two/1000/files/rank_0/net.ckpt", 409).json()["code"] == (
        "attempt_required"
    )
    service.delete("two/1000/files/rank_0/net.ckpt?attempt=second", 404)
    save(service, "two/1000", "second", 0)
    service.post(f"two/1000/{COMMIT}&attempt=second", 201)
    assert_identical(service.weights("two/1000"), saved_by("second"))
    assert [version["state"] for version in service.get("two").json()["versions"]] == ["committed"]


def test_a_committed_name_changes_only_by_replacement(service):
    for rank in range(2):
        save(service, "swap/v", "first", rank)
    old = service.post(f"swap/v/{COMMIT}&attempt=first", 201).json()["id"]
    save(service, "swap/v", "first", 0, 200)
    save(service, "swap/v", "first", 0, 200, named=False)
    save(service, "swap/v", "second", 0, 409, named=False)
    for rank in range(2):
        save(service, "swap/v", "second", rank)
    service.post(f"swap/v/{COMMIT}&attempt=second", 409)
    assert_identical(service.weights("swap/v"), saved_by("first"))

    service.put("/v1/tags/swap/best", json={"version": "v"})
    service.post(f"swap/v/{COMMIT}&attempt=second&replace=true", 409)
    service.put("swap/v?replace=true", DATA, 409)
    service.delete("/v1/tags/swap/best")
    new = service.post(f"swap/v/{COMMIT}&attempt=second&replace=true", 201).json()["id"]
    assert new != old
    assert service.post(f"swap/v/{COMMIT}&attempt=second&replace=true", 200).json()["id"] == new
    assert_identical(service.weights("swap/v"), saved_by("second"))
    service.get(f"swap/{old}", 404)


def test_a_replacement_that_is_sent_twice_is_one_version(service):
    service.put("again/v", ckpt.dumps(saved_by("first")), 201)
    new = service.put("again/v?replace=true", DATA, 201).json()["id"]
    assert service.put("again/v?replace=true", DATA, 200).json()["id"] == new
    assert_identical(service.weights("again/v"), NET)


@pytest.mark.concurrent
def test_retries_after_a_lost_reply_give_one_version(service):
    with PartialPut(service, "lost/v", len(DATA), DATA):
        pass
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: service.put("lost/v", DATA), range(4)))
    assert [reply.status_code for reply in replies].count(201) <= 1
    assert len({reply.json()["id"] for reply in replies}) == 1
    assert len(service.get("lost").json()["versions"]) == 1
    assert_identical(service.weights("lost/v"), NET)


def test_commit_is_refused_while_a_file_arrives(service):
    service.put("arriving/v/files/net.ckpt", DATA, 201)
    with PartialPut(service, "arriving/v/files/notes.txt", 8, b"half") as put:
        wait_until(lambda: unfinished(service, "arriving/v"))
        assert "notes.txt" in service.post("arriving/v/commit", 409).json()["detail"]
        assert put.finish(b"rest")[0] == 201
    service.post("arriving/v/commit", 201)


@pytest.mark.parametrize("ender", ["newer", "delete"])
def test_a_later_request_for_a_path_ends_the_older_one(service, ender):
    older, path = half("older", 0), f"ended/{ender}/files/net.ckpt"
    with PartialPut(service, path, len(older), older[:-1]) as put:
        wait_until(lambda: unfinished(service, f"ended/{ender}"))
        if ender == "delete":
            service.delete(path)
        service.put(path, DATA, 201)
        status, problem = put.finish(older[-1:])
    assert (status, problem["code"]) == (409, "upload_ended")
    service.post(f"ended/{ender}/commit", 201)
    assert service.get(path).content == DATA


def test_curl_continues_an_upload_that_was_cut_off(service, tmp_path):
    received = cut_off(service, "curl/v", DATA, 700001)
    assert 0 < received < unfinished(service, "curl/v")["net.ckpt"]["stored"] == 700001
    assert "net.ckpt" in service.post("curl/v/commit", 409).json()["detail"]
    service.post("/v1/admin/gc")
    (tmp_path / "net.ckpt").write_bytes(DATA)
    command = ["curl", "-fsS", "-C", str(received), "-T", tmp_path / "net.ckpt"]
    # The second and third calls are those of a client that never saw its reply.
    for status in (201, 200, 200):
        subprocess.run([*command, service.address("curl/v/files/")], check=True)
        service.post("curl/v/commit", status)
    assert service.get("curl/v/files/net.ckpt").content == DATA
    assert_identical(service.weights("curl/v"), NET)


def test_a_range_must_continue_what_was_received(service):
    target = "range/v/files/net.ckpt?attempt=a"
    received = cut_off(service, "range/v", DATA, 500000, "?attempt=a")
    assert send_rest(service, target, DATA, received + 1, 409)["received"] == received
    assert send_rest(service, target, DATA + b"x", 100, 409)["received"] == 0
    assert send_rest(service, "range/v/files/net.ckpt?attempt=b", DATA, 100, 409)["received"] == 0
    send_rest(service, "range/w", DATA, 100, 400)
    service.put(target, DATA[101:], 400, headers={"Content-Range": f"bytes 100-9/{len(DATA)}"})
    send_rest(service, target, DATA, received - 1234, 201)
    assert service.get(target).content == DATA


def vouch(data):
    return {"Repr-Digest": wire.digest_field(data)}


def test_the_rest_of_another_save_is_refused(service):
    first, second = (ckpt.dumps(patterned_model({"w": (300, 1000)}, step=step)) for step in "ab")
    target = "resaved/v/files/net.ckpt"
    received = cut_off(service, "resaved/v", first, 500000)
    assert send_rest(service, target, second, 500000, 409)["received"] == received
    refusal = send_rest(service, target, second, received, 409)
    assert (refusal["code"], refusal["received"]) == ("cannot_resume", 0)
    assert not unfinished(service, "resaved/v")
    send_rest(service, target, second, 0, 201)
    assert service.get(target).content == second


def test_a_cut_inside_the_overlap_loses_nothing(service):
    received = cut_off(service, "overlap/v", DATA, 500000)
    span = {"Content-Range": f"bytes {received}-{len(DATA) - 1}/{len(DATA)}"}
    rest = DATA[received:]
    assert cut_off(service, "overlap/v", rest, 1000, headers=span) == received
    send_rest(service, "overlap/v/files/net.ckpt", DATA, received, 201)


def test_the_whole_files_digest_covers_the_stored_start(service):
    data, target = ckpt.dumps(NET), "vouched/v/files/net.ckpt"
    cut_off(service, "vouched/v", data[:1000] + b"flip" + data[1004:], 500000)
    assert send_rest(service, target, data, 500000, 422, vouch(data))["code"] == "digest_mismatch"
    service.get("vouched/v", 404)
    cut_off(service, "vouched/v", data, 500000)
    send_rest(service, target, data, 500000, 201, vouch(data))
    assert service.get(target).content == data
    service.put("vouched/whole", data, 422, headers=vouch(b"other"))
    service.put("vouched/whole", data, 400, headers={"Repr-Digest": "md5=:AAAA:"})
    service.put("vouched/whole", data, 201, headers=vouch(data))


def test_starting_at_zero_forgets_the_earlier_start(service):
    cut_off(service, "zero/v", DATA[:100] + bytes(len(DATA) - 100), 500000)
    send_rest(service, "zero/v/files/net.ckpt", DATA, 0, 201)
    assert service.get("zero/v/files/net.ckpt").content == DATA


def test_the_checks_cover_both_parts_of_a_continued_file(service):
    received = cut_off(service, "crc/v", DATA[:1000] + b"flip" + DATA[1004:], 500000)
    assert send_rest(service, "crc/v/files/net.ckpt", DATA, received, 422)["code"] == "crc_mismatch"
    service.get("crc/v", 404)


def test_an_encrypted_upload_continues_and_never_rests_in_the_clear(local_server):
    net, target = {**NET, "note": "hidden text"}, "r/v/files/net.ckpt"
    sealed = cipher.encrypt(ckpt.dumps(net), frame_size=300000)
    received = cut_off(local_server, "r/v", sealed, 1400000, headers=cipher.KEY_HEADER)
    send_rest(local_server, target, sealed, received, 403, {"Checkpoint-Key": "00" * 16})
    send_rest(local_server, target, sealed, received, 201, cipher.KEY_HEADER)
    assert local_server.post("r/v/commit", 201).json()["values"] == {}
    assert_identical(local_server.weights("r/v", form="ckpt", headers=cipher.KEY_HEADER), net)

    secrets = [cipher.KEY, cipher.KEY.hex().encode(), b"hidden", "hidden".encode("utf-32-le")]
    secrets += [array.tobytes()[:24] for array in NET.values()]
    local_server.kill()
    for path in [local_server.log_path, *local_server.data.rglob("*")]:
        content = path.read_bytes() if path.is_file() else b""
        assert not any(secret in content for secret in secrets), path


def test_an_upload_continues_after_a_kill(local_server):
    net = {"small": patterned("small", (9,)), "w": patterned("w", (6 << 20,), "U32")}
    data = ckpt.dumps(net, crc=True)
    local_server.put("r/v/files/config.json", b"{}", 201)
    with (
        PartialPut(local_server, "r/v/files/net.ckpt", len(data), data[: 22 << 20]),
        PartialPut(local_server, "r/v/files/barely.txt", 100, b"begun"),
        PartialPut(local_server, "r/whole", len(DATA), DATA[:-1]),
    ):
        wait_until(lambda: len(unfinished(local_server, "r/v")) == 2)
        wait_until(lambda: unfinished(local_server, "r/v")["net.ckpt"]["received"])
        local_server.kill()
    local_server.start()
    local_server.post("/v1/admin/gc")

    [upload] = unfinished(local_server, "r/v").values()
    assert 12 << 20 <= upload["received"] <= 22 << 20 and upload["bytes"] == len(data)
    send_rest(local_server, "r/v/files/net.ckpt", data, upload["received"], 201)
    local_server.post("r/v/commit", 201)
    assert_identical(local_server.weights("r/v"), net)
    local_server.get("r/whole", 404)
    local_server.stop()
    assert local_server.command("fsck").returncode == 0


def test_an_abandoned_upload_is_listed_and_expires(launch):
    server = launch("--open-ttl", "2s")
    cut_off(server, "r/v", DATA, 500000)
    assert [row["version"] for row in server.get("/v1/admin/open").json()["versions"]] == ["v"]
    wait_until(lambda: server.post("/v1/admin/gc").ok and server.stored_bytes() == 0)
    server.get("r/v", 404)
