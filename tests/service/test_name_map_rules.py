"""Name maps that a user writes as rules, compared with numpy."""

import itertools
import json
import random

import numpy as np
import pytest

from support import st, tar
from support.tensors import assert_identical, patterned, patterned_model

NUMBERS = itertools.count()


@pytest.fixture
def mapped(shared_server):
    """Stores a model and a map, and gives the path of the view."""

    def store(tensors, document, config=None):
        name = f"m{next(NUMBERS)}"
        files = {"model.safetensors": st.dumps(tensors)}
        files |= {"config.json": json.dumps(config).encode()} if config else {}
        shared_server.put(f"r/{name}", tar.dumps(files))
        document = document if isinstance(document, dict) else {"rules": document}
        shared_server.put(f"/v1/name-maps/{name}", json=document)
        return f"r/{name}/weights.safetensors?name_map={name}"

    return store


A = patterned("a", [12, 4])
PAIR = {"name": "a", "groups": 6}
LAYERS = {"counts": {"layer": 2, "expert": 3}}
BLOCKS = {f"l{i}.e{j}": A[6 * i + 2 * j :][:2] for i in range(2) for j in range(3)}


@pytest.mark.parametrize(
    "stored, document, wanted",
    [
        ({"a": A}, [{"from": "a", "to": ["x", "y"]}], {"x": A[:6], "y": A[6:]}),
        ({"a": A}, [{"from": PAIR, "to": ["x", "y"]}], {"x": A[::2], "y": A[1::2]}),
        (
            {"a": A},
            [{"from": PAIR, "to": "a", "shape": [[6, 6], None]}],
            {"a": np.concatenate([A[::2], A[1::2]])},
        ),
        (
            {"a": A},
            [{"from": {"name": "a", "groups": 2}, "to": ["x", "y"], "shape": [12, [2, 2]]}],
            {"x": A[:, ::2], "y": A[:, 1::2]},
        ),
        (
            {"a": A},
            [{"from": PAIR, "to": {"name": "b", "transposed": True}, "shape": [[6, 6], 4]}],
            {"b": np.concatenate([A[::2], A[1::2]]).T},
        ),
        (
            {"n.a": A, "other": A},
            [{"from": {"name": "*.(a|b)", "transposed": True}, "to": "t.*"}],
            {"t.n": A.T, "other": A},
        ),
        (
            {"a": A.reshape(2, 3, 2, 4)},
            LAYERS | {"rules": [{"from": "a", "to": "l{layer}.e{expert}"}]},
            BLOCKS,
        ),
        (
            {"a": A},
            LAYERS
            | {"rules": [{"from": {"name": "a", "stacked": "rows"}, "to": "l{layer}.e{expert}"}]},
            BLOCKS,
        ),
        (
            {"a": A, "a.exp_avg": -A, "a.step": np.array(3.0)},
            [{"from": "a", "to": ["x", "y"]}],
            {"x": A[:6], "y": A[6:], "x.exp_avg": -A[:6], "y.exp_avg": -A[6:]}
            | dict.fromkeys(["x.step", "y.step"], np.array(3.0)),
        ),
    ],
    ids=["halves", "rows", "regroup", "columns", "turned", "choice", "stack", "flat", "state"],
)
def test_a_rule_gives_what_numpy_does_and_its_reverse_undoes_it(
    shared_server, mapped, stored, document, wanted
):
    document = document if isinstance(document, dict) else {"rules": document}
    assert_identical(st.loads(shared_server.get(mapped(stored, document)).content), wanted)
    back = mapped(wanted, document | {"reverse": True})
    assert_identical(st.loads(shared_server.get(back).content), stored)


def random_side(chance, letter, blocks):
    """One side of a rule for two layers of parts, and the tensors that it describes."""
    apart, turned = chance.random() < 0.3, chance.random() < 0.5
    groups, stacked = chance.choice([1, 2, 6]), chance.choice([None, "rows", "dimensions"])
    if not apart:
        fused = [np.hstack([p.reshape(groups, -1) for p in parts]) for parts in blocks]
        blocks = [[block.reshape(-1, blocks[0][0].shape[1])] for block in fused]
    names = [f"{letter}{i}" + ("" if stacked else ".{layer}") for i in range(len(blocks[0]))]
    tensors = {}
    for i, name in enumerate(names):
        layers = [parts[i].T if turned else parts[i] for parts in blocks]
        if stacked:
            tensors[name] = np.concatenate(layers) if stacked == "rows" else np.stack(layers)
        else:
            tensors |= {name.format(layer=n): value for n, value in enumerate(layers)}
    side = {"name": names} if apart else {"name": names[0], "groups": groups}
    return side | {"transposed": turned, "stacked": stacked or "dimensions"}, tensors


