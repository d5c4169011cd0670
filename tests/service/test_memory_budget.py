"""Views, plans, file records, commits and diffs count against --memory-bytes."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from support import st, tar, wire
from support.server import wait_until
from support.tensors import assert_identical, patterned_model

MIB = 1 << 20
BUDGET = 32 * MIB
ROWS = {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": ["tp"]}]}
# Long names make every list of these few tensors take 2.4 MB.
SHAPES = {f"{number}.{'n' * 4000}": (2, 2048) for number in range(600)}


@pytest.fixture(scope="module")
def model():
    return patterned_model(SHAPES)


@pytest.fixture
def tight(launch, model):
    server = launch("--memory-bytes", BUDGET)
    server.put("r/v", st.dumps(model))
    server.put_layout("rows", ROWS)
    server.get("r/v/stats?limit=1")
    return server


def charged(server):
    metrics = wire.metrics(server)
    return metrics["ckptd_buffer_bytes"] + metrics["ckptd_memory_cache_bytes"]


def waiting(server):
    return wire.metrics(server)["ckptd_memory_waiting"]


def fill(server, stack, count=20):
    """Asks for more different views than the budget holds, and reads none of them."""
    paths = [f"r/v/weights.safetensors?exclude={number}.*" for number in range(count)]
    clients = [
        stack.enter_context(wire.begin(server, "GET", p, receive_buffer=16384)) for p in paths
    ]
    wait_until(lambda: waiting(server) > 0 and charged(server) > BUDGET - 8 * MIB)
    return clients


def test_views_past_the_budget_wait_and_are_then_served(tight, model):
    with ExitStack() as stack, ThreadPoolExecutor(20) as pool:
        clients = fill(tight, stack)
        assert charged(tight) < BUDGET + len(clients) * MIB
        bodies = pool.map(lambda client: wire.reply(client).read(), clients)
        for left_out, body in zip(model, bodies, strict=False):
            assert_identical(st.loads(body), {k: v for k, v in model.items() if k != left_out})


def test_a_request_that_waits_ends_when_its_client_has_gone(tight):
    with ExitStack() as stack:
        fill(tight, stack)
        with wire.begin(tight, "GET", "r/v/plan?layout=rows&rank=1"):
            wire.wait_for_active(tight, "work", 1)
        wire.wait_for_active(tight, "work", 0)
        wait_until(lambda: "nobody waits for it" in tight.log())


def test_planning_stops_when_its_client_has_gone(server):
    server.put("r/v", st.dumps(patterned_model({f"w{n}": (1, 1) for n in range(2000)})))
    server.put_layout("many", {"mesh": [["dp", 60_000]], "rules": [{"match": "*"}]})
    with wire.begin(server, "GET", "r/v/plan?pack=ranks&layout=many"):
        wire.wait_for_active(server, "work", 1)
    wait_until(lambda: "nobody waits for it" in server.log())


def test_a_tar_that_has_begun_finishes_though_others_fill_the_budget(tight, model):
    with ExitStack() as stack:
        client, reply = wire.begin_download(tight, "r/v/weights.tar?pack=ranks&layout=rows")
        stack.enter_context(client)
        fill(tight, stack)
        files = tar.loads(reply.read())
    for rank in range(2):
        share = st.loads(files[f"rank_{rank}/checkpoint_{rank}.safetensors"])
        assert_identical(share, {name: value[rank : rank + 1] for name, value in model.items()})


def test_a_commit_gets_through_though_readers_fill_the_budget(tight, model):
    tight.put("r/w/files/model.safetensors", st.dumps(model))
    with ExitStack() as stack:
        fill(tight, stack)
        assert tight.post("r/w/commit").json()["tensor_count"] == len(model)


def test_readers_of_an_uploaded_file_share_its_charged_record(tight):
    tight.restart()
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(wire.begin_download(tight, "r/v/files/model.safetensors")[0])
        assert 2 * MIB < charged(tight) < 12 * MIB


def test_reports_that_run_again_for_want_of_memory_give_the_same_reply(tight):
    tight.put("r/w", st.dumps(patterned_model(SHAPES, step="next")))
    paths = [f"r/v/plan?layout=rows&rank={rank}" for rank in range(2)]
    paths += ["r/v/diff?against=r/w&stats=true", "r/w/stats", "r/v/weights.ckpt.sha256"]
    expected = [tight.get(path).content for path in paths]
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(tight.get, paths * 4))
    assert [reply.content for reply in replies] == expected * 4
    assert [reply.headers["Checkpoint-Version"] for reply in replies] == list("vvvwv" * 4)
    wait_until(lambda: wire.metrics(tight)["ckptd_buffer_bytes"] == 0)


def test_a_version_larger_than_the_budget_is_served_alone(launch):
    server = launch("--memory-bytes", BUDGET)
    whole = {}
    for part in range(12):
        tensors = patterned_model({f"{part}.{name}": (2,) for name in SHAPES})
        server.put(f"r/v/files/model-{part + 1:05}-of-00012.safetensors", st.dumps(tensors))
        whole |= tensors
    server.post("r/v/commit")
    with ThreadPoolExecutor(3) as pool:
        for tensors in pool.map(server.weights, ["r/v"] * 3):
            assert_identical(tensors, whole)


def test_a_plan_with_a_limit_counts_the_tensors_that_it_does_not_list(server):
    names = sorted(f"w{number}" for number in range(2500))
    server.put("r/v", st.dumps(patterned_model(dict.fromkeys(names, (2, 2)))))
    server.put_layout("rows", ROWS)
    path = "r/v/plan?layout=rows&rank=0&exclude=w1*"
    kept = [name for name in names if not name.startswith("w1")]
    whole, short = server.get(path).json(), server.get(f"{path}&limit=1").json()
    assert whole["split"] == whole["replica_groups"][0]["tensors"] == kept
    assert short["split"] == short["replica_groups"][0]["tensors"] == kept[:1000]
    assert short["dropped"] == whole["dropped"][:1000]
    assert short["counts"] == whole["counts"]
    assert (short["counts"]["split"], short["counts"]["dropped"]) == (1389, 1111)
    assert short["replica_groups"][0]["tensor_count"] == 1389


def test_a_pack_of_ranks_counts_only_the_tensors_that_each_rank_holds(server):
    """There are more pairs of a rank and a tensor here than a pack may have pieces."""
    stages, names = 8192, [f"{stage}.w{n}" for stage in range(3) for n in range(5500)]
    server.put("r/v", st.dumps(patterned_model(dict.fromkeys(names, (2,)))))
    rules = [{"match": f"{stage}.*", "stage": stage} for stage in range(3)]
    server.put_layout("stages", {"mesh": [["dp", 1]], "stages": stages, "rules": rules})
    files = tar.loads(server.get("r/v/weights.tar?pack=ranks&layout=stages").content)
    assert len(files) == stages
    for rank in range(4):
        alone = server.get(f"r/v/weights.safetensors?layout=stages&rank={rank}").content
        assert files[f"rank_{rank}/checkpoint_{rank}.safetensors"] == alone


def test_a_header_past_the_limit_is_too_large(server):
    start = (100_000_001).to_bytes(8, "little") + json.dumps({}).encode().ljust(8192)
    assert "100000000" in server.put("r/v/files/a.safetensors", start, 413).json()["detail"]


def test_a_plan_shares_the_view_of_its_download(tight):
    tight.head("r/v/weights.safetensors?layout=rows&rank=1")
    cached = wire.metrics(tight)["ckptd_memory_cache_bytes"]
    tight.get("r/v/plan?layout=rows&rank=1&limit=1")
    assert wire.metrics(tight)["ckptd_memory_cache_bytes"] == cached


def test_requests_do_not_wait_for_the_memory_of_their_own_bodies(launch):
    server, name, rows = launch("--memory-bytes", "32M"), "layers.0.experts.12.weight", 100_000
    model = patterned_model({name: (rows, 4)})
    server.put("r/v", st.dumps(model))
    body = {"slices": [{"tensor": name, "slice": f"{i}:{i + 1},1:3"} for i in range(rows)]}
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: server.post("r/v/slices", 200, json=body), range(2)))
    assert {reply.content for reply in replies} == {model[name][:, 1:3].tobytes()}
