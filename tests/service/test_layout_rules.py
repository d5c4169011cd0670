"""JSON rules as source and as target, against cuts made with numpy."""

import itertools
import json
import random
import re

import numpy as np
import pytest

from support.server import ROOT, warning_codes
from support.tensors import assert_identical, patterned, patterned_model

MANUAL = (ROOT / "docs/layouts.md").read_text()
NUMBERS = itertools.count()


@pytest.fixture
def service(shared_server):
    return Service(shared_server)


class Service:
    """Stores layouts and versions under fresh names."""

    def __init__(self, server):
        self.server = server

    def layout(self, rules):
        name = f"rules{next(NUMBERS)}"
        self.server.put_layout(name, rules)
        return name

    def whole(self, tensors):
        version = f"run/v{next(NUMBERS)}"
        self.server.put_ranks(version, [tensors], "safetensors")
        self.server.post(f"{version}/commit?layout=replicated&ranks=1")
        return version

    def commit(self, rules, ranks, status=201, form="safetensors", query=""):
        version = f"run/v{next(NUMBERS)}"
        self.server.put_ranks(version, ranks, form)
        reply = self.server.post(f"{version}/commit?layout={self.layout(rules)}{query}", status)
        return version, reply.json()

    def assert_cut(self, version, rules, ranks):
        name = self.layout(rules)
        for rank, tensors in enumerate(ranks):
            assert_identical(self.server.weights(version, f"layout={name}&rank={rank}"), tensors)

    def assert_both_ways(self, rules, tensors, ranks):
        version, _ = self.commit(rules, ranks, query=f"&ranks={len(ranks)}")
        assert_identical(self.server.weights(version), tensors)
        self.assert_cut(version, rules, ranks)
        return version

    def refusal(self, version, rules):
        query = f"layout={self.layout(rules)}&rank=0"
        return self.server.get(f"{version}/weights.safetensors?{query}", 422).json()["detail"]


def tp(ranks, **options):
    return {"mesh": [["tp", ranks]], "rules": [{"match": "*", "split": ["tp"], **options}]}


def padded(value, length, dim=0):
    shape = list(value.shape)
    shape[dim] = length - shape[dim]
    return np.concatenate([value, np.zeros(shape, value.dtype)], dim)


