"""Scores, and retention by them."""

import numpy as np
import pytest

from support import st, tar, torch_files
from support.server import wait_until
from support.tensors import patterned_model

GOOD = patterned_model({"a": (8, 4), "b": (8, 4)})
DIVERGED = GOOD | {"b": np.full((8, 4), np.nan, "f4")}
PICKLE = torch_files.dumps(patterned_model({"w": (40, 50)}))
BEST = {"score": "eval/loss", "mode": "min", "count": 2}


def keep(server, **best):
    return server.put("/v1/retention/r", json={"keep_last": 1, "keep_best": BEST | best})


def save(server, name, loss=None, tensors=GOOD):
    server.put(f"r/{name}", st.dumps(tensors))
    if loss is not None:
        server.put(f"r/{name}/scores", json={"eval/loss": loss})


def expect(server, **wanted):
    def reasons():
        return {v["name"]: " ".join(v["kept_because"]) for v in server.get("r").json()["versions"]}

    wait_until(lambda: reasons() == wanted)


def test_scores_are_merged_exactly_and_change_no_identity(server):
    first = server.put("r/v", st.dumps(GOOD)).json()
    etag = server.head("r/v/weights.safetensors").headers["ETag"]
    odd = {"größe <b>'": -0.1, "tiny": 5e-324, "huge": 1.7976931348623157e308, "zero": 0}
    assert first["scores"] == {}
    server.put("r/v/scores", json=odd | {"loss": 3})
    reply = server.put("r/latest/scores", json={"loss": 2.5}, status=200).json()
    wanted = odd | {"loss": 2.5}
    assert reply == {"run": "r", "version": "v", "id": first["id"], "scores": wanted}
    assert server.get("r/v").json() == first | {"scores": wanted}
    assert server.get("r").json()["versions"][0]["scores"] == wanted
    assert server.head("r/v/weights.safetensors").headers["ETag"] == etag
    server.put("r/v?replace=true", st.dumps(DIVERGED))
    assert server.get("r/v").json()["scores"] == {}


def test_bad_scores_change_nothing(server):
    save(server, "v")
    many = {str(n): n for n in range(256)}
    server.put("r/v/scores", json=many)
    for value in ("NaN", "Infinity", "1e999", '"1"', "true", "null", "[1]"):
        server.put("r/v/scores", f'{{"0": 7, "1": {value}}}', 400)
    for name in ("", "x" * 129, "a\nb"):
        server.put("r/v/scores", json={"0": 7, name: 1}, status=400)
    server.put("r/v/scores", "[]", 400)
    assert "256" in server.put("r/v/scores", json={"0": 7, "more": 1}, status=413).text
    assert server.get("r/v").json()["scores"] == many
    server.put("r/none/scores", json={"a": 1}, status=404)
    server.put("r/open/files/config.json", b"{}")
    assert server.put("r/open/scores", json={"a": 1}, status=409).json()["code"] == "not_committed"


def test_the_policy_is_checked_and_has_an_etag_of_its_own(server):
    for bad in ({"mode": "low"}, {"count": 0}, {"score": ""}, {"score": 1}, {"metric": "x"}):
        server.put("/v1/retention/r", json={"keep_best": BEST | bad}, status=400)
    server.put("/v1/retention/r", json={"keep_best": {"score": "loss"}}, status=400)
    changes = ({}, {"mode": "max"}, {"count": 3}, {"score": "other"})
    etags = [keep(server, **change).headers["ETag"] for change in changes]
    assert len(set(etags)) == 4 and server.get("/v1/retention/r").headers["ETag"] == etags[-1]
    server.put("/v1/retention/r", json={"keep_best": {"score": "x", "mode": "max"}})
    stored = server.get("/v1/retention/r").json()["keep_best"]
    assert stored == {"score": "x", "mode": "max", "count": 1}


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_the_best_stay_and_the_earlier_wins_a_tie(server, mode, sign):
    keep(server, mode=mode)
    for name, loss in zip("abcdefg", (3, -1, 0, None, 0, 2, 4), strict=True):
        save(server, name, None if loss is None else sign * loss)
    expect(server, b="keep_best", c="keep_best", g="keep_last")


def test_a_version_waits_for_its_score(server):
    keep(server, count=1)
    save(server, "a", 2)
    for name in "bcd":
        save(server, name)
    expect(server, a="keep_best", b="score_pending", c="score_pending", d="keep_last score_pending")
    server.put("r/b/scores", json={"eval/loss": 1})
    server.put("r/c/scores", json={"eval/loss": 3})
    assert server.committed("r") == list("dcba")
    save(server, "e", 5)
    save(server, "f", 5)
    expect(server, b="keep_best", f="keep_last")


