"""Optimizer state follows its weight through layouts and name maps, against numpy's cuts."""

import json

import numpy as np
import pytest

from support import archives, backends, pinned_views, st
from support.server import ROOT
from support.tensors import assert_identical, patterned, patterned_model

FIXTURE = ROOT / "tests/fixtures/optimizer_state"
NAMINGS = [
    ("{}", "adam_m.{}"),
    ("{}", "moments.{}"),
    ("{}", "muon_m.{}"),
    ("{}", "pma_weight_ema.{}"),
    ("{}", "{}.exp_avg"),
    ("{}", "optimizer.state.{}.sum"),
    ("model.{}", "optimizer.state.{}.exp_avg"),
]


def assert_both_ways(server, layout, whole, ranks):
    server.put_layout("job", layout)
    server.put("run/whole", st.dumps(whole))
    server.put_ranks("run/cut", ranks, "safetensors")
    server.post(f"run/cut/commit?layout=job&ranks={len(ranks)}", 201)
    server.restart()
    assert_identical(server.weights("run/cut"), whole)
    assert_identical(server.weights("run/cut", "from=job"), whole)
    for rank, tensors in enumerate(ranks):
        assert_identical(server.weights("run/whole", f"layout=job&rank={rank}"), tensors)
        assert_identical(server.weights("run/cut", f"layout=source&rank={rank}"), tensors)


@pytest.mark.parametrize(("weight", "state"), NAMINGS)
def test_state_takes_its_weight_s_cut_stage_number_and_parts(server, weight, state):
    rules = {
        "mesh": [["tp", 2]],
        "layers": {"match": weight.format("h.*."), "per_stage": [1, 1], "local_numbers": True},
        "rules": [
            {"match": weight.format("h.*.fused"), "split": ["tp"], "parts": [4, 2]},
            {"match": weight.format("head"), "split": [None, "tp"], "stage": 1},
            {"match": "*"},
        ],
    }
    whole, ranks = {}, [{}, {}, {}, {}]
    for form in (weight, state):
        whole |= patterned_model(
            {form.format(n): (6, 4) for n in ("h.0.fused", "h.1.fused", "head")}
        )
        for stage, tp in np.ndindex(2, 2):
            fused = whole[form.format(f"h.{stage}.fused")]
            ranks[2 * stage + tp][form.format("h.0.fused")] = fused[[2 * tp, 2 * tp + 1, 4 + tp]]
            ranks[2 + tp][form.format("head")] = np.hsplit(whole[form.format("head")], 2)[tp]
    assert_both_ways(server, rules, whole, ranks)


@pytest.mark.parametrize(("weight", "state"), NAMINGS)
def test_state_takes_its_weight_s_entry_in_a_strategy(server, weight, state):
    strategy = {
        weight.format("a"): [[2], [0, -1], [], 0, 0, 0, [0]],
        weight.format("b"): [[2], [-1, 0], [], 0, 0, 0, [1]],
    }
    whole, ranks = {}, [{}, {}, {}, {}]
    for form in (weight, state):
        for stage, name in enumerate(map(form.format, "ab")):
            whole[name] = patterned(name, (4, 4))
            for tp, piece in enumerate(np.split(whole[name], 2, axis=stage)):
                ranks[2 * stage + tp][name] = piece
    assert_both_ways(server, strategy, whole, ranks)


@pytest.mark.parametrize("axis", [0, 1])
def test_state_of_another_shape_is_cut_only_where_it_has_its_weight_s_dimension(server, axis):
    rules = {
        "mesh": [["tp", 2]],
        "stages": 2,
        "rules": [{"match": "*w*", "split": [None] * axis + ["tp"], "stage": 1}],
    }
    # For each name its shape, and where it has the weight's rows and its columns.
    forms = {
        "w": ((4, 4), 0, 1),
        "exp_avg_sq_row_w": ((4,), 0, None),
        "exp_avg_sq_col_w": ((4,), None, 0),
        "w.row_var": ((4, 1), 0, None),
        "w.col_var": ((1, 4), None, 1),
        "exp_avg_sq_w": ((1,), None, None),
        "w.exp_avg": ((16,), None, None),
        "w.step": ((), None, None),
    }
    whole, ranks = patterned_model({name: form[0] for name, form in forms.items()}), [{}, {}]
    ranks += [
        {
            name: value if (at := forms[name][1 + axis]) is None else np.split(value, 2, at)[tp]
            for name, value in whole.items()
        }
        for tp in range(2)
    ]
    whole["epoch"] = patterned("epoch", ())
    assert_both_ways(server, rules, whole, [rank | {"epoch": whole["epoch"]} for rank in ranks])


