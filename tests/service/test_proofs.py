"""What may be a wrong value is refused, with a way out; what the files prove whole is not."""

import json
import sqlite3
import uuid
from contextlib import closing

import numpy as np
import pytest

from support import archives, backends, cipher, ckpt, st, tar
from support.cipher import KEY, KEY_HEADER
from support.folders import publish, refuse
from support.server import ROOT, warning_codes
from support.strategy import Cut, as_json, as_protobuf, shares
from support.tensors import assert_identical, patterned, patterned_model

SHAPES = {"a": (8, 6), "b": (8, 6)}
NET = patterned_model(SHAPES)
ROWS = dict.fromkeys(NET, Cut((2,), (0, -1)))
PARTS = {"part0.safetensors": st.dumps(NET)}
UNIFIED = PARTS | {
    "param_name_map.json": json.dumps(dict.fromkeys(NET, "part0.safetensors")).encode()
}


@pytest.fixture
def server(shared_server):
    return shared_server


def rules(server, *listed, mesh=(("tp", 2),)):
    name = f"l{uuid.uuid4().hex}"
    server.put_layout(name, {"mesh": mesh, "rules": listed})
    return name


def cut_rows(server, match="*", count=2):
    return rules(server, {"match": match, "split": ["tp"]}, {"match": "*"}, mesh=[["tp", count]])


def files_of(ranks):
    return {f"rank_{rank}/net.ckpt": ckpt.dumps(tensors) for rank, tensors in enumerate(ranks)}


def refusal(server, version, query="", **options):
    return server.get(f"{version}/weights.safetensors?{query}", 409, **options).json()


def encrypted(files):
    return {path: cipher.encrypt(data, KEY, "AES-GCM", 100) for path, data in files.items()}


def nudged(array, place):
    changed = array.copy()
    changed[place] = np.nextafter(changed[place], np.float32(2))
    return changed


# Part of a job


def test_the_size_of_rules_stands_for_ranks(server, version):
    layout = rules(server, {"match": "*", "split": ["tp"]}, mesh=[["dp", 2], ["tp", 2]])
    ranks = [{name: half} for name in NET for half in np.split(NET[name], 2)]
    assert refuse(server, version, files_of(ranks[:2]), f"layout={layout}")["missing_ranks"] == [
        2,
        3,
    ]
    assert publish(server, version, files_of(ranks), f"layout={layout}") == set()
    assert_identical(server.weights(version), NET)
    lifted = f"layout={layout}&allow_missing=ranks"
    assert publish(server, f"{version}2", files_of(ranks[:2]), lifted) == {"ranks_missing"}


def test_a_strategy_shows_a_model_whole_only_if_it_names_every_tensor(server, version):
    strategy = dict.fromkeys(NET, Cut((2, 2), (0, -1)))
    described = {"strategy.ckpt": as_protobuf(strategy)}
    half = shares(NET, strategy)[:2]
    assert publish(server, version, files_of(half) | described) == set()
    assert_identical(server.weights(version), NET)
    unnamed = files_of([share | {"state": NET["a"]} for share in half])
    assert refuse(server, f"{version}2", unnamed | described)["missing_ranks"] == [2, 3]


@pytest.mark.parametrize("present", [1, 2])
def test_replicas_that_share_out_the_tensors_need_their_number(server, version, present):
    ranks = [{"a": NET["a"]}, {"b": NET["b"]}]
    problem = refuse(server, version, files_of(ranks[:present]), "layout=replicated")
    assert problem["code"] == "ranks_required" and "ranks=N" in problem["detail"]
    publish(server, version, files_of(ranks), "layout=replicated&ranks=2")
    assert_identical(server.weights(version), NET)


def pytorch_files(count, holders):
    """Tensor number n goes into file n + 1, cut by rows among the ranks that `holders` lists."""
    files = {}
    for number, (name, ranks) in enumerate(holders.items()):
        for place, (rank, part) in enumerate(
            zip(ranks, np.split(NET[name], len(ranks)), strict=True)
        ):
            info = json.dumps({name: {"saved_offsets": [place * len(part), 0]}})
            path = f"shard-{rank + 1:05}-model-{number + 1:05}-of-{count:05}.safetensors"
            files[path] = st.dumps({name: part}, {"DCP_SHARDING_INFO": info})
    return files


def test_a_lost_pytorch_file_does_not_halve_a_tensor(server, version):
    files = pytorch_files(2, {"a": [0, 1], "b": [0, 1]})
    del files["shard-00002-model-00002-of-00002.safetensors"]
    problem = refuse(server, version, files, "ranks=2")
    assert problem["code"] == "missing_files" and "rank 1 has no file" in problem["detail"]
    files = pytorch_files(2, {"a": [0, 1], "b": [0]})
    assert publish(server, version, files, "ranks=2&allow_missing=ranks") == {"shard_files_uneven"}
    assert_identical(server.weights(version), NET)


