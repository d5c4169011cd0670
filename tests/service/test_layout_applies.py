"""A layout or name map that does not apply to a model is refused, and one that does is not."""

import itertools

import numpy as np
import pytest

from support import st, tar
from support.tensors import patterned_model

MODEL = patterned_model(
    {"layers.0.fc.weight": (8, 4), "layers.1.out.weight": (8, 4), "norm.bias": (8,)}
) | {"global_step": np.array([7], np.int32)}
FC, OUT, NORM = "layers.0.fc.weight", "layers.1.out.weight", "norm.bias"
REST = {"match": "*"}
NUMBERS = itertools.count()


def rows(match, **more):
    return {"match": match, "split": ["tp"], **more}


def columns(match):
    return {"match": match, "split": [None, "tp"]}


def rules(*listed, size=2, **more):
    return {"mesh": [["tp", size]], "rules": list(listed), **more}


@pytest.fixture(scope="module")
def server(shared_server):
    shared_server.put("r/v", st.dumps(MODEL))
    return shared_server


def stored(server, document, kind="layouts"):
    name = f"d{next(NUMBERS)}"
    server.put(f"/v1/{kind}/{name}", json=document)
    return name


def assert_refused(server, path, words):
    problem = server.get(path, 422).json()
    assert problem["code"] == "impossible" and words in problem["detail"]


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        (rules(rows(".*weight")), "no rule matches"),
        (rules(rows("fc.weight"), REST), "no rule matches"),
        (rules({"match": "head", "stage": 1}, size=1, stages=2), "no rule matches"),
        ({"net.fc.weight": [[2], [0, -1], [], 0]}, "names no tensor"),
        (rules(rows(FC), rows("*.out.wieght")), "rule 2 ('*.out.wieght') matches no"),
        (rules(rows(FC), columns(OUT + " ")), f"'{OUT}' has no rule"),
        (rules(rows("*.weight"), columns("*.out.weight")), "rule 2 ('*.out.weight') never"),
        (rules(rows("layers.*"), columns("*.out.weight"), REST), "never applies"),
        (rules(rows("*.weight"), {"match": OUT}), "never applies"),
        (rules(rows("*.weight"), rows(OUT, parts=[4, 4])), "never applies"),
        (rules(rows("*.weight"), rows(OUT, stage=1), stages=2), "never applies"),
        (rules(rows(FC), columns(FC)), "never applies"),
        (rules(REST, rows("*")), "never applies"),
        (rules(rows("*.weight"), layers={"match": "h.*.", "per_stage": [1, 1]}), '"layers"'),
    ],
)
def test_every_view_refuses_what_does_not_apply_and_plan_says_why(server, layout, words):
    cut = f"layout={stored(server, layout)}"
    assert words in server.get(f"r/v/plan?{cut}&rank=1").json()["refusal"]
    for view in ("weights.ckpt?", "tensors?", f"tensors/{FC}?", f"weights.ckpt?include={FC}&"):
        assert_refused(server, f"r/v/{view}{cut}&rank=1", words)
    assert_refused(server, f"r/v/weights.tar?pack=ranks&{cut}", words)


