"""Single files and tensors cut on request, judged by numpy and the safetensors package."""

import hashlib
import io
import json
import random

import numpy as np
import pytest
import safetensors.numpy

from support import blobs, ckpt, llms, st, tar
from support.tensors import NUMPY_TYPES, assert_identical, patterned, patterned_model

FORMS = ["safetensors", "ckpt"]
SHAPES = {"embed": (10, 6), "fc.weight": (12, 8), "fc.bias": (12,), "conv": (4, 6, 2, 3)}
WEIGHTS = patterned_model(SHAPES)
VALUES = {"step": np.array(7), "scale": np.array([0.1], np.float32), "note": "größe 世界"}
AXES = {"embed": 0, "fc.weight": 1, "conv": 1}


def rules(size):
    cuts = [{"match": name, "split": [None] * axis + ["tp"]} for name, axis in AXES.items()]
    return {"mesh": [["tp", size]], "rules": [cut | {"uneven": "balanced"} for cut in cuts]}


def cut(tensors, size, rank):
    return {
        name: np.array_split(value, size, AXES[name])[rank] if name in AXES else value
        for name, value in tensors.items()
    }


@pytest.fixture(scope="module")
def store(shared_server):
    """net/v1 holds WEIGHTS and VALUES, uploaded as three ranks."""
    for size in (2, 3):
        shared_server.put_layout(f"tp{size}", rules(size))
    shared_server.put_ranks("net/v1", [cut(WEIGHTS, 3, rank) | VALUES for rank in range(3)])
    shared_server.post("net/v1/commit?layout=tp3&ranks=3")
    shared_server.put("/v1/name-maps/linear", json={"fc.*": "linear.*"})
    return shared_server


def test_a_rank_loads_with_the_safetensors_package(store):
    data = store.get("net/v1/weights.safetensors?layout=tp2&rank=1").content
    numbers = {name: VALUES[name] for name in ("step", "scale")}
    assert_identical(safetensors.numpy.load(data), cut(WEIGHTS, 2, 1) | numbers)
    assert st.header(data)["__metadata__"] == {"note": VALUES["note"]}


def test_filters_see_stored_names_and_the_layout_sees_new_ones(store):
    store.put_layout(
        "new", {"mesh": [["tp", 2]], "rules": [{"match": "linear.*", "split": ["tp"]}]}
    )
    query = "include=fc.*&include=embed&exclude=*.bias&name_map=linear&layout=new&rank=1"
    expected = {"linear.weight": WEIGHTS["fc.weight"][6:], "embed": WEIGHTS["embed"]}
    assert_identical(store.weights("net/v1", query), expected)
    listed = store.get(f"net/v1/tensors?{query}").json()["tensors"]
    assert [(t["name"], t["shape"]) for t in listed] == [
        ("embed", [10, 6]),
        ("linear.weight", [6, 8]),
    ]


def test_a_filter_that_leaves_nothing_is_refused(store):
    assert store.get("net/v1/weights.ckpt?include=fc", 422).json()["code"] == "nothing_selected"
    assert store.get("net/v1/tensors?include=fc").json() == {"tensors": [], "next": None}


@pytest.mark.parametrize("query", ["", "name_map=linear", "layout=source&rank=2", "exclude=f*"])
def test_pages_of_a_listing_join_up(store, query):
    everything = store.get(f"net/v1/tensors?{query}").json()["tensors"]
    names = [entry["name"] for entry in everything]
    assert names == sorted(store.weights("net/v1", query, "ckpt"))
    joined, after = [], {}
    while after is not None:
        page = store.get(f"net/v1/tensors?{query}", params={"limit": 2, **after}).json()
        joined += page["tensors"]
        after = page["next"] and {"after": page["next"]}
    assert joined == everything


