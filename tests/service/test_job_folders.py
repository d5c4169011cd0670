"""Rank files: which of a job's files count, and how their pieces become whole tensors."""

import numpy as np
import pytest

from support import ckpt, folders, st, tar
from support.server import warning_codes
from support.strategy import Cut, as_json, as_protobuf, group_file, shares
from support.tensors import assert_identical, patterned, patterned_model

SHAPES = {"embed": (16, 4), "first": (16, 8), "second": (16, 8), "norm": (8,)}
WEIGHTS = patterned_model(SHAPES)
FLAT = {
    "embed": Cut((2, 2), (0, -1)),
    "first": Cut((2, 2), (-1, 0)),
    "second": Cut((2, 2), (0, -1)),
    "norm": Cut((2, 2), (-1,)),
}
PIPELINE = {
    "embed": Cut((2, 2), (0, -1), stages=(0, 1)),
    "first": Cut((2, 2), (0, -1), optimizer=-1),
    "second": Cut((2, 2), (1, 0), stages=(1,)),
    "norm": Cut((4,), (-1,), stages=(1,)),
}


@pytest.fixture
def server(shared_server):
    return shared_server


def rank_files(ranks, pattern="rank_{}/net.ckpt"):
    form = st if pattern.endswith("safetensors") else ckpt
    ranks = ranks if isinstance(ranks, dict) else dict(enumerate(ranks))
    return {pattern.format(rank): form.dumps(tensors) for rank, tensors in ranks.items()}


def job(weights=WEIGHTS, pattern="rank_{}/net.ckpt"):
    return rank_files(shares(weights, FLAT), pattern) | {"strategy.ckpt": as_protobuf(FLAT)}


def publish(server, version, files, query="ranks=4"):
    return folders.publish(server, version, files, query)


def refuse(server, version, files, query="ranks=4"):
    return folders.refuse(server, version, files, query)


def assert_ranks_come_back(server, version, ranks, form="safetensors"):
    for rank, tensors in enumerate(ranks):
        assert_identical(server.weights(version, f"layout=source&rank={rank}", form), tensors)


