"""Trains a small network with Lightning, saving to ckptd. Kill it and run it again: it goes on.

CKPTD_URL=http://127.0.0.1:8570 python train_lightning.py [RUN]
"""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from ckptd.lightning import CheckpointIO


class Network(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)
        )

    def training_step(self, inputs: torch.Tensor) -> torch.Tensor:
        return (self.layers(inputs) - inputs.sum(1, keepdim=True).sin()).square().mean()

    def validation_step(self, inputs: torch.Tensor) -> None:
        self.log("val_loss", self.training_step(inputs), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def main(run: str = "example-lightning") -> None:
    lightning.seed_everything(1)
    training, validation = (DataLoader(torch.randn(size, 8), batch_size=16) for size in (64, 16))
    checkpoint = CheckpointIO(run, keep_last=2, keep_best={"score": "val_loss", "mode": "min"})
    trainer = lightning.Trainer(
        max_epochs=6,
        accelerator="cpu",
        plugins=[checkpoint],
        callbacks=[ModelCheckpoint("output", monitor="val_loss", save_top_k=-1, save_last=True)],
    )
    trainer.fit(Network(), training, validation, ckpt_path=checkpoint.resume())
    checkpoint.wait()
    print(f"the result is {run}/latest")


if __name__ == "__main__":
    main(*sys.argv[1:])