@pytest.mark.parametrize(
    "path",
    [
        "weights.ckpt?rank=0",
        "weights.ckpt?layout=tp2",
        "weights.ckpt?layout=tp2&rank=2",
        "weights.ckpt?layout=source&rank=3",
        "weights.ckpt?layout=tp2&rank=",
        "weights.ckpt?layout=tp2&rank=-1",
        "weights.ckpt?layout=tp2&rank=0&rank=1",
        "weights.ckpt?layout=tp2&engine=vllm&tp=2&rank=0",
        "weights.ckpt?engine=vllm&rank=0",
        "weights.ckpt?engine=other&tp=1&rank=0",
        "weights.ckpt?dtype=int8",
        "weights.ckpt?crc=maybe",
        "weights.ckpt?replicas=last",
        "weights.ckpt?cipher=AES-CBC",
        "weights.ckpt?slice=0:1",
        "weights.tar",
        "weights.tar?pack=ranks",
        "weights.tar?pack=ranks&layout=tp2&rank=0",
        "weights.tar?pack=ranks&layout=tp2&prefix=../x",
        "weights.tar?pack=hf&layout=tp2",
        "weights.tar?pack=hf&shard_size=0",
        "weights.tar?pack=unified&format=ckpt",
        "files.tar?layout=tp2&rank=0",
        "files/rank_0/model.ckpt?dtype=bf16",
        "tensors/embed?format=ckpt",
        "tensors/embed?slice=::2",
        "tensors/embed?slice=a:b",
        "tensors/embed?slice=0:1,",
        "diff",
    ],
)
def test_a_request_without_one_meaning_is_refused(store, path):
    store.get(f"net/v1/{path}", 400)


@pytest.mark.parametrize("rank_query", ["", "layout=tp2&rank=1", "layout=source&rank=1"])
@pytest.mark.parametrize("text", ["1:3,:,1:", "2", ":,-1", "-2:,1:-1,0,:2", "1:1", "0,1,1,2"])
def test_slices_agree_with_numpy(store, rank_query, text):
    held = cut(WEIGHTS, 2 if "tp2" in rank_query else 3, 1) if rank_query else WEIGHTS
    index = tuple(
        slice(*(int(end) if end else None for end in entry.split(":")))
        if ":" in entry
        else int(entry)
        for entry in text.split(",")
    )
    expected = held["conv"][index]
    path = f"net/v1/tensors/conv?slice={text}&{rank_query}".rstrip("&")
    reply = store.get(path)
    assert reply.content == expected.tobytes()
    assert reply.headers["Tensor-Dtype"] == "F32"
    assert reply.headers["Tensor-Shape"].strip() == ",".join(map(str, expected.shape))
    loaded = np.load(io.BytesIO(store.get(f"{path}&format=npy").content))
    assert_identical({"conv": loaded}, {"conv": expected})


@pytest.mark.parametrize(
    "text", ["0:11", "10", "-11:", "3:2", ":,:,:", "0:99999999999999999999999"]
)
def test_a_slice_outside_the_tensor_is_refused(store, text):
    assert "[10, 6]" in store.get(f"net/v1/tensors/embed?slice={text}", 422).json()["detail"]


def test_a_tensor_is_found_under_the_name_that_the_view_gives_it(store):
    reply = store.get("net/v1/tensors/linear.bias?name_map=linear")
    assert reply.content == WEIGHTS["fc.bias"].tobytes()
    store.get("net/v1/tensors/fc.bias?name_map=linear", 404)
    store.get("net/v1/tensors/fc.bias?exclude=fc.*", 404)


def test_a_cast_leaves_single_values_and_integers_alone(store):
    cast = {name: value.astype(NUMPY_TYPES["BF16"]) for name, value in WEIGHTS.items()}
    query = "dtype=bfloat16&layout=tp2&rank=0"
    assert_identical(store.weights("net/v1", query, "ckpt"), cut(cast, 2, 0) | VALUES)


def test_a_share_of_one_element_is_cast_like_its_tensor(store):
    pair = {"embed": patterned("pair", (2,))}
    store.put("pair/v1", st.dumps(pair))
    expected = {"embed": pair["embed"][1:].astype(np.float16)}
    assert_identical(store.weights("pair/v1", "layout=tp2&rank=1&dtype=f16"), expected)