@pytest.mark.parametrize(
    ("layout", "shapes", "unmatched"),
    [
        (rules(rows("absent"), size=1), [(8, 4), (8, 4), (8,)], ["absent"]),
        (rules(REST), [(8, 4), (8, 4), (8,)], []),
        (rules(rows("absent"), {"match": NORM}, REST), [(8, 4), (8, 4), (8,)], ["absent"]),
        (rules(), [(8, 4), (8, 4), (8,)], []),
        (rules({"match": "absent", "split": []}), [(8, 4), (8, 4), (8,)], ["absent"]),
        (rules(rows(FC)), [(4, 4), (8, 4), (8,)], []),
        (rules(rows(FC), rows("absent"), REST), [(4, 4), (8, 4), (8,)], ["absent"]),
        (rules(rows("*.weight"), columns("absent")), [(4, 4), (4, 4), (8,)], ["absent"]),
        (rules(rows("*.weight"), rows(NORM), rows("x")), [(4, 4), (4, 4), (4,)], ["x"]),
        (rules(rows("*.weight"), rows(OUT), rows(OUT)), [(4, 4), (4, 4), (8,)], []),
        (rules(columns(FC), columns(OUT), rows("*.weight")), [(8, 2), (8, 2), (8,)], []),
        ({FC: [[2], [0, -1], [], 0], "absent": [[2], [0], [], 0]}, [(4, 4), (8, 4), (8,)], []),
    ],
)
def test_a_layout_that_leaves_no_doubt_is_served(server, layout, shapes, unmatched):
    query = f"layout={stored(server, layout)}&rank=0"
    share = server.weights("r/v", query)
    for name, shape in zip((FC, OUT, NORM), shapes, strict=True):
        assert np.array_equal(share[name], MODEL[name][tuple(map(slice, shape))])
    assert list(server.weights("r/v", f"{query}&include={NORM}")) == [NORM]
    plan = server.get(f"r/v/plan?{query}&include={NORM}").json()
    assert (plan["refusal"], plan["unmatched_layout_rules"]) == (None, unmatched)


def test_a_rule_applies_through_optimizer_state_and_new_names(server):
    server.put("state/v", st.dumps({f"adam_m.{FC}": MODEL[FC]}))
    share = server.weights("state/v", f"layout={stored(server, rules(rows(FC)))}&rank=1")
    assert np.array_equal(share[f"adam_m.{FC}"], MODEL[FC][4:])
    renamed = f"name_map={stored(server, {FC: 'new'}, 'name-maps')}"
    new, old = (f"layout={stored(server, rules(rows(name)))}&rank=1" for name in ("new", FC))
    assert np.array_equal(server.weights("r/v", f"{new}&{renamed}")["new"], MODEL[FC][4:])
    assert_refused(server, f"r/v/weights.ckpt?{new}", "no rule matches")
    assert_refused(server, f"r/v/weights.ckpt?{old}&{renamed}", "no rule matches")


def test_a_name_map_must_match_some_tensor_of_the_whole_model(server):
    foreign = f"name_map={stored(server, {'net.*': 'model.*'}, 'name-maps')}"
    for view in ("weights.ckpt?", "files.tar?", f"tensors/{FC}?", "weights.tar?pack=unified&"):
        assert_refused(server, f"r/v/{view}{foreign}", "name map")
    assert "name map" in server.get(f"r/v/plan?{foreign}").json()["refusal"]
    for keys in ({}, {FC: FC}, {FC: "new", "absent": "x"}):
        query = f"name_map={stored(server, keys, 'name-maps')}&include={NORM}"
        assert list(server.weights("r/v", query)) == [NORM]


def test_a_folders_name_map_may_be_for_one_of_its_models(server):
    files = {"a/model.safetensors": {FC: MODEL[FC]}, "b/model.safetensors": {OUT: MODEL[OUT]}}
    server.put("two/v", tar.dumps({path: st.dumps(held) for path, held in files.items()}))
    name_map = stored(server, {FC: "new"}, "name-maps")
    folder = tar.loads(server.get(f"two/v/files.tar?name_map={name_map}").content)
    assert [list(st.loads(folder[path])) for path in files] == [["new"], [OUT]]


def test_a_source_with_a_mistyped_rule_does_not_halve_a_tensor_of_zeros(server):
    zeros = np.zeros((4, 4), np.float32)
    ranks = [{FC: half, OUT: zeros} for half in np.split(MODEL[FC], 2)]
    wrong = stored(server, rules(rows(FC), rows("*.out.wieght")))
    folder = tar.dumps({f"rank_{i}/m.safetensors": st.dumps(held) for i, held in enumerate(ranks)})
    problem = server.put(f"job/v?layout={wrong}&ranks=2", folder, 409).json()
    assert problem["code"] == "layout_mismatch" and "wieght" in problem["detail"]
    server.post(f"job/v/commit?layout={stored(server, rules(rows('*')))}&ranks=2")
    assert server.weights("job/v")[OUT].shape == (8, 4)
    assert "wieght" in server.get(f"job/v/weights.ckpt?from={wrong}", 409).json()["detail"]
