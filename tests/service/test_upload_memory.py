"""Headers, tables of tensors and documents count against --memory-bytes."""

import json

import numpy as np
import pytest

from support import ckpt, st, wire
from support.server import wait_until
from support.tensors import assert_identical, patterned_model

MIB = 1 << 20
SMALL = patterned_model({"w": (4, 4)})


def long_names(count):
    return {f"{number}.{'n' * 4000}": np.full(2, number, "f4") for number in range(count)}


def charged(server):
    return wire.metrics(server)["ckptd_buffer_bytes"]


@pytest.mark.parametrize(
    ("path", "make"),
    [
        ("r/v/files/a.safetensors", lambda: st.dumps(long_names(2500))),
        ("r/v", lambda: ckpt.dumps(long_names(7000))),
        ("r/v/files/strategy.ckpt", lambda: json.dumps({"a": "x" * 5 * MIB}).encode()),
        ("/v1/name-maps/m", lambda: json.dumps({"a": "x" * 5 * MIB}).encode()),
    ],
)
def test_what_the_budget_could_never_hold_is_refused(launch, path, make):
    server = launch("--memory-bytes", "32M")
    assert "--memory-bytes" in server.put(path, make(), 413).json()["detail"]
    wait_until(lambda: charged(server) == 0)
    server.get("r/v", 404)


def test_twenty_thousand_tensors_fit_the_smallest_budget(launch):
    server = launch("--memory-bytes", "32M")
    names = (f"model.layers.{i // 256}.mlp.experts.{i % 256}.w1.weight" for i in range(20_000))
    model = {name: np.full((8, 16), i, "f4") for i, name in enumerate(names)}
    assert server.put("r/v", st.dumps(model), 201).json()["tensor_count"] == len(model)


def test_a_header_is_charged_as_it_arrives_and_refunded(launch):
    server = launch("--memory-bytes", "64M")
    model = long_names(1000)
    data = st.dumps(model)
    with wire.begin_upload(server, "r/v", data, 3 * MIB) as client:
        wait_until(lambda: charged(server) >= 10 * MIB)
        server.put("r/small", st.dumps(SMALL), 201)
        client.sendall(data[3 * MIB :])
        assert wire.reply(client).status == 201
    wait_until(lambda: charged(server) == 0)
    assert_identical(server.weights("r/v"), model)
