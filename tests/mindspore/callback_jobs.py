"""Training jobs that the callback's tests run as processes: callback_jobs.py JOB [ARGUMENT...]"""

import json
import os
import signal
import sys
from pathlib import Path

import mindspore
import numpy as np
from mindspore import communication, dataset, nn, train

from ckptd.mindspore import Checkpoint
from support.server import wait_until
from support.strategy import Cut, share
from support.tensors import assert_identical, patterned, patterned_model

EPOCHS, BATCHES = 5, 4

TRAINING = {
    "column": Cut((2, 2), (-1, 0), optimizer=-1),
    "moments.column": Cut((2, 2), (-1, 0), optimizer=-1),
    "accu_grads.column": Cut((2, 2), (-1, 0), optimizer=-1),
    "swapped": Cut((2, 2), (1, -1)),
    "nested": Cut((2, 2), ((0, 1), -1), stages=(1,)),
    "norm": Cut((4,), (-1, -1), stages=(1,)),
}
RESUMING = {name: Cut((2,), (0, -1)) for name in TRAINING}
WHOLE = patterned_model(dict.fromkeys(TRAINING, (16, 8)))


class Watch(train.Callback):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def on_train_step_end(self, run_context):
        args = run_context.original_args()
        self.action(args.cur_step_num, args.net_outputs)


def build():
    network = nn.SequentialCell(nn.Dense(4, 8), nn.Tanh(), nn.Dense(8, 1))
    for parameter in network.get_parameters():
        parameter.set_data(mindspore.Tensor(patterned(parameter.name, parameter.shape)))
    optimizer = nn.Adam(network.trainable_params(), learning_rate=0.05)
    samples = (patterned("x", (8 * BATCHES, 4)), patterned("y", (8 * BATCHES, 1)))
    batches = dataset.NumpySlicesDataset(samples, shuffle=False).batch(8)
    return network, optimizer, train.Model(network, nn.MSELoss(), optimizer), batches


def train_until_killed(run, kill_at=0):
    network, optimizer, model, batches = build()
    checkpoint = Checkpoint(run, every_steps=BATCHES, append_info={"note": "é"})
    resumed = checkpoint.resume(network, optimizer)
    assert not resumed or resumed.info == {"note": "é"}

    def report(step, loss):
        print(
            "LOSS", json.dumps([step + (resumed.step if resumed else 0), float(loss)]), flush=True
        )
        if step == int(kill_at):
            checkpoint.wait()
            os.kill(os.getpid(), signal.SIGKILL)

    first = resumed.epoch if resumed else 0
    model.train(EPOCHS, batches, [checkpoint, Watch(report)], initial_epoch=first)


def holder(tensors):
    cell = nn.Cell()
    cell.held = mindspore.ParameterTuple(
        mindspore.Parameter(mindspore.Tensor(value), name) for name, value in tensors.items()
    )
    return cell


def training_share(rank):
    """As the compiler cuts: despite the strategy, the accumulator is not optimizer-sharded."""
    return share(WHOLE, TRAINING | {"accu_grads.column": Cut((2, 2), (-1, 0))}, rank)


def save_rank(rank, strategy):
    checkpoint = Checkpoint("sharded", strategy=strategy, rank=int(rank), ranks=8)
    checkpoint.save(100, holder(training_share(int(rank))))


def tune_rank(rank, strategy):
    """The strategy names the adapter alone, as MindSpore's does when the base is frozen."""
    own = {"lora": np.array([5 + int(rank)] * 2, "f4"), "base": np.arange(2, dtype="f4")}
    own["base"] += 2 * int(rank)
    checkpoint = Checkpoint("lora", strategy=strategy, rank=int(rank), ranks=2)
    checkpoint.save(1, holder(own))
    checkpoint.wait()
    blank = holder({name: np.zeros_like(value) for name, value in own.items()})
    assert checkpoint.resume(blank).step == 1
    print("RESUMED", json.dumps({name: value.tolist() for name, value in values(blank).items()}))


def join_cluster():
    """MindSpore 2.10 loses a connection if the thread that watches it runs before the one that
    opened it, and on a busy machine that repeats for minutes. A batch thread waits its turn."""
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    communication.init()


def leave_cluster():
    """Skips MindSpore 2.10's FinalizeCluster, which crashes about once in 40 runs."""
    Path(f"{communication.get_rank()}.done").touch()
    wait_until(lambda: len(list(Path().glob("*.done"))) == communication.get_group_size())
    os._exit(0)


def train_in_cluster():
    """Only rank 1 ever finds that it is time to save."""
    join_cluster()
    network, optimizer, model, batches = build()
    minutes = 1e-9 if communication.get_rank() == 1 else 60
    checkpoint = Checkpoint("cluster", every_minutes=minutes)
    assert checkpoint.resume(network, optimizer) is None
    model.train(1, batches, [checkpoint])
    checkpoint.wait()
    again, _, _, _ = build()
    assert checkpoint.resume(again).step == BATCHES
    assert_identical(values(again), values(network))
    leave_cluster()


def values(cell):
    return {parameter.name: np.array(parameter.asnumpy()) for parameter in cell.get_parameters()}


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
