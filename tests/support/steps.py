"""Made-up training steps, whose values follow from the name, the position and the step."""

import numpy as np

from support import st, wire
from support.tensors import NUMPY_TYPES, patterned

BF16 = NUMPY_TYPES["BF16"]


def master(name, shape, step, rate=1e-5):
    drift = patterned(f"{name} drift", shape) * np.float32(rate * step)
    return patterned(name, shape) + drift


def weights(shapes, step, rate=1e-5):
    return {name: master(name, shape, step, rate).astype(BF16) for name, shape in shapes.items()}


def state(shapes, step, rate=1e-5):
    """BF16 weights, their F32 masters under numbers, and a moment that is new at each step."""
    tensors = weights(shapes, step, rate)
    for number, (name, shape) in enumerate(shapes.items()):
        tensors[f"fp32.{number}"] = master(name, shape, step, rate)
        tensors[f"moment.{number}"] = patterned(f"{name} moment {step}", shape)
    return tensors


def put_run(server, saves, run="r"):
    """Uploads the saves as versions 0, 1, ..., and returns them by name."""
    named = {f"{run}/{step}": tensors for step, tensors in enumerate(saves)}
    for name, tensors in named.items():
        server.put(name, st.dumps(tensors), 201)
    return named


def compress(server):
    return server.post("/v1/admin/compress", 200).json()["freed_bytes"]


def saved(server):
    return server.get("/v1/status").json()["saved_bytes"]


def metric(server, name):
    return wire.metrics(server)[name]


def decodes(server, version):
    """Whether reading the version takes decoding. It restarts the server, to empty its caches."""
    server.restart()
    server.weights(version)
    return metric(server, "ckptd_decoded_bytes_total") > 0
