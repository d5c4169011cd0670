"""MindSpore strategies in every form, as source and as target, against cuts made with numpy."""

import dataclasses
import json
import random

import numpy as np
import pytest

from support import strategy as ms
from support import tar
from support.strategy import Cut
from support.tensors import assert_identical, patterned_model

SHAPE = (72, 24)
MATRICES = [(2,), (3,), (2, 2), (2, 3), (3, 2), (2, 1, 2), (2, 2, 2)]


def random_strategy(rng, names, stages):
    matrix, strategy = rng.choice(MATRICES), {}
    for number, name in enumerate(names):
        dims = [[], []]
        for axis in rng.sample(range(len(matrix)), rng.randint(0, len(matrix))):
            rng.choice(dims).append(axis)
        entries = tuple(tuple(axes) if len(axes) > 1 else (*axes, -1)[0] for axes in dims)
        cut = Cut(matrix, entries, stages=(number % stages,))
        replicas = cut.rank_grid().shape[-1]
        groups = [0, -1, *(size for size in (2, 3) if replicas % size == 0)]
        strategy[name] = dataclasses.replace(cut, optimizer=rng.choice(groups))
    return strategy


def stage_files(strategy, encode, suffix):
    """One file for each rank, beside group files, as a job leaves them."""
    files = {"group/rank_0.ckpt": ms.group_file([0, 1])}
    for rank in reversed(range(ms.rank_count(strategy))):
        files[f"./rank_{rank}.{suffix}"] = encode(strategy, rank // ms.stage_size(strategy))
    return tar.dumps(files)


def json_with_shapes(strategy, stage=None):
    return ms.as_json(strategy, stage, dict.fromkeys(strategy, SHAPE))


FORMS = {
    "protobuf": ms.as_protobuf,
    "json": json_with_shapes,
    "dict": ms.as_predict_dict,
    "protobuf-tar": lambda strategy: stage_files(strategy, ms.as_protobuf, "ckpt"),
    "json-tar": lambda strategy: stage_files(strategy, json_with_shapes, "json"),
}


@pytest.fixture
def name(run):
    """A name for this test's run and layouts."""
    return run


def commit(server, name, body, ranks, status=201):
    server.put_layout(name, body)
    server.put_ranks(f"{name}/v", ranks)
    return server.post(f"{name}/v/commit?layout={name}&ranks={len(ranks)}", status).json()


def assert_ranks(server, name, layout, ranks):
    for rank, tensors in enumerate(ranks):
        assert_identical(server.weights(f"{name}/v", f"layout={layout}&rank={rank}"), tensors)


def assert_both_ways(server, name, body, tensors, ranks):
    commit(server, name, body, ranks)
    assert_identical(server.weights(f"{name}/v"), tensors)
    assert_ranks(server, name, name, ranks)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("form", FORMS)
def test_any_strategy_reshards_to_any_other(shared_server, name, form, seed):
    rng = random.Random(f"{form}{seed}")
    tensors = patterned_model({f"p{i}": SHAPE for i in range(16)}, "BF16")
    source = random_strategy(rng, tensors, stages=1 + seed)
    target = random_strategy(rng, tensors, stages=2 - seed)
    tensors["global_step"] = np.array([3], np.int32)
    commit(shared_server, name, FORMS[form](source), ms.shares(tensors, source))
    assert_identical(shared_server.weights(f"{name}/v"), tensors)
    shared_server.put_layout(f"{name}-target", FORMS[form](target))
    assert_ranks(shared_server, name, f"{name}-target", ms.shares(tensors, target))


@pytest.mark.parametrize("encode", [ms.as_protobuf, ms.as_json, ms.as_predict_dict])
def test_manual_splits_and_field_bands(shared_server, name, encode):
    strategy = {
        "manual": Cut((2, 2), (0, 1), rows=(17, 7)),
        "bands": Cut((4,), (0, -1), field=3),
    }
    tensors = patterned_model(dict.fromkeys(strategy, (24, 4)))
    assert_both_ways(shared_server, name, encode(strategy), tensors, ms.shares(tensors, strategy))


def test_optimizer_state_follows_its_parameter_without_an_entry(shared_server, name):
    listed = {"a": Cut((2, 2), (0, -1), -1), "b": Cut((2, 2), (-1, 1), 2, stages=(1,))}
    actual = listed | {"adam_m.a": listed["a"], "moment2.b": listed["b"]}
    tensors = patterned_model(dict.fromkeys(actual, (8, 4)))
    assert_both_ways(
        shared_server, name, ms.as_protobuf(listed), tensors, ms.shares(tensors, actual)
    )


@pytest.mark.parametrize("state", ["ax", "ax_", "exp_inf", "momentum_buf", "prev", "step_size"])
def test_the_state_of_asgd_adamax_sgd_and_rprop_follows_too(shared_server, name, state):
    listed = {"a": Cut((2, 2), (0, -1), -1)}
    actual = listed | {f"{state}.a": listed["a"]}
    tensors = patterned_model(dict.fromkeys(actual, (8, 4)))
    assert_both_ways(
        shared_server, name, ms.as_predict_dict(listed), tensors, ms.shares(tensors, actual)
    )


@pytest.mark.parametrize("optimizer", [0, -1], ids=["plain", "sharded"])
def test_gradient_accumulators_are_read_as_they_were_saved(shared_server, name, optimizer):
    listed = dict.fromkeys(["w", "accu_grads.w"], Cut((2, 2), (0, -1), -1))
    actual = listed | {"accu_grads.w": Cut((2, 2), (0, -1), optimizer)}
    tensors = patterned_model(dict.fromkeys(listed, (8, 3)))
    ranks = ms.shares(tensors, actual)
    commit(shared_server, name, ms.as_protobuf(listed), ranks)
    assert_identical(shared_server.weights(f"{name}/v"), tensors)
    assert_ranks(shared_server, name, "source", ranks)
    usual = listed | {"accu_grads.w": Cut((2, 2), (0, -1))}
    assert_ranks(shared_server, name, name, ms.shares(tensors, usual))


@pytest.mark.parametrize("last_map", [(0, -1), (-1, 0)], ids=["alike", "otherwise"])
def test_a_tensor_that_two_stages_share(shared_server, name, last_map):
    stages = [{"embed": Cut((2,), (0, -1))}, {"embed": Cut((2,), last_map, stages=(1,))}]
    tensors = patterned_model({"embed": (6, 4)})
    ranks = [ms.share(tensors, stages[rank // 2], rank) for rank in range(4)]
    files = {f"stage{i}.ckpt": ms.as_protobuf(stage, i) for i, stage in enumerate(stages)}
    assert_both_ways(shared_server, name, tar.dumps(files), tensors, ranks)


def test_a_pipeline_only_strategy_is_sized_by_the_job(shared_server, name):
    strategy = {"a": Cut((), (-1, -1)), "b": Cut((), (), stages=(1,))}
    tensors = patterned_model(dict.fromkeys(strategy, (3, 2)))
    stages = [{key: value} for key, value in tensors.items()]
    commit(shared_server, name, ms.as_protobuf(strategy), [stages[r // 3] for r in range(6)])
    assert_identical(shared_server.weights(f"{name}/v"), tensors)
    assert_ranks(shared_server, name, name, stages)
    assert_identical(shared_server.weights(f"{name}/v", "layout=source&rank=4"), stages[1])


@pytest.mark.parametrize("shapes", [[(4, 2), (3, 2)], [(4,), (4,)]], ids=["rows", "dimensions"])
def test_shards_that_contradict_the_strategy_are_named(shared_server, name, shapes):
    ranks = [patterned_model({"dense": shape}) for shape in shapes]
    problem = commit(shared_server, name, ms.as_protobuf({"dense": Cut((2,), (0, -1))}), ranks, 409)
    assert problem["code"] == "layout_mismatch" and "'dense'" in problem["detail"]


def test_a_missing_stage_is_named(shared_server):
    strategy = {f"w{stage}": Cut((2,), (0,), stages=(stage,)) for stage in range(3)}
    files = {f"{stage}.ckpt": ms.as_protobuf(strategy, stage) for stage in (0, 2)}
    reply = shared_server.put("/v1/layouts/gap", tar.dumps(files), 422)
    assert "not stage 1" in reply.json()["detail"]


def test_stage_files_come_back_as_one_merged_file(shared_server, name):
    strategy = {
        "a": Cut((2, 2), ((0, 1),)),
        "b": Cut((2, 2), (0, -1), -1, stages=(0, 1)),
        "c": Cut((2, 2), (1, -1), rows=(5, 3), stages=(1,)),
    }
    shared_server.put_layout(name, stage_files(strategy, ms.as_protobuf, "ckpt"))
    merged = ms.StrategyFile.FromString(
        shared_server.get(f"/v1/layouts/{name}?format=ckpt").content
    )
    assert merged.parameters == ms.StrategyFile.FromString(ms.as_protobuf(strategy)).parameters
    assert [operator.place.stage for operator in merged.operators] == [0, 1]

    layouts = shared_server.get(f"/v1/layouts/{name}?format=strategy-json").json()
    assert layouts["parallel_layout_item"]["0-a"].pop("nested_tensor_map") == [[0, 1]]
    expected = json.loads(ms.as_json(strategy))
    assert layouts["parallel_layout_item"] == expected["parallel_layout_item"]