@pytest.mark.parametrize("holders", [{"a": [0], "b": [1]}, {"a": [0, 1], "b": [2, 3]}], ids=str)
def test_pytorch_stages_may_write_different_files(server, version, holders):
    query = f"ranks={holders['b'][-1] + 1}"
    assert publish(server, version, pytorch_files(2, holders), query) == set()
    assert_identical(server.weights(version), NET)
    lost = refuse(server, f"{version}2", pytorch_files(3, holders), query)
    assert lost["code"] == "missing_files"


def test_a_pytorch_rank_in_the_middle_may_have_written_nothing(server, version):
    files = pytorch_files(2, {"a": [0, 2], "b": [0, 2]})
    assert refuse(server, version, files, "ranks=3")["missing_ranks"] == [1]
    server.post(f"{version}/commit?ranks=3&allow_missing=ranks", 201)
    assert_identical(server.weights(version), NET)


def test_unified_parts_need_their_index(server, version):
    problem = refuse(server, version, PARTS)
    assert problem["code"] == "missing_files" and "param_name_map.json" in problem["detail"]
    server.post(f"{version}/commit?allow_missing=tensors", 201)
    assert_identical(server.weights(version), NET)


# Two saves


def upload_apart(server, ranks, minutes, path="rank_{}/net.ckpt", query=""):
    for rank, tensors in enumerate(ranks):
        server.put(f"r/v/files/{path.format(rank)}?{query}", ckpt.dumps(tensors))
    with closing(sqlite3.connect(server.data / "index.db")) as index, index:
        moved = "UPDATE files SET updated_at = updated_at - ? WHERE rank = 1"
        assert index.execute(moved, [minutes * 60_000]).rowcount == 1
    server.put_layout("rows", as_protobuf(ROWS))


@pytest.mark.parametrize("counter", [{}, {"step_num": np.array(9)}], ids=["none", "one_rank"])
def test_ranks_that_arrived_far_apart_are_not_joined_unasked(local_server, counter):
    first, second = shares(NET, ROWS)
    upload_apart(local_server, [first | counter, second], 11)
    problem = local_server.post("r/v/commit?layout=rows&ranks=2", 409).json()
    assert problem["code"] == "mixed_attempts" and "attempt=" in problem["detail"]
    local_server.post("r/v/commit?layout=rows&ranks=2&allow=late_ranks", 201)
    assert_identical(local_server.weights("r/v"), NET | counter)


@pytest.mark.parametrize("evidence", ["time", "counter", "name", "attempt", "replicas"])
def test_ranks_that_show_one_save_need_no_parameter(local_server, evidence):
    net = NET | ({"global_step": np.array(9)} if evidence == "counter" else {})
    ranks, layout = (
        ([net] * 2, "replicated") if evidence == "replicas" else (shares(net, ROWS), "rows")
    )
    path = "rank_{}/net-1_9.ckpt" if evidence == "name" else "rank_{}/net.ckpt"
    query = "attempt=job7" if evidence == "attempt" else ""
    upload_apart(local_server, ranks, 9 if evidence == "time" else 600, path, query)
    local_server.post(f"r/v/commit?layout={layout}&ranks=2&{query}", 201)
    assert_identical(local_server.weights("r/v"), net)


# Whole tensors and equal slices


def test_whole_tensors_are_not_joined_under_a_named_layout(server, version):
    query = f"layout={cut_rows(server)}"
    assert publish(server, version, files_of([NET] * 2), query) == {"looks_unsplit"}
    assert refusal(server, version)["code"] == "looks_unsplit"
    assert_identical(server.weights(version, "from=replicated"), NET)


def test_one_whole_tensor_among_slices_is_not_doubled(server, version):
    ranks = [share | {"b": NET["b"]} for share in shares(NET, ROWS)]
    files = files_of(ranks) | {"strategy.ckpt": as_protobuf(ROWS)}
    [warning] = server.put(version, tar.dumps(files), 201).json()["warnings"]
    assert "'b'" in warning["detail"] and "'a'" not in warning["detail"]
    assert refusal(server, version)["code"] == "looks_unsplit"
    assert_identical(server.weights(version, f"from={cut_rows(server, 'a')}"), NET)


def test_slices_that_were_gathered_within_groups_are_not_joined(server, version):
    ranks = [share for share in shares(NET, ROWS) for _ in range(2)]
    publish(server, version, files_of(ranks), f"layout={cut_rows(server, count=4)}")
    assert refusal(server, version)["code"] == "looks_unsplit"