DOWNLOADS = [
    "weights.safetensors",
    "weights.safetensors?crc=true",
    "weights.safetensors?dtype=f16",
    "weights.safetensors?dtype=bf16",
    "weights.safetensors?name_map=linear",
    "weights.safetensors?layout=tp2&rank=0",
    "weights.safetensors?layout=tp2&rank=1",
    "weights.ckpt",
    "weights.ckpt?crc=true",
    "weights.ckpt?layout=source&rank=1&dtype=f64",
    "weights.tar?pack=ranks&layout=tp2",
    "weights.tar?pack=ranks&layout=tp2&format=ckpt&crc=true",
    "weights.tar?pack=unified&shard_size=500",
    "weights.tar?pack=hf&shard_size=500",
    "files.tar",
    "files.tar?format=safetensors",
    "files/rank_1/model.ckpt",
    "tensors/embed?slice=0:2",
    "tensors/embed?slice=2:4",
    "tensors/conv?layout=tp2&rank=0&slice=:2&format=npy",
    "tensors/conv?layout=tp2&rank=0&slice=2:&format=npy",
]


@pytest.mark.parametrize("path", DOWNLOADS)
def test_any_range_is_that_part_of_the_whole(store, path):
    whole, rng = store.get(f"net/v1/{path}").content, random.Random(path)
    assert int(store.head(f"net/v1/{path}").headers["Content-Length"]) == len(whole)
    ranges = [sorted(rng.choices(range(len(whole)), k=2)) for _ in range(12)]
    for first, last in [*ranges, (len(whole) - 3, len(whole) - 1), (0, 0)]:
        part = store.get(f"net/v1/{path}", 206, headers={"Range": f"bytes={first}-{last}"})
        assert part.content == whole[first : last + 1]


def test_etags_tell_views_apart_and_survive_a_restart(store):
    def etags():
        return [store.head(f"net/v1/{path}").headers["ETag"] for path in DOWNLOADS]

    before = etags()
    assert len(set(before)) == len(DOWNLOADS)
    store.restart()
    assert etags() == before


def test_pieces_of_one_shape_keep_their_own_cuts_after_a_restart(store):
    """Every piece is 4 by 4, so only the layout tells the tensors apart. Each cut comes twice."""
    cuts = {
        "rows": ({"split": ["tp"]}, (16, 4), lambda w, dp, tp: w[4 * tp :][:4]),
        "columns": ({"split": [None, "tp"]}, (4, 16), lambda w, dp, tp: w[:, 4 * tp :][:, :4]),
        "dp_tp": ({"split": [["dp", "tp"]]}, (32, 4), lambda w, dp, tp: w[16 * dp + 4 * tp :][:4]),
        "tp_dp": ({"split": [["tp", "dp"]]}, (32, 4), lambda w, dp, tp: w[8 * tp + 4 * dp :][:4]),
        "halves": (
            {"split": ["tp"], "parts": [8, 8]},
            (16, 4),
            lambda w, dp, tp: w[[2 * tp, 2 * tp + 1, 2 * tp + 8, 2 * tp + 9]],
        ),
        "unequal": (
            {"split": ["tp"], "parts": [4, 12]},
            (16, 4),
            lambda w, dp, tp: w[[tp, 3 * tp + 4, 3 * tp + 5, 3 * tp + 6]],
        ),
        "whole": ({}, (4, 4), lambda w, dp, tp: w),
    }
    weights = patterned_model({f"{n}.{kind}": cuts[kind][1] for n in "ab" for kind in cuts})
    ranks = [
        {name: cuts[name[2:]][2](value, dp, tp).copy() for name, value in weights.items()}
        for dp in range(2)
        for tp in range(4)
    ]
    ranks[5]["b.rows"] = -ranks[5]["b.rows"]
    listed = [{"match": f"*.{kind}"} | cuts[kind][0] for kind in cuts]
    store.put_layout("alike", {"mesh": [["dp", 2], ["tp", 4]], "rules": listed})
    store.put_ranks("alike/v1", ranks)
    store.post("alike/v1/commit?layout=alike&ranks=8")
    store.restart()
    assert store.get("alike/v1/tensors/b.rows", 409).json()["code"] == "replicas_differ"
    assert_identical(store.weights("alike/v1", "replicas=first:b.rows"), weights)


def test_an_etag_follows_the_content_of_a_layout_not_its_name(store):
    replies = []
    for split in (["tp"], [None, "tp"]):
        store.put_layout(
            "mine", {"mesh": [["tp", 2]], "rules": [{"match": "embed", "split": split}]}
        )
        replies.append(store.get("net/v1/tensors/embed?layout=mine&rank=1"))
        store.delete("/v1/layouts/mine")
    assert len(replies[0].content) == len(replies[1].content)
    assert replies[0].headers["ETag"] != replies[1].headers["ETag"]