@pytest.mark.parametrize(
    "pattern", ["out/rank_{}/net-3_20.ckpt", "rank{}/net.safetensors", "net_rank_{}-3_20.ckpt"]
)
@pytest.mark.parametrize("suffix", ["ckpt", "json"])
def test_a_pipeline_explains_itself(server, version, pattern, suffix):
    write = as_protobuf if suffix == "ckpt" else as_json
    files = rank_files(shares(WEIGHTS, PIPELINE), pattern)
    for rank in range(8):
        files[f"strategy/rank_{rank}.{suffix}"] = write(PIPELINE, rank // 4)
        files[f"strategy/._rank_{rank}.{suffix}"] = b"\0\5\26\7parallel_layout_item"
        files[f"group/rank_{rank}.ckpt"] = group_file([rank])
        files[f"out/rank_{rank}/meta.json"] = b'{"last_step": 20}'
        files[f"out/rank_{rank}/loader.pkl"] = bytes([rank])
    assert publish(server, version, files, "ranks=8") == set()
    assert server.get(version).json()["source"]["stages"] == 2
    assert_identical(server.weights(version), WEIGHTS)
    assert_ranks_come_back(server, version, shares(WEIGHTS, PIPELINE))


def test_a_version_reads_the_same_after_a_restart_and_without_its_layout(launch):
    server = launch()
    server.put_layout("train", as_protobuf(PIPELINE))
    publish(server, "r/v", rank_files(shares(WEIGHTS, PIPELINE)), "layout=train&ranks=8")
    etag = server.head("r/v/weights.ckpt").headers["ETag"]
    server.delete("/v1/layouts/train")
    server.restart()
    assert server.head("r/v/weights.ckpt").headers["ETag"] == etag
    assert_identical(server.weights("r/v"), WEIGHTS)
    assert_ranks_come_back(server, "r/v", shares(WEIGHTS, PIPELINE))


def test_a_stage_without_its_strategy_is_refused(server, version):
    files = rank_files(shares(WEIGHTS, PIPELINE))
    for stage, code in enumerate(["layout_mismatch", "bad_strategy"]):
        partial = files | {"s.ckpt": as_protobuf(PIPELINE, stage)}
        assert refuse(server, f"{version}{stage}", partial, "")["code"] == code


def test_two_strategies_are_not_chosen_between(server, version):
    other = FLAT | {"first": Cut((2, 2), (0, -1))}
    files = job(pattern="old/rank_{}/net.ckpt") | {"new/strategy.json": as_json(other)}
    files["old/strategy.ckpt"] = files.pop("strategy.ckpt")
    assert "layout=" in refuse(server, version, files)["detail"]
    server.post(f"{version}/commit?files=old/*", 201)
    assert_identical(server.weights(version), WEIGHTS)


@pytest.mark.parametrize(
    "pattern",
    [
        "rank_{{}}/net-1_{}.ckpt",
        "rank_{{}}/net-1_{}_breakpoint.ckpt",
        "ttp_saved_checkpoints-step_{}/rank_{{}}/net.ckpt",
        "rank_{{}}/net_epoch_{}.ckpt",
        "rank_{{}}/ckpt/dit-s{}.ckpt",
        "rank_{{}}/dit-e{}.ckpt",
        "epoch{}/rank_{{}}/step_5.ckpt",
        "global_step{}/rank_{{}}/net.ckpt",
        "checkpoint-{}/rank_{{}}/net.safetensors",
    ],
)
def test_steps_that_only_names_tell_apart_are_never_mixed(server, version, pattern):
    older = shares(patterned_model(SHAPES, step="older"), FLAT)
    newer = job(pattern=pattern.format(1000))
    mixed = newer | rank_files({3: older[3]}, pattern.format(900))
    late = pattern.format(1000).format(3)
    del mixed[late]
    problem = refuse(server, version, mixed)
    assert problem["code"] == "mixed_steps" and "files=" in problem["detail"]
    assert server.post(f"{version}/commit?ranks=4&files=*1000*", 409).json()["missing_ranks"] == [3]
    server.put(f"{version}/files/{late}", newer[late])
    server.post(f"{version}/commit?ranks=4&files=*1000*", 201)
    assert_identical(server.weights(version), WEIGHTS)


@pytest.mark.parametrize(
    "counter",
    ["step_num", "global_step", "cur_step_num", "step", "iteration", "epoch_num", "cur_epoch_num"],
)
def test_step_counters_are_compared_as_numbers(server, version, counter):
    def files(last):
        steps = [np.array([900], np.int32)] * 3 + [last]
        ranks = [s | {counter: step} for s, step in zip(shares(WEIGHTS, FLAT), steps, strict=True)]
        return job() | rank_files(ranks)

    problem = refuse(server, version, files(np.array([1000], np.int32)))
    assert problem["code"] == "mixed_steps" and "900" in problem["detail"]
    assert publish(server, version, files(np.array([900], np.int64))) == set()


def test_two_saves_that_nothing_tells_apart_need_files(server, version):
    older = patterned_model(SHAPES, step="older")
    files = job(pattern="rank_{}/last.ckpt") | job(older, "rank_{}/best.ckpt")
    assert refuse(server, version, files)["code"] == "duplicate_tensor"
    assert server.post(f"{version}/commit?files=*.pt", 409).json()["code"] == "no_files_match"
    server.post(f"{version}/commit?ranks=4&files=best.ckpt", 201)
    assert_identical(server.weights(version), older)


def test_a_second_copy_of_the_network_is_harmless(server, version):
    state = WEIGHTS | {"moment": patterned("moment", (3,))}
    files = job(state, "checkpoint/rank_{}/a.ckpt") | job(pattern="network/rank_{}/a.ckpt")
    assert publish(server, version, files) == set()
    assert_identical(server.weights(version), state)


def test_a_merged_model_beside_the_ranks_is_a_model_of_its_own(server, version):
    note = {"extra": patterned("extra", (3,))}
    merged = {"merged.ckpt": ckpt.dumps(patterned_model(SHAPES, step="other"))}
    files = job() | merged | {"extra.ckpt": ckpt.dumps(note)}
    assert publish(server, version, files) == {"file_not_used", "looks_unsplit"}
    assert_identical(server.weights(version), WEIGHTS | note)
    unexplained = rank_files([WEIGHTS] * 4) | merged
    assert publish(server, f"{version}2", unexplained) == {"file_not_used"}
    assert_identical(server.weights(f"{version}2"), WEIGHTS)


def test_a_leftover_tmp_folder_is_never_taken_as_complete(server, version):
    newer = patterned_model(SHAPES, step="newer")
    unfinished = job(newer, "ttp-step_20_tmp/rank_{}/net.ckpt")
    assert refuse(server, version, unfinished)["code"] == "unfinished_save"
    server.post(f"{version}/commit?files=*_tmp/*", 201)
    assert_identical(server.weights(version), newer)
    both = unfinished | job(pattern="ttp-step_10/rank_{}/net.ckpt")
    assert publish(server, f"{version}2", both) == {"unfinished_save"}
    assert_identical(server.weights(f"{version}2"), WEIGHTS)


def test_a_parameter_servers_file_is_no_workers(server, version):
    path = "rank_0/PServer_0_net.ckpt"
    manifest = server.put(
        f"{version}?ranks=4", tar.dumps(job() | {path: ckpt.dumps({"embed": -WEIGHTS["embed"]})})
    ).json()
    [warning] = manifest["warnings"]
    assert warning["code"] == "parameter_server" and path in warning["detail"]
    assert_identical(server.weights(version), WEIGHTS)


def test_whole_tensors_beside_a_strategy_need_from(server, version):
    assert publish(server, version, job() | rank_files([WEIGHTS] * 4)) == {"looks_unsplit"}
    assert server.get(f"{version}/weights.ckpt", 409).json()["code"] == "looks_unsplit"
    assert_identical(server.weights(version, "from=replicated"), WEIGHTS)
    doubled = server.weights(version, "from=source")["first"]
    assert_identical({"first": doubled}, {"first": np.tile(WEIGHTS["first"], 2)})


@pytest.mark.parametrize("diverged", [{0}, {1}, {3}, {2, 3}], ids=str)
def test_a_diverged_copy_does_not_make_whole_tensors_look_cut(server, version, diverged):
    odd = WEIGHTS | {"second": -WEIGHTS["second"]}
    ranks = [odd if rank in diverged else WEIGHTS for rank in range(4)]
    warnings = publish(server, version, job() | rank_files(ranks))
    assert warnings == {"looks_unsplit", "replicas_differ"}
    assert server.get(f"{version}/tensors/embed", 409).json()["code"] == "looks_unsplit"
    assert_identical(server.weights(version, "from=replicated&replicas=first"), ranks[0])


def test_a_strategy_that_records_shapes_shows_whole_tensors(server, version):
    files = rank_files([WEIGHTS] * 4) | {"strategy.json": as_json(FLAT, shapes=SHAPES)}
    assert publish(server, version, files) == {"looks_unsplit"}
    assert_identical(server.weights(version), WEIGHTS)


def test_one_file_beside_a_strategy_may_be_a_slice(server, version):
    files = {"net.ckpt": ckpt.dumps(WEIGHTS), "strategy.ckpt": as_protobuf(FLAT)}
    assert publish(server, version, files, "") == {"looks_unsplit"}
    server.get(f"{version}/weights.ckpt", 409)
    assert_identical(server.weights(version, "from=replicated"), WEIGHTS)


def test_equal_shards_are_joined_under_a_named_layout(server, version):
    server.put_layout("eight", {"mesh": [["x", 8]], "rules": [{"match": "w", "split": ["x"]}]})
    files = rank_files([{"w": np.ones((2, 3))}] * 8)
    assert publish(server, version, files, "layout=eight&ranks=8") == set()
    assert_identical(server.weights(version), {"w": np.ones((16, 3))})


def test_fresh_optimizer_state_does_not_look_unsplit(server, version):
    weights = WEIGHTS | {"first": np.zeros(SHAPES["first"], np.float32)}
    assert publish(server, version, job(weights)) == set()


def test_redundancy_removed_by_any_rule_is_rebuilt(server, version):
    full = shares(WEIGHTS, FLAT)
    owned = [("embed",), ("first", "second"), ("first", "second", "norm"), ("embed",)]
    ranks = [{name: full[rank][name] for name in names} for rank, names in enumerate(owned)]
    assert publish(server, version, job() | rank_files(ranks)) == set()
    assert_identical(server.weights(version), WEIGHTS)
    assert_ranks_come_back(server, version, full)


@pytest.mark.parametrize("crc", [False, True])
def test_a_rank_that_saved_nothing_is_told_the_way_out(server, version, crc):
    files = job() | {"rank_3/net.ckpt": ckpt.dumps({}, crc)}
    detail = server.put(f"{version}?ranks=4", tar.dumps(files), 422).json()["detail"]
    assert "rank_3/net.ckpt" in detail and "allow_missing=ranks" in detail
    del files["rank_3/net.ckpt"]
    assert publish(server, version, files, "ranks=4&allow_missing=ranks") == {"ranks_missing"}
    assert_identical(server.weights(version), WEIGHTS)


def test_the_survivors_of_a_failure_stand_in_for_the_dead(server, version):
    full = shares(WEIGHTS, FLAT)
    saved = {rank: full[rank] | {"cur_rank": np.array(rank)} for rank in (1, 2)}
    files = rank_files(saved, "ttp-step_5/rank_{0}/ttp_rank_{0}-1_5.ckpt")
    files["strategy.ckpt"] = as_protobuf(FLAT)
    assert refuse(server, version, files)["missing_ranks"] == [0, 3]
    server.post(f"{version}/commit?ranks=4&allow_missing=ranks", 201)
    expected = [saved.get(rank, full[rank] | {"cur_rank": np.array(1)}) for rank in range(4)]
    assert_ranks_come_back(server, version, expected)


def test_tensors_that_the_strategy_names_must_be_there(server, version):
    network = {name: value for name, value in WEIGHTS.items() if name != "second"}
    problem = refuse(server, version, job(network))
    assert problem["code"] == "missing_tensors" and "'second'" in problem["detail"]
    manifest = server.post(f"{version}/commit?ranks=4&allow_missing=tensors", 201).json()
    assert warning_codes(manifest) == {"tensors_missing"}
    assert_identical(server.weights(version), network)


def test_a_dead_rank_is_not_rebuilt_from_replicas_that_differ(server, version):
    ranks = shares(WEIGHTS, FLAT)
    ranks[1] = ranks[1] | {"norm": np.nextafter(WEIGHTS["norm"], np.float32(2))}
    files = rank_files(ranks[:3]) | {"strategy.ckpt": as_protobuf(FLAT)}
    assert "replicas_differ" in publish(server, version, files, "ranks=4&allow_missing=ranks")
    assert_ranks_come_back(server, version, ranks[:3])
    server.get(f"{version}/weights.ckpt?layout=source&rank=3", 409)
    assert_identical(server.weights(version, "layout=source&rank=3&replicas=first"), ranks[3])


def test_a_shared_tensor_that_differs_between_stages_is_not_picked(server, version):
    ranks = shares(WEIGHTS, PIPELINE)[:4]
    ranks += shares(WEIGHTS | {"embed": -WEIGHTS["embed"]}, PIPELINE)[4:]
    files = rank_files(ranks) | {"strategy.ckpt": as_protobuf(PIPELINE)}
    assert publish(server, version, files, "ranks=8") == {"replicas_differ"}
    server.get(f"{version}/weights.ckpt", 409)
    assert_identical(server.weights(version, "replicas=first:embed"), WEIGHTS)
    assert_ranks_come_back(server, version, ranks)


def test_stages_may_cut_a_shared_tensor_in_different_ways(server, version):
    last = PIPELINE | {"embed": Cut((2, 2), (-1, 1), stages=(1,))}
    ranks = shares(WEIGHTS, PIPELINE)[:4] + shares(WEIGHTS, last)[4:]
    files = rank_files(ranks) | {"0.ckpt": as_protobuf(PIPELINE, 0), "1.ckpt": as_protobuf(last, 1)}
    files["rank_5/net.ckpt"] = ckpt.dumps({"second": ranks[5]["second"]})
    assert publish(server, version, files, "ranks=8") == set()
    assert_identical(server.weights(version), WEIGHTS)
    assert_ranks_come_back(server, version, ranks)


def test_slices_of_two_types_are_not_joined(server, version):
    ranks = shares(WEIGHTS, FLAT)
    ranks[1] = ranks[1] | {"first": ranks[1]["first"].view(np.int32)}
    problem = refuse(server, version, job() | rank_files(ranks))
    assert problem["code"] == "layout_mismatch" and "I32" in problem["detail"]


def test_a_strategy_that_contradicts_a_shape_is_refused_by_name(server, version):
    for name in ("first", "norm"):
        ranks = shares(WEIGHTS, FLAT)
        ranks[2] = ranks[2] | {name: ranks[2][name][1:]}
        assert f"'{name}'" in refuse(server, version + name, job() | rank_files(ranks))["detail"]


def test_ranks_may_keep_state_of_their_own_size(server, version):
    ranks = [
        share | {"host": "node" * (rank + 1), "seen": np.arange(rank + 1)}
        for rank, share in enumerate(shares(WEIGHTS, FLAT))
    ]
    assert publish(server, version, job() | rank_files(ranks)) == {"replicas_differ"}
    assert_ranks_come_back(server, version, ranks, "ckpt")
    assert "seen" in server.get(f"{version}/weights.ckpt", 409).json()["detail"]
    assert_identical(server.weights(version, "exclude=seen", "ckpt"), WEIGHTS | {"host": "node"})
    first = server.weights(version, "replicas=first&include=seen")
    assert_identical(first, {"seen": np.arange(1)})


@pytest.mark.parametrize("uneven, sizes", [("ceil", [2, 2, 2, 0]), ("balanced", [2, 2, 1, 1])])
def test_slices_that_nobody_explained_wait_for_from(server, version, uneven, sizes):
    whole = patterned("w", (6, 3))
    ranks = [{"w": part} for part in np.split(whole, np.cumsum(sizes)[:-1])]
    files = rank_files(ranks, "rank_{}/net.safetensors")
    assert publish(server, version, files) == {"replicas_differ"}
    server.get(f"{version}/weights.ckpt", 409)
    assert_ranks_come_back(server, version, ranks)
    rules = [{"match": "w", "split": ["x"], "uneven": uneven}]
    server.put_layout(uneven, {"mesh": [["x", 4]], "rules": rules})
    assert_identical(server.weights(version, f"from={uneven}"), {"w": whole})
    server.put_layout("pair", {"mesh": [["x", 2]], "rules": []})
    server.get(f"{version}/weights.ckpt?from=pair", 409)


def test_one_element_cut_over_several_ranks_comes_from_its_holder(server, version):
    rules = [{"match": "*", "split": ["x"], "uneven": "ceil"}]
    server.put_layout("thin", {"mesh": [["x", 3]], "rules": rules})
    server.put_layout("copies", {"mesh": [["x", 3]], "rules": []})
    whole = patterned_model({"one": (1,), "three": (3,)})
    ranks = [{name: value[rank : rank + 1] for name, value in whole.items()} for rank in range(3)]
    publish(server, version, rank_files(ranks, "rank_{}/a.safetensors"), "layout=thin&ranks=3")
    assert_identical(server.weights(version, "layout=copies&rank=2"), whole)
    assert_ranks_come_back(server, version, ranks)


def test_local_layer_numbers_are_never_merged_quietly(server, version):
    counts = [8, 8, 7, 7]
    whole = patterned_model({f"layers.{i}.w": (2,) for i in range(30)})
    whole |= {f"layers.{i}.scale": np.array(i) for i in range(30)}
    ranks = [
        {
            f"layers.{i}.{leaf}": whole[f"layers.{sum(counts[:stage]) + i}.{leaf}"]
            for i in range(count)
            for leaf in ("w", "scale")
        }
        for stage, count in enumerate(counts)
    ]
    layers = {"match": "layers.*.", "per_stage": counts}
    stages = {"mesh": [["tp", 1]], "stages": 4, "rules": []}
    server.put_layout("global", stages | {"layers": layers})
    server.put_layout("local", stages | {"layers": layers | {"local_numbers": True}})

    refuse(server, version, rank_files(ranks), "layout=global&ranks=4")
    assert warning_codes(server.post(f"{version}/commit?ranks=4").json()) == {"replicas_differ"}
    assert_identical(server.weights(version, "from=local"), whole)

    assert publish(server, f"{version}2", rank_files(ranks), "layout=local&ranks=4") == set()
    assert server.get(f"{version}2").json()["values"]["layers.29.scale"] == 29
    assert_ranks_come_back(server, f"{version}2", ranks)

    lost = refuse(server, f"{version}3", rank_files(ranks[:3]), "layout=local&allow_missing=ranks")
    assert lost["missing_ranks"] == [3]


def test_heads_repeated_inside_a_fused_tensor_are_read_once(server, version):
    whole = patterned("qkv", (12, 2))
    q, k, v = np.split(whole, [8, 10])
    ranks = [{"qkv": np.concatenate([part, k, v])} for part in np.split(q, 4)]
    rule = {"match": "qkv", "split": ["tp"], "parts": [8, 2, 2], "unit": 2, "repeat": True}
    server.put_layout("fused", {"mesh": [["tp", 4]], "rules": [rule]})
    codes = publish(server, version, rank_files(ranks), "layout=fused&ranks=4")
    assert codes == set()
    assert_identical(server.weights(version), {"qkv": whole})


def test_random_operator_state_stays_each_ranks_own(server, version):
    records = [ckpt.record("random_op", [], "random_op", bytes([rank]) * 9) for rank in range(4)]
    files = job()
    for rank, record in enumerate(records):
        files[f"rank_{rank}/net.ckpt"] += record
    assert publish(server, version, files) == {"replicas_differ"}
    assert records[2] in server.get(f"{version}/weights.ckpt?layout=source&rank=2").content
    assert_identical(server.weights(version, "exclude=random_op"), WEIGHTS)