def test_a_score_that_never_comes_keeps_ten(server):
    keep(server)
    for step in range(13):
        save(server, step)
    wait_until(lambda: server.committed("r") == [str(step) for step in range(12, 2, -1)])


def folder(tensors=GOOD, state=b"{}", **pickles):
    pickles = dict.fromkeys(("ema", "optimizer", "scheduler"), PICKLE) | pickles
    files = {f"{name}.pt": data for name, data in pickles.items() if data is not None}
    files |= {} if state is None else {"trainer_state.json": state}
    return tar.dumps({"model.safetensors": st.dumps(tensors)} | files)


SPOILT = {
    "NaN": folder(DIVERGED),
    "infinity": folder(GOOD | {"b": np.full((8, 4), np.inf, "f4")}),
    "a tensor missing": folder({"a": GOOD["a"]}),
    "one rank's half": folder({name: value[:4] for name, value in GOOD.items()}),
    "a cut pickle": folder(ema=PICKLE[:-40]),
    "a model missing": folder(ema=None),
    "no optimizer": folder(optimizer=None),
    "an empty optimizer": folder(optimizer=b""),
    "a cut optimizer": folder(optimizer=PICKLE[:-40]),
    "an optimizer with no state": folder(optimizer=torch_files.dumps({"state": {}})),
    "a cut scheduler": folder(scheduler=PICKLE[:-40]),
    "an empty scheduler": folder(scheduler=b""),
    "no trainer state": folder(state=None),
    "an empty trainer state": folder(state=b""),
    "no weights": tar.dumps({"config.json": b"{}"}),
}


@pytest.mark.parametrize("fault", SPOILT)
def test_a_spoilt_save_with_a_perfect_score_takes_no_place(server, fault):
    keep(server, count=1)
    whole, spoilt = folder(), SPOILT[fault]
    saves = {"best": (whole, 1), "bad1": (spoilt, 0), "bad2": (spoilt, 0)}
    for name, (body, loss) in (saves | {"good": (whole, 2), "last": (whole, 3)}).items():
        server.put(f"r/{name}", body)
        server.put(f"r/{name}/scores", json={"eval/loss": loss})
    expect(server, best="keep_best", bad1="keep_best", last="keep_last")


@pytest.mark.parametrize("fault", [fault for fault in SPOILT if fault != "no weights"])
def test_the_last_whole_save_outlives_spoilt_ones_until_the_next(server, fault):
    server.put("/v1/retention/r", json={"keep_last": 1})
    for name, body in {"whole": folder(), "bad1": SPOILT[fault], "bad2": SPOILT[fault]}.items():
        server.put(f"r/{name}", body)
    expect(server, whole="irreplaceable", bad2="keep_last")
    server.put("r/next", folder(scheduler=None))
    expect(server, next="keep_last")


def test_a_save_that_lacks_one_ranks_optimizer_replaces_no_whole_one(server):
    server.put("/v1/retention/r", json={"keep_last": 1})
    for name, ranks in {"old": 2, "whole": 2, "bad1": 1, "bad2": 1}.items():
        shares = {f"optim_world_size_2_rank_{rank}": PICKLE for rank in range(ranks)}
        server.put(f"r/{name}", folder(optimizer=None, **shares))
    expect(server, whole="irreplaceable", bad2="keep_last")


@pytest.mark.parametrize("diverged", [0, 12])
def test_saves_that_keep_growing_add_ten_to_the_best(server, diverged):
    keep(server, count=1)
    for step in range(diverged + 14):
        history = patterned_model({f"history.{i}": (4,) for i in range(step)})
        save(server, step, step, (DIVERGED if step < diverged else GOOD) | history)
    best = [*range(min(diverged, 11)), *range(diverged, diverged + 11)]
    expect(server, **dict.fromkeys(map(str, best), "keep_best"), **{str(step): "keep_last"})


def test_the_losses_that_a_loop_notes_in_its_pickle_pin_no_version(server):
    keep(server, count=1)
    for step in range(1, 5):
        notes = {str(epoch): np.array(epoch, "f4") for epoch in (step - 1, step)}
        server.put(f"r/{step}/files/a.pt", torch_files.dumps({"model": GOOD, "losses": notes}))
        server.post(f"r/{step}/commit")
        server.put(f"r/{step}/scores", json={"eval/loss": step})
    expect(server, **{"1": "keep_best", "4": "keep_last"})


def test_a_run_that_stays_diverged_keeps_its_last_sound_version_too(server):
    keep(server, count=1)
    save(server, "best", 1)
    save(server, "good", 2)
    for name in ("nan1", "nan2", "nan3"):
        save(server, name, 0, DIVERGED)
    expect(server, best="keep_best", good="irreplaceable", nan1="keep_best", nan3="keep_last")