@pytest.mark.parametrize("dtype", ["u1", "<f2", "<f4", "<f8"])
def test_a_constant_is_told_by_every_element(server, version, dtype):
    query = f"layout={cut_rows(server)}"
    piece = np.full((1100, 4096 // np.dtype(dtype).itemsize), 3, dtype)  # More than one blob.
    assert publish(server, version, files_of([{"w": piece}] * 2), query) == set()
    assert_identical(server.weights(version), {"w": np.tile(piece, (2, 1))})
    piece[-1, -1] = 2
    assert publish(server, f"{version}2", files_of([{"w": piece}] * 2), query) == {"looks_unsplit"}


def test_slices_that_are_rightly_equal_have_three_ways_out(server, version):
    seeded, joined = files_of([NET] * 2), {name: np.tile(NET[name], (2, 1)) for name in NET}
    query = f"layout={cut_rows(server)}"
    publish(server, version, seeded, query)
    assert_identical(server.weights(version, "from=source"), joined)
    sized = rules(server, {"match": "*", "split": ["tp"], "size": 16})
    recorded = {"strategy.json": as_json(ROWS, shapes=dict.fromkeys(NET, (16, 6)))}
    for number, (more, way) in enumerate(
        [({}, f"{query}&allow=equal_slices"), ({}, f"layout={sized}"), (recorded, "")]
    ):
        assert publish(server, f"{version}{number}", seeded | more, way) == set()
        assert_identical(server.weights(f"{version}{number}"), joined)


# Copies that digests cannot compare

QKV = patterned("qkv", (16, 3))


def fused(server, axis=0):
    """Four ranks, and two heads of K and of V: ranks 0 and 1 share one, as do ranks 2 and 3."""
    rule = {"match": "qkv", "split": [None] * axis + ["tp"], "parts": [8, 4, 4]}
    layout = rules(server, rule | {"unit": 2, "repeat": True}, mesh=[["tp", 4]])
    q, k, v = np.split(QKV, [8, 12])
    pieces = [
        np.concatenate([np.split(q, 4)[r], np.split(k, 2)[r // 2], np.split(v, 2)[r // 2]])
        for r in range(4)
    ]
    return f"layout={layout}", [{"qkv": piece.T.copy() if axis else piece} for piece in pieces]


@pytest.mark.parametrize("axis", [0, 1])
def test_any_element_of_a_shared_head_is_compared(server, version, axis):
    query, ranks = fused(server, axis)
    whole = {"qkv": QKV.T.copy() if axis else QKV}
    assert publish(server, version, files_of(ranks), query) == set()
    assert_identical(server.weights(version), whole)
    for rank, row, column in [(1, 2, 0), (1, 5, 2), (3, 3, 2), (3, 4, 1)]:
        odd = {"qkv": nudged(ranks[rank]["qkv"], (column, row) if axis else (row, column))}
        name, files = f"{version}-{rank}-{row}", files_of([*ranks[:rank], odd, *ranks[rank + 1 :]])
        assert publish(server, name, files, query) == {"replicas_differ"}
        assert refusal(server, name)["code"] == "replicas_differ"
        assert_identical(server.weights(name, "replicas=first"), whole)
        assert_identical(server.weights(name, f"layout=source&rank={rank}"), odd)


@pytest.mark.parametrize("place", [(0, 0), (3, 5), (4, 2), (7, 5)], ids=str)
def test_stages_that_cut_a_tensor_differently_are_compared(server, version, place):
    first, last = {"a": Cut((2,), (0, -1), stages=(0, 1))}, {"a": Cut((2,), (-1, 0), stages=(1,))}
    ranks = shares({"a": NET["a"]}, first)[:2] + shares({"a": nudged(NET["a"], place)}, last)[2:]
    files = files_of(ranks) | {"0.ckpt": as_protobuf(first, 0), "1.ckpt": as_protobuf(last, 1)}
    assert publish(server, version, files) == {"replicas_differ"}
    assert refusal(server, version)["code"] == "replicas_differ"
    assert_identical(server.weights(version, "replicas=first"), {"a": NET["a"]})


def test_encrypted_pieces_are_judged_once_a_view_brings_their_key(server, version):
    query, ranks = fused(server)
    odd = [*ranks[:3], {"qkv": nudged(ranks[3]["qkv"], (5, 2))}]
    ones, rows = [{"w": np.ones((4, 3), "<f4")}] * 2, f"layout={cut_rows(server)}"
    for number, (pieces, layout, outcome) in enumerate(
        [
            (ranks, query, {"qkv": QKV}),
            (odd, query, "replicas_differ"),
            (ones, rows, {"w": np.ones((8, 3), "<f4")}),
            ([NET] * 2, rows, "looks_unsplit"),
        ]
    ):
        name, files = f"{version}{number}", encrypted(files_of(pieces))
        assert publish(server, name, files, layout, headers=KEY_HEADER) == {"copies_not_compared"}
        server.get(f"{name}/tensors", 200)
        server.get(f"{name}/weights.ckpt", 403, headers={"Checkpoint-Key": "11" * 16})
        if isinstance(outcome, str):
            assert refusal(server, name, headers=KEY_HEADER)["code"] == outcome
        else:
            assert_identical(server.weights(name, headers=KEY_HEADER), outcome)


def test_a_dry_run_says_what_it_could_not_read(server, version):
    query, ranks = fused(server)
    reply = server.put(f"{version}?{query}&dry_run=true", tar.dumps(files_of(ranks)), 200)
    assert warning_codes(reply.json()) == {"copies_not_compared"}


def test_the_verdicts_outlast_a_restart(launch):
    server = launch()
    query, ranks = fused(server)
    publish(server, "r/odd", files_of([*ranks[:3], {"qkv": -ranks[3]["qkv"]}]), query)
    rows = f"layout={cut_rows(server)}"
    publish(server, "r/whole", files_of([NET] * 2), rows)
    seeded = encrypted(files_of([NET] * 2))
    publish(server, "r/seeded", seeded, f"{rows}&allow=equal_slices", headers=KEY_HEADER)
    server.restart()
    assert refusal(server, "r/odd")["code"] == "replicas_differ"
    assert refusal(server, "r/whole")["code"] == "looks_unsplit"
    assert server.weights("r/seeded", headers=KEY_HEADER)["a"].shape == (16, 6)


# Tensors that nobody merged


@pytest.mark.parametrize("name", ["adam_m.a", "accu_grads.a", "frozen.weight"])
def test_rank_0s_slice_in_a_unified_folder_is_not_served_as_whole(server, version, name):
    left = {name: patterned(name, (4, 6))}
    files = UNIFIED | {"hyper_param.safetensors": st.dumps(left)}
    assert publish(server, version, files) == {"unmerged_tensors"}
    problem = refusal(server, version)
    assert problem["code"] == "unmerged_tensors" and name in problem["detail"]
    server.get(f"{version}/tensors/{name}", 409)
    assert_identical(server.weights(version, f"exclude={name}"), NET)
    assert_identical(server.weights(version, "replicas=first"), NET | left)


def test_what_is_whole_in_a_unified_folder_is_served(server, version):
    left = patterned_model({"accu_grads.a": (8, 6), "bn.moving_mean": (6,), "learning_rate": (50,)})
    assert publish(server, version, UNIFIED | {"hyper_param.safetensors": st.dumps(left)}) == set()
    assert_identical(server.weights(version), NET | left)


@pytest.mark.parametrize("shape", [(1,), (2, 6)], ids=str)
def test_a_workers_stand_in_is_not_served_as_the_table(server, version, shape):
    worker = NET | {"b": np.zeros(shape, "<f4")}
    files = {"net.ckpt": ckpt.dumps(worker), "PServer_0_net.ckpt": ckpt.dumps(NET)}
    assert publish(server, version, files) == {"parameter_server", "unmerged_tensors"}
    assert "PServer" in refusal(server, version)["detail"]
    assert_identical(server.weights(version, "exclude=b"), {"a": NET["a"]})
    publish(server, f"{version}2", files, "files=PServer*")
    assert_identical(server.weights(f"{version}2"), NET)


# Versions of format 1


def test_what_the_first_release_stored_is_judged_by_its_pieces(launch, tmp_path):
    archives.unpack(ROOT / "tests/fixtures/unproven/store.tar.gz", tmp_path)
    server = launch(home=tmp_path, backend=backends.LOCAL)
    problem = refusal(server, "old/whole")
    assert problem["code"] == "looks_unsplit" and "'a'" in problem["detail"]
    assert_identical(server.weights("old/whole", "from=replicated"), NET)
    assert server.weights("old/whole", "from=source")["a"].shape == (16, 6)
    assert_identical(server.weights("old/ones"), {"a": np.ones((8, 6), "<f4")})
    assert refusal(server, "old/heads")["code"] == "replicas_differ"
    assert_identical(server.weights("old/heads", "replicas=first"), {"qkv": NET["a"]})
    assert refusal(server, "old/unified")["code"] == "unmerged_tensors"
    kept = server.weights("old/unified", "exclude=adam_m.a")
    assert_identical(kept, NET | {"frozen": NET["b"]})