@pytest.mark.parametrize("form", FORMS)
def test_the_digest_is_that_of_the_download(store, form):
    for query in ("layout=tp2&rank=0", "layout=tp2&rank=1&crc=true"):
        expected = hashlib.sha256(store.get(f"net/v1/weights.{form}?{query}").content).hexdigest()
        for _ in range(2):
            assert store.get(f"net/v1/weights.{form}.sha256?{query}").text[:64] == expected


@pytest.mark.parametrize("form", FORMS)
def test_columns_of_many_ranks_join_across_blobs(store, form):
    """More ranks than a reader keeps open, in rows that no block or blob divides."""
    whole = {"fc.weight": patterned("wide", (1201, 19 * 211), "F32")}
    store.put_layout("tp19", rules(19))
    store.put_ranks(f"wide/{form}", [cut(whole, 19, rank) for rank in range(19)], form)
    store.post(f"wide/{form}/commit?layout=tp19&ranks=19")
    assert_identical(store.weights(f"wide/{form}", form=form), whole)
    store.put(f"wide/whole-{form}", store.get(f"wide/{form}/weights.{form}?crc=true").content)
    half = {"fc.weight": whole["fc.weight"].astype(np.float16)}
    query = "layout=tp3&rank=1&dtype=f16"
    assert_identical(store.weights(f"wide/whole-{form}", query, form), cut(half, 3, 1))


def test_metadata_is_kept_but_never_a_stale_sum(store):
    store.put("meta/v1", st.dumps(WEIGHTS, {"作者": "é", "format": "np"}))
    summed = store.get("meta/v1/weights.safetensors?crc=true").content
    assert "crc_num" in st.header(summed)["__metadata__"]
    store.put("meta/v2", summed)
    changed = store.get("meta/v2/weights.safetensors?exclude=conv").content
    converted = tar.loads(store.get("meta/v2/files.tar?name_map=linear").content)
    for data in (changed, converted["model.safetensors"]):
        assert st.header(data)["__metadata__"] == {"作者": "é", "format": "np"}


def test_a_sum_that_mindspore_cannot_define_is_refused_before_the_download(store):
    store.put("negative/v1", st.dumps({"offset": np.array(-1)}))
    assert "offset" in store.get("negative/v1/weights.safetensors?crc=true", 422).json()["detail"]


def test_int4_and_wide_bfloat16_convert(store):
    packed, floats = patterned("q", (4, 2), "I8"), patterned("w", (4, 2))
    records = ckpt.record("q", [4, 2], "Int4", packed.tobytes())
    store.put("old/v1", records + ckpt.record("embed", [4, 2], "BFloat16", floats.tobytes()))
    high = (floats.view(np.uint32) >> 16).astype(np.uint16).view(NUMPY_TYPES["BF16"])
    data = store.get("old/v1/weights.safetensors").content
    assert_identical(st.loads(data), {"q": packed, "embed": high})
    assert st.header(data)["__metadata__"] == {"q": "Int4"}
    store.put("old/v2", data)
    back = store.get("old/v2/weights.ckpt?include=q").content
    assert back == records
    store.put_layout("embed", {"mesh": [["tp", 2]], "rules": [{"match": "embed", "split": ["tp"]}]})
    assert store.get("old/v1/tensors/embed?layout=embed&rank=1").content == high[2:].tobytes()
    assert store.get("old/v1/diff?against=old/v2").json()["unchanged"] == 2


def test_what_a_format_cannot_hold_is_named(store):
    entries = {
        "nibbles": {"dtype": "F4", "shape": [2, 6], "data_offsets": [0, 6]},
        "none": {"dtype": "F32", "shape": [0], "data_offsets": [6, 6]},
    }
    store.put("odd/v1", st.assemble(entries, b"abcdef"))
    for kept, dropped in (("nibbles", "none"), ("none", "nibbles")):
        detail = store.get(f"odd/v1/weights.ckpt?exclude={dropped}", 422).json()["detail"]
        assert kept in detail and "exclude=" in detail
    assert store.get("odd/v1/tensors/nibbles?slice=:,2:").content == b"bcef"
    store.get("odd/v1/tensors/nibbles?slice=:,1:3", 422)


