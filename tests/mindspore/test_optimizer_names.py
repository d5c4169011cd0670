"""The state of each of MindSpore's optimizers is known by the names that it really saves."""

import mindspore as ms
import pytest
from mindspore import nn

OPTIMIZERS = {
    "Adadelta": {},
    "AdaFactor": {},
    "Adagrad": {},
    "Adam": {"use_amsgrad": True},
    "AdaMax": {},
    "AdamWeightDecay": {},
    "ASGD": {},
    "FTRL": {},
    "Lamb": {"learning_rate": 0.1},
    "Momentum": {"learning_rate": 0.1, "momentum": 0.9},
    "RMSProp": {"centered": True},
    "Rprop": {},
    "SGD": {"momentum": 0.9},
}


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.old = nn.Dense(4, 6)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_state_is_renamed_with_its_weight(shared_server, tmp_path, name):
    optimizer = getattr(nn, name)(Net().trainable_params(), **OPTIMIZERS[name])
    ms.save_checkpoint(optimizer, str(tmp_path / "optimizer.ckpt"))
    shared_server.put(f"run/{name}", (tmp_path / "optimizer.ckpt").read_bytes())
    shared_server.put("/v1/name-maps/m", json={"old.*": "new.*"})
    saved = set(shared_server.weights(f"run/{name}"))
    assert sum("old." in key for key in saved) > 2
    renamed = shared_server.weights(f"run/{name}", "name_map=m")
    assert set(renamed) == {key.replace("old.", "new.") for key in saved}
