"""What a view would hold, and how two versions differ."""

import numpy as np
import pytest

from support import ckpt, st, strategy, tar
from support.strategy import Cut
from support.tensors import patterned, patterned_model

WEIGHTS = patterned_model({"rows": (8, 4), "columns": (4, 8), "norm": (4,), "adam_m.rows": (8, 4)})
TRAIN = {
    "rows": Cut((2, 4), (0, -1)),
    "columns": Cut((2, 4), (-1, 0)),
    "norm": Cut((2, 4), (-1,)),
    "adam_m.rows": Cut((2, 4), (0, -1), optimizer=-1),
}


@pytest.fixture(scope="module")
def store(shared_server):
    """job/v1 is WEIGHTS on eight ranks, each with its data loader's state."""
    files = {"strategy.ckpt": strategy.as_protobuf(TRAIN), "notes.txt": b"kept"}
    for rank, share in enumerate(strategy.shares(WEIGHTS, TRAIN)):
        files |= {f"rank_{rank}/m.ckpt": ckpt.dumps(share), f"rank_{rank}/loader.bin": b"at 5"}
    shared_server.put("job/v1?ranks=8", tar.dumps(files))
    serve = {"rows": Cut((2,), (0, -1)), "columns": Cut((2,), (-1, 0)), "head": Cut((2,), (0,))}
    shared_server.put_layout("serve", strategy.as_protobuf(serve))
    return shared_server


@pytest.mark.parametrize("form", ["safetensors", "ckpt"])
def test_a_plan_describes_its_download(store, form):
    store.put("/v1/name-maps/m", json={"norm": "ln", "nothing.*": "x.*"})
    query = "layout=serve&rank=1&exclude=adam_*&exclude=typo&name_map=m&dtype=f16"
    plan = store.get(f"job/v1/plan?{query}&format={form}").json()
    expected = {
        "bytes": len(store.get(f"job/v1/weights.{form}?{query}").content),
        "ranks": 2,
        "source_ranks": [2, 3],
        "split": ["columns", "rows"],
        "copied": ["ln"],
        "padded": [],
        "cast": ["columns", "ln", "rows"],
        "renamed": {"norm": "ln"},
        "dropped": ["adam_m.rows"],
        "missing": ["head"],
        "unmatched_patterns": ["typo"],
        "unmatched_rename_rules": ["nothing.*"],
        "not_resharded": [f"rank_{rank}/loader.bin" for rank in range(8)],
    }
    assert {key: plan[key] for key in expected} == expected


def test_a_plan_sets_the_stored_slices_beside_the_wanted_one(store):
    [tensor] = store.get("job/v1/plan?layout=serve&rank=1&tensor=columns").json()["tensors"]
    [part] = tensor["parts"]
    assert (tensor["shape"], part["shape"]) == ([4, 4], [4, 8])
    assert part["selection"] == [[[0, 4]], [[4, 8]]]
    assert sorted(part["slices"], key=lambda entry: entry["ranks"]) == [
        {"selection": [[[0, 4]], [[2 * i, 2 * i + 2]]], "ranks": [i, i + 4], "read": i >= 2}
        for i in range(4)
    ]
    assert store.get("job/v1/plan?tensor=absent").json()["tensors"] == []


def test_replica_groups_are_the_ranks_with_equal_shares(store):
    listed = store.get("job/v1/plan").json()["replica_groups"]
    groups = {name: entry["groups"] for entry in listed for name in entry["tensors"]}
    for name in WEIGHTS:
        holders = {}
        for rank, share in enumerate(strategy.shares(WEIGHTS, TRAIN)):
            holders.setdefault(share[name].tobytes(), []).append(rank)
        assert groups[name] == list(holders.values())


def test_padding_and_packs_show_in_a_plan(store):
    rule = {"match": "rows", "split": ["tp"], "uneven": "pad", "pad_to": 9}
    store.put_layout("padded", {"mesh": [["tp", 3]], "rules": [rule]})
    for rank, padded in ((1, []), (2, ["adam_m.rows", "rows"])):
        assert store.get(f"job/v1/plan?layout=padded&rank={rank}").json()["padded"] == padded
    plan = store.get("job/v1/plan?pack=ranks&layout=padded").json()
    archive = store.get("job/v1/weights.tar?pack=ranks&layout=padded").content
    files = [{"path": path, "bytes": len(data)} for path, data in tar.loads(archive).items()]
    assert (plan["bytes"], plan["files"]) == (len(archive), files)


def test_a_diff_goes_by_type_shape_and_bits_whatever_the_cut(store):
    changed = {
        "rows": WEIGHTS["rows"],
        "columns": WEIGHTS["columns"].reshape(8, 4),
        "norm": WEIGHTS["norm"].view(np.int32),
        "extra": WEIGHTS["norm"],
    }
    store.put("other/v1", st.dumps(changed))
    assert store.get("other/v1/diff?against=job/v1").json() == {
        "added": ["extra"],
        "removed": ["adam_m.rows"],
        "changed": ["columns", "norm"],
        "unchanged": 1,
    }
    narrowed = store.get("other/v1/diff?against=job/latest&include=*rows").json()
    assert (narrowed["added"], narrowed["changed"], narrowed["unchanged"]) == ([], [], 1)
    store.get("other/v1/diff?against=job/v2", 404)


@pytest.mark.parametrize("ranks", [1, 2])
def test_one_bit_at_the_end_of_a_large_tensor_is_a_change(store, ranks):
    whole = patterned("large", (600, 2000))
    flipped = whole.copy()
    flipped.view(np.uint32)[-1, -1] ^= 1
    layout = {"columns": Cut((ranks,), (-1, 0))}
    store.put_layout(f"cut{ranks}", strategy.as_protobuf(layout))
    store.put("large/base", st.dumps({"columns": whole}))
    for name, value, changed in (("same", whole, []), ("flipped", flipped, ["columns"])):
        version = f"large/{name}{ranks}"
        store.put_ranks(version, strategy.shares({"columns": value}, layout))
        store.post(f"{version}/commit?layout=cut{ranks}&ranks={ranks}")
        assert store.get(f"{version}/diff?against=large/base").json()["changed"] == changed
