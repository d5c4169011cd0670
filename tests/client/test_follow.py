import math
import random
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

import ckptd
from ckptd.follow import Follower
from support import st
from support.patches import stepped
from support.tensors import assert_identical, patterned, patterned_model

FIRST = patterned_model({"embed": (700, 1024), "norm": (48,), "gone": (3,), "one": ()}, "BF16")
SECOND = stepped(FIRST, 0.01) | {"added": patterned("added", (5, 2), "I64")}
del SECOND["gone"]
THIRD = stepped(SECOND, 0.00001, seed=1)


def assert_next(steps, name, expected):
    manifest, tensors = next(steps)
    assert manifest["version"] == name
    assert_identical(tensors, expected)
    return tensors


@pytest.mark.parametrize("in_place", [False, True])
def test_a_follower_fetches_patches_and_skips_what_it_missed(client, relay, in_place):
    client.push(FIRST, "r/a")
    steps = ckptd.Client(relay.url).follow("r/latest", in_place=in_place)
    first = assert_next(steps, "a", FIRST)
    relay.carried["down"] = 0
    client.push(SECOND, "r/b")
    assert_next(steps, "b", SECOND)
    client.push(FIRST, "r/skipped")
    client.push(THIRD, "r/c")
    assert_next(steps, "c", THIRD)
    assert relay.carried["down"] < 0.04 * FIRST["embed"].nbytes
    assert first["embed"].tobytes() == (THIRD if in_place else FIRST)["embed"].tobytes()


def test_it_may_start_before_the_run_and_takes_view_parameters(client):
    steps = client.follow("r/latest", include="embed", dtype="f32")
    with ThreadPoolExecutor() as pool:
        for name, tensors in (("a", FIRST), ("b", SECOND)):
            step = pool.submit(assert_next, steps, name, {"embed": tensors["embed"].astype("f4")})
            client.push(tensors, f"r/{name}")
            step.result(60)


def test_it_loads_whole_when_its_base_is_gone(client):
    client.push(FIRST, "r/a")
    steps = client.follow("r/latest")
    next(steps)
    client.push(SECOND, "r/b")
    client.delete("r/a")
    assert_next(steps, "b", SECOND)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_base_that_was_written_to_does_not_reach_the_next_version(client, in_place):
    client.push(FIRST, "r/a")
    steps = client.follow("r/latest", in_place=in_place)
    next(steps)[1]["embed"][300] = 5
    client.push(SECOND, "r/b")
    assert_next(steps, "b", SECOND)


@pytest.mark.parametrize("view", [{"layout": "mine", "rank": 1}, {"name_map": "mine"}])
def test_a_layout_or_name_map_that_is_stored_anew_reaches_every_tensor(client, server, relay, view):
    def store(dim):
        rules = [{"match": "embed", "split": [["tp", None], [None, "tp"]][dim]}]
        server.put_layout("mine", {"mesh": [["tp", 2]], "rules": rules})
        server.put("/v1/name-maps/mine", json={"norm": f"norm{dim}"})

    def step(name, tensors):
        client.push(tensors, f"r/{name}")
        relay.carried["down"] = 0
        assert_next(steps, name, server.weights(f"r/{name}", urlencode(view)))

    steps = ckptd.Client(relay.url).follow("r/latest", **view)
    store(0)
    step("a", FIRST)
    server.delete("/v1/layouts/mine")
    server.delete("/v1/name-maps/mine")
    store(1)
    step("b", FIRST | {"added": SECOND["added"]})
    step("c", SECOND)
    assert relay.carried["down"] < 0.04 * FIRST["embed"].nbytes


def test_a_patch_whose_connection_broke_is_continued(client, relay):
    client.push(FIRST, "r/a")
    with ckptd.Client(relay.url) as follower:
        steps = follower.follow("r/latest")
        next(steps)
        follower.close()
        relay.faults["down"].append((50_000, "cut"))
        dense = stepped(FIRST, 0.1)
        client.push(dense, "r/b")
        assert_next(steps, "b", dense)
    assert not relay.faults["down"]


def test_every_type_is_followed_by_patches_alone_also_when_a_tag_moves_back(client, server):
    chance, follower = random.Random(0), Follower(client, "r/prod", {})
    widths = {"BOOL": 8, "F4": 4, "F6_E2M3": 6, "F8_E8M0": 8, "F8_E4M3": 8, "C64": 64, "F64": 64}
    header, size = {}, 0
    for dtype, width in widths.items():
        for shape in ([], [3, 0], [8], [5000, 8]):
            if (length := math.prod(shape) * width / 8).is_integer():
                offsets = [size, size := size + int(length)]
                header[f"{dtype}/{shape}"] = {
                    "dtype": dtype,
                    "shape": shape,
                    "data_offsets": offsets,
                }
    first = bytearray(byte & 1 for byte in chance.randbytes(size))
    second = bytearray(byte ^ (chance.random() < 0.02) for byte in first)
    for name, data in (("a", first), ("b", second), ("a", first)):
        server.put(f"r/{name}", st.assemble(header, bytes(data)))
        server.put("/v1/tags/r/prod", json={"version": name})
        follower.advance()
        follower._load = None
        assert {n: (t.dtype, list(t.shape), t.data) for n, t in follower.tensors.items()} == {
            n: (e["dtype"], e["shape"], data[slice(*e["data_offsets"])]) for n, e in header.items()
        }


def test_waiting_ends_with_the_news_or_with_none(client):
    assert client.wait("r/latest", None, 0) is None
    known = client.push(FIRST, "r/a")["id"]
    assert client.wait("r/latest", known, 0.2) is None
    assert client.wait("r/latest", "0" * 40)["id"] == known
    with pytest.raises(ckptd.ServerError):
        client.wait("other/latest", known)