def share_of_part(part, dim, index, count, rule):
    unit, uneven = rule.get("unit", 1), rule.get("uneven")
    units = np.arange(part.shape[dim]).reshape(-1, unit)
    if rule.get("repeat") and len(units) < count:
        chosen = np.repeat(units, count // len(units), 0)[index]
    elif uneven == "pad":
        length = rule.get("pad_to") or -(-len(units) // count) * count * unit
        return np.split(padded(part, length, dim), count, dim)[index]
    elif uneven == "ceil":
        step = -(-len(units) // count)
        chosen = units[index * step : (index + 1) * step]
    else:
        chosen = np.array_split(units, count)[index]
    return part.take(chosen.reshape(-1), dim)


def cut(tensors, layout):
    """Every rank's tensors, under rules that each match one name or everything."""
    sizes, ranks = dict(layout["mesh"]), []
    for coordinates in itertools.product(*map(range, sizes.values())):
        place, held = dict(zip(sizes, coordinates, strict=True)), {}
        for name, value in tensors.items():
            rule = next(rule for rule in layout["rules"] if rule["match"] in (name, "*"))
            for dim, entry in enumerate(rule["split"]):
                if entry is None:
                    continue
                axes = [entry] if isinstance(entry, str) else entry
                shape = [sizes[axis] for axis in axes]
                index = np.ravel_multi_index([place[axis] for axis in axes], shape)
                parts = np.split(value, np.cumsum(rule.get("parts", []))[:-1], dim)
                shares = [share_of_part(p, dim, index, int(np.prod(shape)), rule) for p in parts]
                value = np.concatenate(shares, dim)
                rule = {"uneven": rule.get("uneven") if rule.get("uneven") != "pad" else None}
            held[name] = value
        ranks.append(held)
    return ranks


def random_layout(rng, names):
    """Rules that fit tensors of the shape (48, 12, 24)."""
    rules = []
    for name in names:
        split = rng.choice([["a"], [["b", "a"]], ["b", "a"], ["a", None, "b"], [None, None, "b"]])
        length = 48 if split[0] else 24
        options = rng.choice(
            [
                {},
                {"parts": [length // 2] * 2},
                {"parts": [5, length - 6, 1], "uneven": rng.choice(["ceil", "balanced", "pad"])},
                {"unit": 8, "uneven": rng.choice(["ceil", "balanced"])},
                {"unit": 8, "uneven": "pad", "size": length},
                {"uneven": "pad", "pad_to": 72, "size": length},
                {"unit": length, "repeat": True, "size": length},
            ]
        )
        rules.append({"match": name, "split": split, **options})
    return {"mesh": [["a", rng.choice([1, 2, 3])], ["b", 2]], "rules": rules}


@pytest.mark.parametrize("seed", range(8))
def test_any_rules_reshard_to_any_other(service, seed):
    rng = random.Random(seed)
    tensors = patterned_model({f"t{i}": (48, 12, 24) for i in range(10)}, ["U8", "F64"][seed % 2])
    source, target = random_layout(rng, tensors), random_layout(rng, tensors)
    version = service.assert_both_ways(source, tensors, cut(tensors, source))
    service.assert_cut(version, target, cut(tensors, target))


def test_ranks_are_ordered_by_number_whatever_the_upload_order(service):
    tensors = patterned_model({"w": (26, 3)})
    ranks = list(enumerate(cut(tensors, tp(13))))
    random.Random(1).shuffle(ranks)
    version, _ = service.commit(tp(13), dict(ranks))
    assert_identical(service.server.weights(version), tensors)


def test_equal_shards_are_not_taken_for_replicas(service):
    version, _ = service.commit(tp(8), [{"w": np.ones((2, 3), "<f4")}] * 8)
    assert_identical(service.server.weights(version), {"w": np.ones((16, 3), "<f4")})


def test_one_changed_bit_in_a_replica_is_reported(service):
    rules = {"mesh": [["dp", 2], ["tp", 2]], "rules": [{"match": "*", "split": ["tp"]}]}
    ranks = cut(patterned_model({"dense": (4, 3)}, "U8"), rules)
    ranks[3]["dense"][1, 2] ^= 1
    version, manifest = service.commit(rules, ranks)
    assert "replicas_differ" in warning_codes(manifest)
    assert "dense" in service.server.get(f"{version}/weights.ckpt", 409).json()["detail"]


@pytest.mark.parametrize("form", ["ckpt", "safetensors"])
@pytest.mark.parametrize("uneven, ends", [("ceil", [2, 4, 6]), ("balanced", [2, 4, 5])])
def test_uneven_shards_are_exact_and_may_be_empty(service, form, uneven, ends):
    whole = patterned("w", (6, 3))
    ranks = [{"w": rows, "step": np.array(7)} for rows in np.split(whole, ends)]
    version, _ = service.commit(tp(4, uneven=uneven), ranks, form=form)
    assert_identical(service.server.weights(version), {"w": whole, "step": np.array(7)})
    query = f"layout={service.layout(tp(4, uneven=uneven))}&rank=3"
    assert_identical(service.server.weights(version, query, form), ranks[3])


def test_a_shard_with_no_ckpt_record_is_empty_only_if_the_size_says_so(service):
    whole = patterned("w", (6, 3))
    ranks = [{"w": rows} for rows in np.split(whole, 3)] + [{"step": np.array(1)}]
    assert '"size"' in service.commit(tp(4, uneven="ceil"), ranks, 409, "ckpt")[1]["detail"]
    service.commit(tp(4, uneven="ceil", size=7), ranks, 409, "ckpt")
    version, _ = service.commit(tp(4, uneven="ceil", size=6), ranks, form="ckpt")
    assert_identical(service.server.weights(version, "include=w"), {"w": whole})


def test_neighbours_share_a_kv_head_and_its_bias(service):
    tensors = patterned_model({"k.weight": (32, 5), "k.bias": (32,)})
    ranks = [{n: np.split(v, 4)[rank // 2] for n, v in tensors.items()} for rank in range(8)]
    service.assert_both_ways(tp(8, unit=8, repeat=True, size=32), tensors, ranks)


def test_a_cut_through_a_head_lists_the_sizes_that_fit(service):
    version = service.whole(patterned_model({"k.weight": (24, 5)}))
    detail = service.refusal(version, tp(8, unit=8, repeat=True))
    assert "k.weight" in detail and "sizes that fit: 1, 3, 6, 9" in detail


@pytest.mark.parametrize("parts", [[12, 12], [16, 4, 4]], ids=["gate and up", "qkv"])
def test_each_rank_holds_its_share_of_each_fused_part(service, parts):
    tensors = patterned_model({"fused.weight": (24, 5), "fused.bias": (24,)})
    version = service.assert_both_ways(
        tp(4, parts=parts), tensors, cut(tensors, tp(4, parts=parts))
    )
    service.assert_cut(version, tp(1, parts=parts), [tensors])
    service.assert_cut(version, tp(2, parts=parts), cut(tensors, tp(2, parts=parts)))


def test_fused_qkv_with_shared_heads_is_a_source_too(service):
    tensors, rules = patterned_model({"qkv": (16, 3)}), tp(4, parts=[8, 4, 4], unit=2, repeat=True)
    q, k, v = np.split(tensors["qkv"], [8, 12])
    heads = [(np.split(q, 4)[r], np.split(k, 2)[r // 2], np.split(v, 2)[r // 2]) for r in range(4)]
    service.assert_both_ways(rules, tensors, [{"qkv": np.concatenate(own)} for own in heads])


def test_parts_that_do_not_divide_are_refused_though_their_sum_does(service):
    version = service.whole(patterned_model({"fused": (6, 2)}))
    assert "sizes that fit: 1, 3" in service.refusal(version, tp(2, parts=[3, 3]))


def test_padding_is_dropped_and_made_afresh(service):
    whole = patterned("embed", (65535, 2), "F16")
    stale = np.concatenate([whole, np.ones((1, 2), whole.dtype)])
    ranks = [{"embed": rows} for rows in np.split(stale, 2)]
    version, _ = service.commit(tp(2, uneven="pad", size=65535), ranks)
    assert_identical(service.server.weights(version), {"embed": whole})
    for size, options, length in (2, {}, 65536), (8, {"pad_to": 1000}, 66000):
        expected = [{"embed": rows} for rows in np.split(padded(whole, length), size)]
        service.assert_cut(version, tp(size, uneven="pad", **options), expected)
    _, problem = service.commit(tp(2, uneven="pad"), ranks, 409)
    assert '"size"' in problem["detail"]


@pytest.mark.parametrize(
    "layers, held",
    [
        ({"per_stage": [8, 8, 7, 7]}, [range(8), range(8, 16), range(16, 23), range(23, 30)]),
        ({"per_stage": [2, 1, 1, 2], "segments": 2}, [[0, 1, 3], [2, 4, 5]]),
    ],
    ids=["plain", "interleaved"],
)
@pytest.mark.parametrize("local", [False, True])
def test_each_layer_lies_on_one_stage(service, layers, held, local):
    tensors = patterned_model({f"layers.{n}.w": (2, 2) for stage in held for n in stage})
    ranks = [
        {f"layers.{i if local else n}.w": tensors[f"layers.{n}.w"] for i, n in enumerate(stage)}
        for stage in held
    ]
    layers = {"match": "layers.*.", "local_numbers": local, **layers}
    service.assert_both_ways({"mesh": [], "stages": len(held), "layers": layers}, tensors, ranks)


def test_two_stages_that_both_name_layer_0_are_never_merged(service):
    ranks = [patterned_model({"layers.0.w": (2, 2)}, step=stage) for stage in range(2)]
    rules = {"mesh": [], "stages": 2}
    placed = rules | {"layers": {"match": "layers.*.", "per_stage": [1, 1]}}
    assert "local_numbers" in service.commit(placed, ranks, 409)[1]["detail"]
    version, _ = service.commit(rules, ranks)
    service.server.get(f"{version}/weights.safetensors", 409)


def test_missing_ranks_are_all_listed(service):
    ranks = cut(patterned_model({"w": (32, 2)}), tp(32))[:8]
    _, problem = service.commit(tp(32), ranks, 409, query="&ranks=32")
    assert problem["missing_ranks"] == list(range(8, 32))


def test_shards_that_contradict_the_rules_are_named(service):
    ranks = [{"w": patterned("w", (rows, 2))} for rows in (3, 2)]
    _, problem = service.commit(tp(2), ranks, 409)
    assert problem["code"] == "layout_mismatch" and "'w': rank 1" in problem["detail"]


def test_a_layout_may_have_a_bom_and_crlf_but_no_unknown_key(shared_server):
    text = json.dumps(tp(2), indent=1).replace("\n", "\r\n")
    shared_server.put("/v1/layouts/saved", text.encode("utf-8-sig"), 201)
    reply = shared_server.put("/v1/layouts/typo", json.dumps(tp(2, units=4)), 422)
    assert '"units"' in reply.json()["detail"]


def example(heading, manual=MANUAL):
    return json.loads(re.search(r"```json\n(.*?)```", manual.split(f"# {heading}\n")[1], re.S)[1])


def test_the_manuals_table_of_rows(service):
    lines = re.findall(r"^\| (\d+) \| `(.*)` \|(.*)\|$", MANUAL, re.M)
    assert len(lines) == 5
    for length, keys, cells in lines:
        values = [[0 if w == "zero" else int(w) + 1 for w in c.split()] for c in cells.split("|")]
        ranks = [{"w": np.array(own, np.int64)} for own in values]
        whole = {"w": np.arange(int(length)) + 1}
        service.assert_both_ways(tp(4, **json.loads(f"{{{keys}}}")), whole, ranks)


def megatron_layer(tensors, number, rank):
    """Each tensor's suffix, and what a tensor rank holds of it."""
    for name, value in tensors.items():
        suffix = name.removeprefix(f"decoder.layers.{number}.")
        if suffix == name:
            continue
        if "layer_norm" in suffix or suffix.endswith("fc2.bias"):
            yield suffix, value
        elif "fc1" in suffix:
            yield suffix, np.concatenate([np.split(half, 2)[rank] for half in np.split(value, 2)])
        else:
            yield suffix, np.split(value, 2, 0 if "qkv" in suffix else 1)[rank]


def test_the_manuals_megatron_layout(service):
    layer = {
        "self_attention.linear_qkv.layer_norm_weight": (32,),
        "self_attention.linear_qkv.weight": (64, 32),
        "self_attention.linear_qkv.bias": (64,),
        "self_attention.linear_proj.weight": (32, 32),
        "mlp.linear_fc1.weight": (48, 32),
        "mlp.linear_fc2.weight": (32, 24),
        "mlp.linear_fc2.bias": (32,),
    }
    ends, norm = (
        ["embedding.word_embeddings.weight", "output_layer.weight"],
        "decoder.final_layernorm.weight",
    )
    shapes = {
        f"decoder.layers.{n}.{name}": shape for n in range(4) for name, shape in layer.items()
    }
    tensors = patterned_model(shapes | dict.fromkeys(ends, (100, 32)) | {norm: (32,)}, "BF16")
    ranks = []
    for stage, rank in itertools.product(range(2), range(2)):
        held = {ends[stage]: np.split(padded(tensors[ends[stage]], 256), 2)[rank]}
        for local in range(2):
            own = megatron_layer(tensors, 2 * stage + local, rank)
            held |= {f"decoder.layers.{local}.{suffix}": value for suffix, value in own}
        ranks.append(held | ({norm: tensors[norm]} if stage else {}))
    service.assert_both_ways(example("Example: Megatron"), tensors, ranks)


def test_the_manuals_expert_layout(service):
    cuts = {
        "experts.gate_proj": ((8, 6, 4), lambda v, e, t: v[2 * e : 2 * e + 2, 3 * t : 3 * t + 3]),
        "experts.down_proj": (
            (8, 4, 6),
            lambda v, e, t: v[2 * e : 2 * e + 2, :, 3 * t : 3 * t + 3],
        ),
        "q_proj.weight": ((32, 4), lambda v, e, t: v[16 * t : 16 * t + 16]),
        "k_proj.weight": ((8, 4), lambda v, e, t: v),
        "o_proj.weight": ((4, 32), lambda v, e, t: v[:, 16 * t : 16 * t + 16]),
        "router.weight": ((8, 4), lambda v, e, t: v),
        "embed_tokens.weight": ((13, 4), lambda v, e, t: v[4 * e + 2 * t :][:2]),
    }
    cuts |= {"experts.up_proj": cuts["experts.gate_proj"], "v_proj.weight": cuts["k_proj.weight"]}
    tensors = patterned_model({f"m.{name}": shape for name, (shape, _) in cuts.items()})
    ranks = [
        {f"m.{name}": take(tensors[f"m.{name}"], e, t) for name, (_, take) in cuts.items()}
        for e, t in itertools.product(range(4), range(2))
    ]
    service.assert_both_ways(example("Example: tensor and expert parallelism"), tensors, ranks)


def test_the_target_layout_sees_the_names_of_the_manuals_map(service):
    stored = patterned_model({"decoder.layers.11.mlp.linear_fc2.weight": (2, 4), "norm": (2,)})
    down, norm = stored.values()
    name_map = example("A map that renames", (ROOT / "docs/name-maps.md").read_text())
    service.server.put("/v1/name-maps/to-hf", json.dumps(name_map))
    rules = {"mesh": [["tp", 2]], "rules": [{"match": "*.down_proj.*", "split": [None, "tp"]}]}
    version, query = service.whole(stored), f"name_map=to-hf&layout={service.layout(rules)}&rank=1"
    expected = {"model.layers.11.mlp.down_proj.weight": down[:, 2:], "norm": norm}
    assert_identical(service.server.weights(version, query), expected)
    assert "output_layer.weight" in service.server.get(f"{version}/plan?{query}").text
