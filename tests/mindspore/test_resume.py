"""Training goes on unchanged after its state has been cut, resharded and merged."""

import mindspore as ms
import numpy as np
from mindspore import nn

from support import strategy, tar
from support.mindspore_io import download, files_under, load, save
from support.strategy import Cut
from support.tensors import patterned


class Trainer(nn.TrainOneStepCell):
    def __init__(self, seed):
        ms.set_seed(seed)
        net = nn.SequentialCell(nn.Dense(16, 32), nn.Tanh(), nn.Dense(32, 8))
        optimizer = nn.Adam(net.trainable_params(), learning_rate=0.01)
        super().__init__(nn.WithLossCell(net, nn.MSELoss()), optimizer)

    def losses(self, steps):
        batches = (
            (patterned(f"x{step}", (4, 16)), patterned(f"y{step}", (4, 8))) for step in steps
        )
        return [float(self(ms.Tensor(x), ms.Tensor(y))) for x, y in batches]


def cut_by_rank(state, matrix, vector):
    """A strategy for the weights and their moments; Adam's counters stay whole."""
    cuts = {2: matrix, 1: vector}
    return {name: cuts[value.ndim] for name, value in state.items() if value.size > 1}


def test_adam_resumes_from_eight_ranks_through_two_with_equal_losses(server, tmp_path):
    unbroken = Trainer(seed=1)
    unbroken.losses(range(5))
    ms.save_checkpoint(unbroken, str(tmp_path / "state.ckpt"))
    expected = unbroken.losses(range(5, 10))

    state = load(tmp_path / "state.ckpt")
    assert any(name.startswith("moment2") and np.any(value) for name, value in state.items())
    eight = cut_by_rank(state, Cut((2, 2, 2), (0, 1), optimizer=-1), Cut((4, 2), (0,), optimizer=2))
    for rank, tensors in enumerate(strategy.shares(state, eight)):
        save(tmp_path / f"job/rank_{rank}/net.ckpt", tensors, crc_check=True)
    folder = files_under(tmp_path / "job") | {"strategy.ckpt": strategy.as_protobuf(eight)}
    server.put("r/eight?ranks=8", tar.dumps(folder))

    two = cut_by_rank(state, Cut((2,), (-1, 0)), Cut((2,), (0,)))
    server.put_layout("two", strategy.as_protobuf(two))
    server.put(
        "r/two?layout=two&ranks=2", server.get("r/eight/weights.tar?pack=ranks&layout=two").content
    )

    merged = download(server, "r/two/weights.ckpt?crc=true", tmp_path / "merged.ckpt")
    assert Trainer(seed=2).losses([5]) != expected[:1]
    resumed = Trainer(seed=2)
    assert ms.load_param_into_net(resumed, ms.load_checkpoint(str(merged), crc_check=True)) == (
        [],
        [],
    )
    assert resumed.losses(range(5, 10)) == expected
