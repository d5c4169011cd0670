"""Commit as a protocol: who gets which answer, and what stays open."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from support import cipher, ckpt, records, st, tar, wire
from support.server import wait_until, warning_codes
from support.tensors import assert_identical, patterned_model

SHAPES = {"w": (24, 4), "b": (24,)}
WEIGHTS = patterned_model(SHAPES)


@pytest.fixture(scope="module")
def server(shared_server):
    for size in (2, 12):
        rules = [{"match": "*", "split": ["tp"]}]
        shared_server.put_layout(f"tp{size}", {"mesh": [["tp", size]], "rules": rules})
    return shared_server


def rows(tensors, size):
    return [{n: np.split(v, size)[rank] for n, v in tensors.items()} for rank in range(size)]


def refusal(reply):
    return reply.json()["code"]


@pytest.mark.concurrent
def test_of_all_ranks_committing_one_creates_the_version(server, run):
    pieces, start = rows(WEIGHTS, 12), threading.Barrier(12)

    def save(rank):
        start.wait()
        server.put_ranks(f"{run}/v", {rank: pieces[rank]})
        early = server.post(f"{run}/v/commit?layout=tp12&ranks=12", (200, 201, 409))
        start.wait()
        return early, server.post(f"{run}/v/commit?layout=tp12&ranks=12", 200)

    with ThreadPoolExecutor(12) as pool:
        early, late = zip(*pool.map(save, range(12)), strict=True)
    assert [reply.status_code for reply in early].count(201) == 1
    assert len({reply.json()["id"] for reply in early + late if reply.ok}) == 1
    assert_identical(server.weights(f"{run}/v"), WEIGHTS)


@pytest.mark.concurrent
def test_of_racing_attempts_one_is_published_whole(server, run):
    models = [patterned_model(SHAPES, step=str(attempt)) for attempt in range(6)]
    for attempt, model in enumerate(models):
        server.put_ranks(f"{run}/v", rows(model, 2), query=f"attempt={attempt}")

    def commit(attempt):
        return server.post(f"{run}/v/commit?layout=tp2&attempt={attempt}", (201, 409)).status_code

    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(commit, range(6)))
    assert statuses.count(201) == 1
    assert_identical(server.weights(f"{run}/v"), models[statuses.index(201)])
    assert [version["state"] for version in server.get(run).json()["versions"]] == ["committed"]


@pytest.mark.concurrent
def test_a_file_that_races_the_commit_is_in_the_model_or_refused(server, run):
    extra = patterned_model({"extra": (3,)})
    with ThreadPoolExecutor(2) as pool:
        for number in range(15):
            version = f"{run}/v{number}"
            server.put(f"{version}/files/a.ckpt", ckpt.dumps(WEIGHTS))
            adding = pool.submit(server.put, f"{version}/files/b.ckpt", ckpt.dumps(extra), None)
            server.post(f"{version}/commit", (201, 409))
            added = adding.result().ok
            server.post(f"{version}/commit")
            assert_identical(server.weights(version), WEIGHTS | extra if added else WEIGHTS)


def test_every_absent_rank_is_listed(server, run):
    server.put_ranks(f"{run}/v", dict.fromkeys(range(0, 32, 4), WEIGHTS))
    problem = server.post(f"{run}/v/commit?layout=replicated&ranks=32", 409).json()
    assert problem["code"] == "missing_ranks"
    assert problem["missing_ranks"] == [rank for rank in range(32) if rank % 4]
    assert refusal(server.post(f"{run}/v/commit?ranks=8", 409)) == "unexpected_rank"
    assert refusal(server.post(f"{run}/v/commit", 409)) == "layout_required"
    manifest = server.post(f"{run}/v/commit?ranks=32&allow_missing=ranks", 201).json()
    assert warning_codes(manifest) == {"ranks_missing"}
    assert_identical(server.weights(f"{run}/v", "layout=source&rank=31"), WEIGHTS)


def test_a_hole_is_never_allowed(server, run):
    server.put_ranks(f"{run}/v", rows(WEIGHTS, 2)[:1])
    for query in ("", "&ranks=2&allow_missing=ranks,tensors"):
        problem = server.post(f"{run}/v/commit?layout=tp2{query}", 409).json()
        assert (problem["code"], problem["missing_ranks"]) == ("incomplete", [1])
        assert "[12:24]" in problem["detail"] and "'b'" in problem["detail"]
    server.put_ranks(f"{run}/v", {1: rows(WEIGHTS, 2)[1]})
    manifest = server.post(f"{run}/v/commit?layout=tp2", 201).json()
    assert warning_codes(manifest) == set()


def test_the_layout_must_account_for_the_job(server, run):
    server.put_ranks(f"{run}/v", rows(WEIGHTS, 3))
    for query in ("layout=tp2", "layout=tp2&ranks=3", "layout=tp12&ranks=3"):
        assert refusal(server.post(f"{run}/v/commit?{query}", 409)) == "layout_mismatch"
    server.post(f"{run}/v/commit?layout=unknown", 404)


def test_a_file_with_no_rank_is_not_spread_over_a_layout(server, run):
    assert "rank_N" in server.put(f"{run}/v?layout=tp2", ckpt.dumps(WEIGHTS), 409).json()["detail"]
    server.put_ranks(f"{run}/w", rows(WEIGHTS, 2))
    server.put(f"{run}/w/files/lost.ckpt", ckpt.dumps(patterned_model({"slice": (4,)})))
    assert refusal(server.post(f"{run}/w/commit?layout=tp2&ranks=2", 409)) == "rank_required"


@pytest.mark.parametrize(
    "query",
    [
        "ranks=0",
        "ranks=-1",
        "ranks=2x",
        "allow_missing=all",
        "replace=yes",
        "files=",
        "layuot=tp2",
        "layout=a&layout=b",
        "if_latest=v1",
    ],
)
def test_a_bad_parameter_commits_nothing(server, run, query):
    server.put(f"{run}/v/files/a.ckpt", ckpt.dumps(WEIGHTS))
    server.post(f"{run}/v/commit?{query}", 400)
    assert server.get(f"{run}/v").json()["state"] == "open"


def test_metadata_is_kept_and_nothing_else_is_taken_from_the_body(server, run):
    server.put(f"{run}/v/files/a.ckpt", ckpt.dumps(WEIGHTS))
    for body in ('{"layout": "tp2"}', '{"metadata": 3}', "[]", "{"):
        server.post(f"{run}/v/commit", 400, data=body)
    metadata = {"loss": 0.1, "note": "第一", "nested": {"list": [1, None, True]}}
    body = b"\xef\xbb\xbf" + json.dumps({"metadata": metadata}).encode()
    assert server.post(f"{run}/v/commit", 201, data=body).json()["metadata"] == metadata
    again = server.post(f"{run}/v/commit", 200, json={"metadata": {"loss": 9}})
    assert again.json()["metadata"] == metadata


def test_values_repeat_scalars_and_strings_exactly(server, run):
    scalars = {
        "i8": np.array(-3, np.int8),
        "i32": np.array(-(2**31), np.int32),
        "i64": np.array(2**63 - 1),
        "u16": np.array(65535, np.uint16),
        "f16": np.array(-0.1, np.float16),
        "bf16": np.array(1.5, ml_dtypes.bfloat16),
        "f32": np.array(0.1, np.float32),
        "f64": np.array(1e-300),
        "yes": np.array(True),
    }
    odd = {"nan": np.array(np.nan), "low": np.array(-np.inf), "u64": np.array(2**64 - 1, "u8")}
    texts = {"text": 'a "b"\n世界', "none": "", "nul": "a\0b"}
    server.put(f"{run}/v", ckpt.dumps(WEIGHTS | scalars | odd | texts | {"vector": np.array([7])}))
    assert server.get(f"{run}/v").json()["values"] == {
        **{name: value.item() for name, value in scalars.items()},
        **{"nan": "NaN", "low": "-Infinity", "u64": str(2**64 - 1)},
        **(texts | {"nul": "a\ufffdb"}),
    }


def test_a_manifest_stays_small_however_many_scalars(server, run):
    scales = {f"scale.{index}": np.array(index) for index in range(5000)}
    manifest = server.put(f"{run}/v", st.dumps(scales)).json()
    assert (manifest["tensor_count"], len(manifest["values"])) == (5000, 4096)
    assert warning_codes(manifest) == {"values_left_out"}


def test_attempts_must_be_named(server, run):
    server.post(f"{run}/v/commit", 404)
    server.put(f"{run}/v/files/a.ckpt?attempt=x", ckpt.dumps(WEIGHTS))
    assert refusal(server.post(f"{run}/v/commit", 409)) == "attempt_required"
    assert refusal(server.post(f"{run}/v/commit?attempt=y", 409)) == "other_attempt"
    server.put(f"{run}/v/files/b.ckpt?attempt=y", ckpt.dumps(WEIGHTS))
    first = server.post(f"{run}/v/commit?attempt=x", 201).json()
    assert [file["path"] for file in first["files"]] == ["a.ckpt"]
    assert server.post(f"{run}/v/commit?attempt=x", 200).json()["id"] == first["id"]
    assert refusal(server.post(f"{run}/v/commit?attempt=y", 409)) == "other_attempt"


def test_a_contested_file_blocks_the_commit_until_it_is_deleted(server, run):
    newer = patterned_model(SHAPES, step="newer")
    server.put(f"{run}/v/files/a.ckpt", ckpt.dumps(WEIGHTS))
    server.put(f"{run}/v/files/a.ckpt", ckpt.dumps(newer), 409)
    assert refusal(server.post(f"{run}/v/commit", 409)) == "mixed_attempts"
    server.delete(f"{run}/v/files/a.ckpt")
    server.post(f"{run}/v/commit", (404, 409))
    server.put(f"{run}/v/files/a.ckpt", ckpt.dumps(newer))
    server.post(f"{run}/v/commit", 201)
    assert_identical(server.weights(f"{run}/v"), newer)


def test_replacing_gives_a_new_id_once_and_spares_a_tagged_version(server, run):
    newer = patterned_model(SHAPES, step="newer")
    old = server.put(f"{run}/v", ckpt.dumps(WEIGHTS), 201).json()["id"]
    assert refusal(server.put(f"{run}/v?attempt=2", ckpt.dumps(newer), 409)) == "already_committed"
    server.put(f"/v1/tags/{run}/best", json={"version": "v"})
    for name in ("best", "latest", old):
        server.post(f"{run}/{name}/commit", 400)
    assert refusal(server.post(f"{run}/v/commit?attempt=2&replace=true", 409)) == "tagged"
    assert_identical(server.weights(f"{run}/v"), WEIGHTS)

    server.delete(f"/v1/tags/{run}/best")
    new = server.post(f"{run}/v/commit?attempt=2&replace=true", 201).json()["id"]
    assert server.post(f"{run}/v/commit?attempt=2&replace=true", 200).json()["id"] == new != old
    assert server.put(f"{run}/v?replace=true", ckpt.dumps(newer), 200).json()["id"] == new
    assert_identical(server.weights(f"{run}/v"), newer)
    server.get(f"{run}/{old}", 404)


def test_the_same_files_can_replace_themselves_under_another_layout(server, run):
    files = {f"rank_{r}/a.ckpt": ckpt.dumps(part) for r, part in enumerate(rows(WEIGHTS, 2))}
    server.put(f"{run}/v?ranks=2", tar.dumps(files), 201)
    server.put(f"{run}/v?ranks=2&layout=tp2&replace=true", tar.dumps(files), 201)
    assert_identical(server.weights(f"{run}/v"), WEIGHTS)


def test_a_dry_run_proves_and_keeps_nothing(server, run):
    files = {f"rank_{r}/a.ckpt": ckpt.dumps(part) for r, part in enumerate(rows(WEIGHTS, 2))}
    manifest = server.put(f"{run}/v?ranks=2&dry_run=true", tar.dumps(files), 200).json()
    assert (manifest["tensor_count"], manifest["id"]) == (2, None)
    assert warning_codes(manifest) == {"replicas_differ"}
    assert server.put(f"{run}/v?ranks=3&dry_run=true", tar.dumps(files), 409).json()[
        "missing_ranks"
    ] == [2]
    server.get(f"{run}/v", 404)
    server.put_ranks(f"{run}/v", rows(WEIGHTS, 2))
    server.post(f"{run}/v/commit?layout=tp2&dry_run=true", 200)
    assert server.get(f"{run}/v").json()["state"] == "open"


def test_tars_join_only_under_one_attempt(server, run):
    first, second = (
        tar.dumps({f"rank_{rank}/a.ckpt": ckpt.dumps(part)})
        for rank, part in enumerate(rows(WEIGHTS, 2))
    )
    for _ in range(2):
        assert refusal(server.put(f"{run}/v?layout=tp2&ranks=2", first, 409)) == "missing_ranks"
    assert refusal(server.put(f"{run}/v?layout=tp2&ranks=2", second, 409)) == "mixed_attempts"
    assert len(server.get(f"{run}/v").json()["files"]) == 1

    server.put(f"{run}/w?layout=tp2&ranks=2&attempt=a", first, 409)
    manifest = server.put(f"{run}/w?layout=tp2&ranks=2&attempt=a", second, 201).json()
    assert manifest["bytes"] == sum(file["bytes"] for file in manifest["files"])
    assert_identical(server.weights(f"{run}/w"), WEIGHTS)


def test_a_failed_tar_with_other_bytes_contests_the_open_file(server, run):
    older, newer = rows(WEIGHTS, 2), rows(patterned_model(SHAPES, step="newer"), 2)
    server.put_ranks(f"{run}/v", older[:1])
    server.put(f"{run}/v?ranks=2", tar.dumps({"rank_0/model.ckpt": ckpt.dumps(newer[0])}), 409)
    server.put_ranks(f"{run}/v", {1: newer[1]})
    assert refusal(server.post(f"{run}/v/commit?layout=tp2&ranks=2", 409)) == "mixed_attempts"


def test_if_latest_keeps_a_late_save_from_overtaking(server, run):
    for step in (1, 2):
        server.put(f"{run}/{step}/files/a.ckpt", ckpt.dumps(WEIGHTS))
    first = server.post(f"{run}/1/commit?if_latest=none", 201).json()["id"]
    assert refusal(server.post(f"{run}/2/commit?if_latest=none", 409)) == "latest_moved"
    assert server.get(f"{run}/latest").json()["id"] == first
    server.post(f"{run}/2/commit?if_latest={first}", 201)
    server.post(f"{run}/2/commit?if_latest={first}", 200)


def test_a_version_may_have_no_weights(server, run):
    files = {"config.json": b"{}", "rank_0/state.pt": b"PK\3\4", "pytorch_model.bin": b"PK\3\4"}
    assert server.put(f"{run}/v", tar.dumps(files), 201).json()["tensor_count"] == 0
    assert refusal(server.get(f"{run}/v/weights.ckpt", 409)) == "no_weights"
    assert tar.loads(server.get(f"{run}/v/files.tar").content) == files
    # The ranks' other files may arrive before any weights do.
    server.put(f"{run}/w?ranks=1", tar.dumps(files), 409)
    server.post(f"{run}/w/commit?layout=tp2", 409)


def test_encrypted_ranks_are_compared_without_showing_values(server, run):
    def upload(version, ranks):
        for rank, tensors in enumerate(ranks):
            sealed = cipher.encrypt(ckpt.dumps(tensors))
            server.put(f"{version}/files/rank_{rank}/a.ckpt", sealed, headers=cipher.KEY_HEADER)

    saved = WEIGHTS | {"step_num": np.array(7654321)}
    upload(f"{run}/same", [saved, saved])
    manifest = server.post(f"{run}/same/commit?ranks=2", 201).json()
    assert (manifest["values"], manifest["warnings"]) == ({}, [])
    assert_identical(server.weights(f"{run}/same", headers=cipher.KEY_HEADER), saved)

    upload(f"{run}/apart", [saved, saved | {"b": -saved["b"]}])
    assert warning_codes(server.post(f"{run}/apart/commit?ranks=2").json()) == {"replicas_differ"}

    upload(f"{run}/mixed", [saved, saved | {"step_num": np.array(7654322)}])
    problem = server.post(f"{run}/mixed/commit?ranks=2", 409).json()
    assert problem["code"] == "mixed_steps" and "765432" not in problem["detail"]


def test_files_without_their_key_need_every_rank_and_have_no_views(server, run):
    sealed = [cipher.encrypt(ckpt.dumps(part)) for part in rows(WEIGHTS, 2)]
    server.put(f"{run}/v/files/rank_0/a.ckpt", sealed[0])
    assert server.post(f"{run}/v/commit?layout=tp2", 409).json()["missing_ranks"] == [1]
    server.put(f"{run}/v/files/rank_1/a.ckpt", sealed[1], headers=cipher.KEY_HEADER)
    assert warning_codes(server.post(f"{run}/v/commit?layout=tp2&ranks=2").json()) == {"unverified"}
    reply = server.get(f"{run}/v/weights.ckpt", 409, headers=cipher.KEY_HEADER)
    assert refusal(reply) == "unverified"
    assert server.get(f"{run}/v/files/rank_0/a.ckpt").content == sealed[0]


def test_warnings_of_one_kind_are_counted_past_a_few(server, run):
    files = {
        f"part{index}.safetensors": st.dumps(patterned_model({f"w{index}": (2,)}), {"crc_num": "1"})
        for index in range(40)
    }
    reply = server.put(f"{run}/v?allow_missing=tensors", tar.dumps(files), 201)
    warnings = reply.json()["warnings"]
    assert [warning["code"] for warning in warnings] == ["crc_mismatch"] * 33
    assert warnings[-1]["detail"] == "and 8 more of this kind"


def test_an_unfinished_upload_holds_the_commit_back(server, run):
    large = patterned_model({"w": (256, 256)})
    data = ckpt.dumps(large)

    def arriving():
        return [upload["arriving"] for upload in server.get(f"{run}/v").json()["uploads"]]

    server.put_ranks(f"{run}/v", [large])
    with wire.begin_upload(server, f"{run}/v/files/rank_1/model.ckpt", data, 100_000):
        wait_until(lambda: arriving() == [True])
        problem = server.post(f"{run}/v/commit?ranks=2&allow_missing=ranks", 409).json()
        assert (problem["code"], problem["missing_ranks"]) == ("upload_in_progress", [1])
    wait_until(lambda: arriving() == [False])
    assert refusal(server.post(f"{run}/v/commit?layout=replicated", 409)) == "upload_interrupted"
    manifest = server.post(f"{run}/v/commit?ranks=2&allow_missing=ranks", 201).json()
    assert manifest["uploads"] == []
    assert warning_codes(manifest) == {"upload_dropped", "ranks_missing"}
    assert_identical(server.weights(f"{run}/v", "layout=source&rank=1"), large)


def hash_table(keys, values, status):
    return records.hash_table("table", range(keys), np.ones((values, 2), "f4"), [status] * keys)


def test_retention_keeps_what_an_incremental_save_builds_on(server, run):
    server.put(f"/v1/retention/{run}", json={"keep_last": 1})
    assert server.put(f"{run}/full", hash_table(3, 3, 0)).json()["warnings"] == []
    assert warning_codes(server.put(f"{run}/more", hash_table(3, 1, 2)).json()) == {"incremental"}
    assert server.committed(run) == ["more", "full"]
    server.put(f"{run}/again", hash_table(2, 2, 0))
    assert server.committed(run) == ["again"]


def test_ranks_keep_their_own_hash_tables(server, run):
    tables = [hash_table(keys, keys, 0) for keys in (2, 3)]
    files = {
        f"rank_{rank}/a.ckpt": ckpt.dumps(part) + tables[rank]
        for rank, part in enumerate(rows(WEIGHTS, 2))
    }
    manifest = server.put(f"{run}/v?layout=tp2&ranks=2", tar.dumps(files), 201).json()
    assert warning_codes(manifest) == {"replicas_differ"}
    assert tables[1] in server.get(f"{run}/v/weights.ckpt?layout=source&rank=1").content
    assert_identical(server.weights(f"{run}/v", "exclude=table"), WEIGHTS)


def test_a_repeated_commit_says_when_its_metadata_is_not_kept(server):
    def commit(status, **metadata):
        path = "r/v/commit?attempt=job&layout=replicated&ranks=2"
        manifest = server.post(path, status, json={"metadata": metadata}).json()
        assert manifest["metadata"] == {"rank": 0}
        return [warning["code"] for warning in manifest["warnings"]]

    server.put_ranks("r/v", [patterned_model({"w": (2, 2)})] * 2, query="attempt=job")
    assert commit(201, rank=0) == commit(200, rank=0) == commit(200) == []
    assert commit(200, rank=1) == ["metadata_not_kept"]
    assert server.get("r/v").json()["warnings"] == []