@pytest.mark.parametrize("seed", range(30))
def test_random_rules_and_their_slices_are_what_numpy_gives(shared_server, mapped, seed):
    chance = random.Random(seed)
    rows = [6 * chance.randint(1, 3) for _ in range(chance.randint(2, 3))]
    width = chance.choice([1, 5, 6])
    blocks = [[patterned(f"{n}.{i}", [r, width]) for i, r in enumerate(rows)] for n in range(2)]
    while True:
        (source, stored), (target, wanted) = (random_side(chance, x, blocks) for x in "ab")
        if "{layer}" in f"{source}{target}":
            break
    rule = {"from": source, "to": target, "shape": [rows, width]}
    path = mapped(stored, {"counts": {"layer": 2}, "rules": [rule]})
    assert_identical(st.loads(shared_server.get(path).content), wanted)
    items, values = [], b""
    for name in sorted(wanted) * 10:
        bounds = [sorted(chance.choices(range(size + 1), k=2)) for size in wanted[name].shape]
        items.append({"tensor": name, "slice": ",".join(f"{a}:{b}" for a, b in bounds)})
        values += wanted[name][tuple(slice(*bound) for bound in bounds)].astype("f2").tobytes()
    path = path.replace("weights.safetensors", "slices") + "&dtype=f16"
    assert shared_server.post(path, json={"slices": items}).content == values


def test_an_empty_share_of_a_fused_tensor_is_cast_like_the_others(shared_server, mapped):
    rule = {"match": "x", "split": ["tp"], "uneven": "ceil"}
    shared_server.put_layout("three", {"mesh": [["tp", 3]], "rules": [rule]})
    path = mapped({"a": A[:1], "b": A[1:2]}, [{"from": ["a", "b"], "to": "x"}])
    served = shared_server.get(f"{path}&layout=three&rank=2&dtype=f16")
    assert_identical(st.loads(served.content), {"x": A[:0].astype("f2")})


def test_large_tensors_move_across_blobs_and_read_blocks(shared_server, mapped):
    stored = patterned_model({"gate": [1100, 1031], "up": [1100, 1031], "fused": [2200, 1031]})
    rules = [
        {"from": ["gate", "up"], "to": {"name": "turned", "transposed": True, "groups": 1100}},
        {"from": {"name": "fused", "groups": 1100}, "to": ["even", "odd"]},
    ]
    turned = np.stack([stored["gate"], stored["up"]], 1).reshape(2200, -1).T
    wanted = {"turned": turned, "even": stored["fused"][::2], "odd": stored["fused"][1::2]}
    assert_identical(st.loads(shared_server.get(mapped(stored, rules)).content), wanted)


@pytest.mark.parametrize(
    "formula, rows",
    [
        ("2 + n * 2 - 1", 7),
        ("(n + 1) / 2 % 5", 2),
        ("absent or zero or n", 3),
        ("n and twice", 6),
        ("kind == 'x' and not n in few and 4 or 5", 5),
        ("n >= 3 and n <= 3 and n != 4 and n < 4 and n > 2 and absent == null and 9", 9),
        ("zero and 1 / zero or 1", 1),
        ("'moe' in model and not 'x' in model and 4 or 5", 4),
        ("'factor' in rope and not 'base' in rope and 4 or 5", 4),
        ("dropout or nothing or n", 3),
        ("dropout == 0 and epsilon and few == same and 4 or 5", 4),
    ],
)
def test_formulas_read_the_config_as_python_would(shared_server, mapped, formula, rows):
    rule = {"from": {"name": "a", "padded": 4}, "to": "a", "shape": [formula, None]}
    config = {"n": 3, "zero": 0, "kind": "x", "few": [1, 3], "same": [1, 3], "model": "qwen3_moe"}
    config |= {"rope": {"factor": 2}, "nothing": {}, "dropout": 0.0, "epsilon": 1e-6}
    path = mapped({"a": A}, {"sizes": {"twice": "2 * n"}, "rules": [rule]}, config)
    assert_identical(st.loads(shared_server.get(path).content), {"a": A[:rows]})


SPLIT = {"from": "f.weight", "to": ["x.weight", "y.weight"]}