def test_random_state_passes_through_ckpt_only(store):
    state = ckpt.record("random_op", [], "random_op", b"\x01\x02\x03")
    store.put("state/v1", ckpt.dumps(WEIGHTS) + state)
    assert store.get("state/v1/weights.ckpt?layout=tp2&rank=1").content.endswith(state)
    assert "random_op" in store.get("state/v1/weights.safetensors", 422).json()["detail"]
    store.get("state/v1/tensors/random_op", 422)
    store.put("/v1/name-maps/state", json.dumps({"random_op": "other"}))
    store.get("state/v1/weights.ckpt?name_map=state", 422)
    assert store.get("state/v1/plan").json()["format"] == "ckpt"


@pytest.mark.parametrize("form", FORMS)
def test_empty_shares_make_files_that_merge_again(store, form):
    short = {"embed": patterned("short", (2,)), "fc.weight": patterned("thin", (3, 2))}
    store.put(f"short/{form}", st.dumps(short))
    ranks = store.get(f"short/{form}/weights.tar?pack=ranks&layout=tp3&format={form}").content
    again = f"short/again-{form}?layout=tp3&ranks=3"
    if form == "ckpt":
        # An empty vector is left out of a .ckpt, which then looks like one that was cut short.
        assert "size" in store.put(again, ranks, 409).json()["detail"]
        sized = rules(3)
        sized["rules"][0]["size"] = 2
        store.put_layout("tp3-sized", sized)
        store.post("short/again-ckpt/commit?layout=tp3-sized&ranks=3", 201)
    else:
        store.put(again, ranks, 201)
    assert_identical(store.weights(f"short/again-{form}"), short)


def test_differing_copies_stop_only_the_views_that_hold_them(store):
    shares = [cut(WEIGHTS, 2, rank) | {"who": f"rank {rank}" * (rank + 1)} for rank in range(2)]
    shares[1]["fc.bias"] = -shares[1]["fc.bias"]
    store.put_ranks("drift/v1", shares)
    store.post("drift/v1/commit?layout=tp2&ranks=2")
    for path in ("weights.ckpt", "tensors/fc.bias", "weights.tar?pack=hf", "diff?against=net/v1"):
        problem = store.get(f"drift/v1/{path}", 409).json()
        assert problem["code"] == "replicas_differ" and "fc.bias" in problem["detail"]
    assert len(store.get("drift/v1/tensors").json()["tensors"]) == 5
    assert store.get("drift/v1/tensors/embed").content == WEIGHTS["embed"].tobytes()
    assert_identical(store.weights("drift/v1", "layout=source&rank=1", "ckpt"), shares[1])
    settled = store.weights("drift/v1", "layout=tp3&rank=1&replicas=first:*.bias", "ckpt")
    assert_identical(settled, cut(WEIGHTS, 3, 1) | {"who": shares[1]["who"]})


def test_a_digest_is_read_from_the_weights_only_once(local_server):
    weights = patterned_model({"w": (300, 100)})
    local_server.put("r/v", st.dumps(weights))
    digest = local_server.get("r/v/weights.ckpt.sha256").text
    blobs.holding(local_server, weights["w"]).unlink()
    local_server.restart()
    assert local_server.get("r/v/weights.ckpt.sha256").text == digest
    local_server.get("r/v/weights.safetensors.sha256", 500)


@pytest.mark.parametrize(("family", "suffix"), [("llama", "weight"), ("llama-awq", "qweight")])
def test_a_fused_tensor_can_be_sliced_and_resumed(store, family, suffix):
    """AWQ's parts are joined row by row, and the others end to end."""
    store.put(f"fused/{family}", tar.dumps(llms.folder(llms.CONFIGS[family])))
    name, query = f"model.layers.0.self_attn.qkv_proj.{suffix}", "engine=vllm&tp=2&rank=1"
    fused = store.weights(f"fused/{family}", query)[name]
    path = f"fused/{family}/tensors/{name}?{query}"
    assert store.get(f"{path}&slice=1:-1,3:").content == fused[1:-1, 3:].tobytes()
    assert store.get(path, 206, headers={"Range": "bytes=333-"}).content == fused.tobytes()[333:]
    assert name in store.get(f"fused/{family}/plan?{query}").json()["fused"]