@pytest.mark.parametrize(
    "layout",
    [
        {"mesh": [["tp", 2]], "rules": [{"match": "*.weight", "split": ["tp"]}]},
        {"fc.weight": [[2], [0, -1], [], 0]},
    ],
)
def test_state_that_was_saved_whole_is_not_joined(server, layout):
    whole = patterned_model({name + "fc.weight": (4, 3) for name in ("", "adam_m.", "adam_v.")})
    cut = ["fc.weight", "adam_v.fc.weight"]
    server.put_layout("job", layout)
    server.put_ranks("run/v", [whole | {n: whole[n][r : r + 2] for n in cut} for r in (0, 2)])
    server.post("run/v/commit?layout=job&ranks=2", 201)
    server.restart()
    assert_identical(server.weights("run/v"), whole)


def test_a_rule_of_its_own_wins_and_a_weight_that_looks_like_state_follows_nothing(server):
    rules = {
        "mesh": [["tp", 2]],
        "rules": [
            {"match": "fc", "split": ["tp"]},
            {"match": "0.weight", "split": ["tp"]},
            {"match": "adam_v.*", "split": [None, "tp"]},
            {"match": "*"},
        ],
    }
    names = ["fc", "adam_v.fc", "linear.fc", "moments.0.weight"]
    whole = patterned_model(dict.fromkeys(names, (2, 2)))
    ranks = [
        whole | {"fc": whole["fc"][[r]], "adam_v.fc": whole["adam_v.fc"][:, [r]]} for r in (0, 1)
    ]
    assert_both_ways(server, rules, whole, ranks)


def test_a_layer_number_is_not_guessed(server):
    layers = {"match": "h.*.", "per_stage": [1, 1], "local_numbers": True}
    server.put_layout("job", {"layers": layers})
    server.put_ranks("run/v", [patterned_model({"moments.h.0.w": (2,)}, step=r) for r in (0, 1)])
    assert "in doubt" in server.post("run/v/commit?layout=job&ranks=2", 409).json()["detail"]


@pytest.mark.parametrize(("weight", "state"), NAMINGS)
def test_state_is_renamed_with_its_weight_and_then_cut_with_it(server, weight, state):
    whole = patterned_model({weight.format("old.3"): (4,), state.format("old.3"): (4,)})
    value, new = whole[state.format("old.3")], state.format("new.3")
    server.put("run/v", st.dumps(whole))
    server.put("/v1/name-maps/m", json={weight.format("old.*"): weight.format("new.*"), "*": "x*"})
    rules = [{"match": weight.format("new.3"), "split": ["tp"]}]
    server.put_layout("tp", {"mesh": [["tp", 2]], "rules": rules})
    assert set(server.weights("run/v", "name_map=m")) == {weight.format("new.3"), new}
    alone = f"name_map=m&layout=tp&rank=1&include={state.format('*')}"
    assert_identical(server.weights("run/v", alone), {new: value[2:]})
    one = server.get(f"run/v/tensors/{new}?name_map=m&layout=tp&rank=1")
    assert one.content == value[2:].tobytes()


def test_a_key_of_its_own_renames_state(server):
    server.put("run/v", st.dumps(patterned_model({"w": (4,), "adam_m.w": (4,)})))
    server.put("/v1/name-maps/m", json={"w": "u", "adam_m.*": "first.*"})
    assert set(server.weights("run/v", "name_map=m")) == {"u", "first.w"}


def test_a_stored_version_keeps_the_reading_of_its_commit(launch, tmp_path):
    archives.unpack(FIXTURE / "store.tar.gz", tmp_path)
    server = launch(home=tmp_path, backend=backends.LOCAL)
    pins = json.loads((FIXTURE / "pins.json").read_text())
    assert {path: pinned_views.observe(server, path) for path in pins} == pins
    assert server.weights("job/strategy", "replicas=first")["muon_m.w"].shape == (2, 3)
    # Naming the layout again reads the files as a new commit would.
    anew = server.weights("job/rules", "from=rules")
    pieces = [patterned(f"adam_m.h.0.w{rank}", (2, 3)) for rank in (2, 3)]
    assert np.array_equal(anew["adam_m.h.1.w"], np.concatenate(pieces))


def test_the_number_of_a_weight_is_not_taken_for_its_name(server):
    names = {
        "0.weight": "embed.weight",
        "optimizer_states.0.state.8.exp_avg": "net.optimizer_states.0.state.8.exp_avg",
        "optimizer.state.8.exp_avg": "net.optimizer.state.8.exp_avg",
        "3": "net.3",
        "optimizer.state.3.exp_avg": "optimizer.state.net.3.exp_avg",
    }
    tensors = patterned_model(dict.fromkeys(names, (4,)))
    server.put("run/v", st.dumps(tensors))
    server.put("/v1/name-maps/m", json={"0.*": "embed.*", "*": "net.*"})
    renamed = {new: tensors[old] for old, new in names.items()}
    assert_identical(server.weights("run/v", "name_map=m"), renamed)