@pytest.mark.parametrize(
    "stored, document, status, words",
    [
        ({"a": A}, [{"from": "a", "to": ["x", "y"], "shape": [[6, 4], 4]}], 422, "[10, 4]"),
        ({"a": A}, [{"from": "a", "to": list("vwxyz")}], 422, "rows over"),
        ({"a": A}, [{"from": {"name": "a", "groups": 4}, "to": ["x", "y"]}], 422, "rows over"),
        ({"a": A}, [{"from": {"name": "a", "padded": 8}, "to": "a", "shape": [9, 4]}], 422, "of 8"),
        ({"a": A[0]}, [{"from": {"name": "a", "transposed": True}, "to": "a"}], 422, "no matrix"),
        ({"a": A}, [{"from": ["a", "b"], "to": "x"}], 422, 'needs "b"'),
        ({"a": A, "b": A.astype("f2")}, [{"from": ["a", "b"], "to": "x"}], 422, "differ in type"),
        ({"a": A}, [{"from": "b", "to": "x"}], 422, "no rule"),
        ({"a": A, "x": A}, [{"from": "a", "to": ["x", "y"]}], 409, "'x'"),
        ({"a": A, "b": A}, [{"from": "(a|b)", "to": "x"}], 409, "'x'"),
        ({"f.weight": A, "f.weight_scale": A}, [SPLIT], 422, "f.weight_scale"),
        ({"f.weight": A, "f.bias": A[:, 0]}, [SPLIT, {"from": "*", "to": "*"}], 422, "f.bias"),
        (
            {"a": A},
            {"sizes": {"n": "n"}, "rules": [{"from": "a", "to": "a", "when": "n"}]},
            422,
            "itself",
        ),
    ],
)
def test_a_map_that_does_not_fit_is_refused_by_name(
    shared_server, mapped, stored, document, status, words
):
    assert words in shared_server.get(mapped(stored, document), status).json()["detail"]


def test_a_scale_moves_by_a_rule_of_its_own_and_is_never_cast(shared_server, mapped):
    scale = patterned("scale", [12, 1])
    rules = [SPLIT, {"from": "f.weight_scale", "to": ["x.weight_scale", "y.weight_scale"]}]
    path = mapped({"f.weight": A, "f.weight_scale": scale}, rules)
    served = st.loads(shared_server.get(f"{path}&dtype=f16").content)
    wanted = {"y.weight": A[6:].astype("f2"), "y.weight_scale": scale[6:]}
    assert_identical({name: served[name] for name in wanted}, wanted)


@pytest.mark.parametrize("route", ["files.tar", "stats"])
def test_what_goes_by_stored_tensors_takes_no_rules(shared_server, mapped, route):
    path = mapped({"f.weight": A}, [SPLIT]).replace("weights.safetensors", route)
    assert "with rules" in shared_server.get(path, 422).json()["detail"]


def test_a_plain_map_may_still_rename_a_tensor_called_rules(shared_server, mapped):
    served = shared_server.get(mapped({"rules": A}, {"rules": "laws"}))
    assert_identical(st.loads(served.content), {"laws": A})


@pytest.mark.parametrize(
    "rule, words",
    [
        ({"from": "a"}, '"to"'),
        ({"from": "a", "to": "b", "shap": [1]}, "shap"),
        ({"from": "a.{layer}", "to": "b"}, "counts"),
        ({"from": "a.*", "to": "b"}, "stars"),
        ({"from": "(a|b", "to": "b"}, "closed"),
        ({"from": ["a", "b"], "to": ["x", "y", "z"]}, "equally long"),
        ({"from": "a", "to": ["x", "y"], "shape": [4]}, "equally long"),
        ({"from": {"name": "a", "groups": 2}, "to": "b"}, "several parts"),
        ({"from": {"name": "a", "padded": 2}, "to": "b"}, "number of rows"),
        ({"from": "a", "to": "b", "when": "1 +"}, "too early"),
        ({"from": "a", "to": "b", "when": "(" * 500}, "deeply"),
        ({"from": "(a|b)" * 100, "to": "b"}, "at most"),
    ],
)
def test_a_malformed_rule_is_refused_when_it_is_stored(shared_server, rule, words):
    reply = shared_server.put("/v1/name-maps/bad", status=(413, 422), json={"rules": [rule]})
    assert "rule 1" in reply.json()["detail"] and words in reply.json()["detail"]
