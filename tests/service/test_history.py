"""A run's history and a model's summary, judged by NumPy."""

import numpy as np
import pytest

from support import cipher, ckpt, st, tar
from support.server import wait_until
from support.tensors import patterned_model


def history(server, **params):
    def measured():
        return not any(v["pending"] for v in server.get("/v1/history/r").json()["versions"])

    wait_until(measured)
    return server.get("/v1/history/r", params=params).json()


def norm(arrays):
    return np.linalg.norm(np.concatenate([a.astype("f8").ravel() for a in arrays]))


@pytest.mark.parametrize("count", [3, 700])
def test_the_norm_is_exact_and_the_change_is_never_overstated(server, count):
    random = np.random.default_rng(count)
    first = {f"w{n}": random.normal(size=(4, 3)).astype("f4") for n in range(count)}
    noisy = {name: a + random.normal(size=a.shape).astype("f4") for name, a in first.items()}
    steps = [first, noisy, {name: 3 * a for name, a in noisy.items()}]
    for step, weights in enumerate(steps):
        state = {"adam_m.w0": np.full((4, 3), 1e6 * step, "f4"), "ids": np.arange(5)}
        server.put(f"r/{step}", st.dumps(weights | state))
    server.put("r/1/scores", json={"loss": 2.5})

    versions = history(server)["versions"]
    assert [v["norm"] for v in versions] == pytest.approx([norm(s.values()) for s in steps])
    assert [v["scores"] for v in versions] == [{}, {"loss": 2.5}, {}]
    assert [v["previous"] for v in versions] == [None, "0", "1"]
    assert 0 < versions[1]["least_change"] < norm(noisy[name] - first[name] for name in first)
    assert versions[2]["least_change"] == pytest.approx(2 * norm(noisy.values()), rel=1e-5)


def test_pages_gaps_and_bad_values(server):
    def save(name, *values):
        server.put(f"r/{name}", st.dumps({"w": np.array(values, "f4")}))

    server.get("/v1/history/r", 404)
    save("a", 3, 4)
    save("deleted", 100, 0)
    server.put("r/config", tar.dumps({"config.json": b"{}"}))
    secret = cipher.encrypt(ckpt.dumps({"w": np.ones(2, "f4")}))
    server.put("r/secret", secret, headers=cipher.KEY_HEADER)
    save("b", 5, 12)
    save("bad", np.nan, np.inf)
    save("grown", 0, 0, 1)
    server.delete("r/deleted")

    whole = history(server)["versions"]
    keys = ("name", "nan", "inf", "norm", "previous", "least_change")
    assert [tuple(v[key] for key in keys) for v in whole] == [
        ("a", 0, 0, 5, None, None),
        ("config", None, None, None, None, None),
        ("secret", None, None, None, None, None),
        ("b", 0, 0, 13, "a", 8),
        ("bad", 1, 1, 0, "b", 13),
        ("grown", 0, 0, 1, "bad", None),
    ]
    after = None
    for version in whole:
        page = history(server, limit=1, after=after)
        assert page["versions"] == [version]
        after = page["next"]
    assert after is None
    server.get("/v1/history/r?after=x", 400)


def test_the_main_model_counts_or_else_all_do(server):
    parts = {name: st.dumps({"w": np.array([n, 0], "f4")}) for name, n in (("a", 3), ("b", 4))}
    side = {"b/model.safetensors": parts["b"]}
    server.put("r/whole", tar.dumps(side | {"model.safetensors": parts["a"]}))
    server.put("r/parts", tar.dumps(side | {"a/model.safetensors": parts["a"]}))
    assert [v["norm"] for v in history(server)["versions"]] == [3, 5]
    assert server.get("r/parts/summary", 409).json()["code"] == "model_required"
    assert server.get("r/parts/summary?model=b").json()["parameters"] == 2


def test_a_summary_counts_weights_once_and_leaves_state_out(server):
    model = patterned_model({"w": (8, 4)}, "BF16") | patterned_model({"b": (8,), "adam_m.b": (8,)})
    server.put_ranks("r/v", [model, model])
    server.post("r/v/commit?layout=replicated&ranks=2")
    assert server.get("r/v/summary").json() == {
        "parameters": 40,
        "dtypes": {"BF16": 32, "F32": 8},
        "state_bytes": 32,
        "ranks": 2,
        "copies_differ": False,
        "encrypted": False,
    }
