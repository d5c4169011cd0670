"""Trains a small network, saving to ckptd. Kill it and run it again: it goes on where it was.

CKPTD_URL=http://127.0.0.1:8570 python train_mindspore.py [RUN]
"""

import sys

import mindspore
import numpy
from mindspore import dataset, nn, train

from ckptd.mindspore import Checkpoint

EPOCHS = 6


def main(run: str) -> None:
    mindspore.set_seed(1)
    inputs = numpy.random.default_rng(1).standard_normal((64, 8), dtype=numpy.float32)
    targets = numpy.sin(inputs.sum(axis=1, keepdims=True))
    batches = dataset.NumpySlicesDataset((inputs, targets), shuffle=False).batch(16)
    network = nn.SequentialCell(nn.Dense(8, 32), nn.Tanh(), nn.Dense(32, 1))
    optimizer = nn.Adam(network.trainable_params(), learning_rate=0.01)

    checkpoint = Checkpoint(run, every_steps=batches.get_dataset_size(), keep_last=3)
    resumed = checkpoint.resume(network, optimizer)
    first_epoch = resumed.epoch if resumed else 0
    if first_epoch < EPOCHS:
        model = train.Model(network, nn.MSELoss(), optimizer)
        callbacks = [checkpoint, train.LossMonitor(batches.get_dataset_size())]
        model.train(EPOCHS, batches, callbacks, initial_epoch=first_epoch)
    checkpoint.wait()
    print(f"trained {EPOCHS - first_epoch} epochs; the result is {run}/latest")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "example-mindspore")
