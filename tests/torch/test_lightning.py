"""Lightning with the plug-in: it writes the checkpoints, and judges them on resume."""

import os
import runpy
import signal
from pathlib import Path
from unittest import mock

import lightning
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader

import ckptd
from ckptd.lightning import CheckpointIO
from support import programs
from support.server import ROOT, wait_until
from support.tensors import assert_identical

EXAMPLE = ROOT / "examples/train_lightning.py"
Network = runpy.run_path(str(EXAMPLE))["Network"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def scores(server, run):
    return {one["name"]: one["scores"] for one in ckptd.Client(server.url).versions(run)}


def test_the_example_is_killed_and_ends_like_an_unbroken_run(server, enter, example):
    unbroken = enter("unbroken")
    example(EXAMPLE.name, "unbroken")
    killed = "-m", "support.killing", 12, "committed", EXAMPLE, "r"
    programs.run(server, enter("first"), *killed, status=-signal.SIGKILL)
    assert server.committed("r")[0] == "step-12"
    second = enter("second")
    example(EXAMPLE.name, "r")
    assert not (second / "output/epoch=2-step=12.ckpt").exists()

    expected = torch.load(unbroken / "output/last.ckpt")
    stored = server.weights("r/latest")
    for name, tensor in expected["state_dict"].items():
        assert_identical({name: stored[f"state_dict.{name}"]}, {name: tensor.numpy()})
    for name, tensor in server.weights("unbroken/latest").items():
        if not name.startswith("callbacks."):
            assert_identical({name: stored[name]}, {name: tensor})
    [state] = expected["callbacks"].values()
    losses = {
        "step-" + path.rpartition("=")[2].removesuffix(".ckpt"): {"val_loss": loss.item()}
        for path, loss in state["best_k_models"].items()
    }
    # Step 12 stays for now, because it was just read.
    kept = {"step-24", "step-20", "step-12", min(losses, key=lambda name: losses[name]["val_loss"])}
    assert scores(server, "r") == {name: losses[name] for name in kept}


def fit(checkpoint, callbacks, epochs, start=None, **options):
    lightning.seed_everything(1)
    network, batches = Network(), DataLoader(torch.randn(32, 8), batch_size=16)
    trainer = lightning.Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        plugins=[checkpoint],
        callbacks=callbacks,
        logger=False,
        enable_progress_bar=False,
        **options,
    )
    trainer.fit(network, batches, batches, ckpt_path=start)
    checkpoint.wait()
    return network


def test_the_scores_that_lightning_keeps_by_path_pin_no_version(server, enter):
    enter("job")
    best = {"score": "val_loss", "mode": "max"}
    server.put("/v1/retention/r", json={"keep_last": 1, "keep_best": best})
    fit(CheckpointIO("r"), [ModelCheckpoint("best", monitor="val_loss")], 5)
    wait_until(lambda: server.committed("r") == ["step-10", "step-2"])


def test_a_stale_score_is_not_recorded_and_resume_passes_over_bare_weights(server, enter):
    enter("job")
    checkpoint = CheckpointIO("r")
    # The loss falls, so only the first epoch's is the largest.
    worst = ModelCheckpoint("worst", monitor="val_loss", mode="max")
    bare = ModelCheckpoint("bare", save_weights_only=True)
    fit(checkpoint, [bare, ModelCheckpoint("full", every_n_epochs=2), worst], 3)
    recorded = scores(server, "r")
    assert [one for one in recorded.values() if one] == [{"val_loss": worst.best_model_score}]
    assert next(iter(recorded)) == "step-6"
    resumed = torch.load(checkpoint.resume())
    assert resumed["global_step"] == 4 and resumed["optimizer_states"]


FORKING_JOB = """
import sys, torch
sys.path.insert(0, sys.argv[1])
from test_lightning import CheckpointIO, ModelCheckpoint, fit

for epochs in (1, 2):
    checkpoint = CheckpointIO("r")
    options = {"strategy": "ddp_fork", "devices": 2}
    network = fit(checkpoint, [ModelCheckpoint("out")], epochs, checkpoint.resume(), **options)
torch.save(network.state_dict(), "end.pt")
"""


def test_two_processes_that_lightning_starts_save_and_resume(server, tmp_path):
    programs.run(server, tmp_path, "-c", FORKING_JOB, ROOT / "tests/torch", GLOO_SOCKET_IFNAME="lo")
    assert server.committed("r") == ["step-2", "step-1"]
    stored = server.weights("r/latest")
    for name, tensor in torch.load(tmp_path / "end.pt").items():
        assert_identical({name: stored[f"state_dict.{name}"]}, {name: tensor.numpy()})


LAUNCHED_JOB = """
import os, sys, torch
sys.path.insert(0, sys.argv[1])
from support import gloo
from test_lightning import CheckpointIO, fit

rank, checkpoint = os.environ["RANK"], CheckpointIO("r")
# As if step 4 had been committed just after the second process had looked.
start = checkpoint.resume(f"machine-{rank}", "latest" if rank == "0" else "step-2")
fit(checkpoint, [], 2, start, strategy="ddp", devices=2, enable_checkpointing=False)
assert torch.load(start)["global_step"] == 4
if rank == "0":
    fit(CheckpointIO("alone"), [], 1, devices=1, enable_checkpointing=False)
gloo.let_threads_finish()
"""


def test_processes_that_resumed_at_different_moments_follow_the_first(server, enter):
    folder = enter("job")
    fit(CheckpointIO("r"), [], 2)
    programs.run_gloo_ranks(server, folder, 2, "-c", LAUNCHED_JOB, ROOT / "tests/torch")


def new_trainer(checkpoint, package=lightning, **options):
    quiet = {"logger": False, "enable_progress_bar": False}
    return package.Trainer(accelerator="cpu", plugins=[checkpoint], **quiet, **options)


def test_what_the_tuner_saves_for_itself_is_not_resumed_from(server, enter):
    enter("job")
    checkpoint = CheckpointIO("r")
    fit(checkpoint, [], 2)
    network = Network()
    network.lr, network.batch_size = 0.01, 2
    network.train_dataloader = lambda: DataLoader(torch.randn(32, 8), network.batch_size)
    tuner = Tuner(new_trainer(checkpoint, max_epochs=3, limit_val_batches=0))
    tuner.lr_find(network, num_training=2, update_attr=False)
    tuner.scale_batch_size(network, max_trials=1)
    checkpoint.wait()
    assert server.committed("r") == ["step-4", "step-2"]


def test_other_weights_at_the_same_step_are_another_version(server, enter):
    enter("job")
    checkpoint, network = CheckpointIO("r"), Network()
    trainer = new_trainer(checkpoint, max_epochs=1, enable_checkpointing=False)
    trainer.fit(network, DataLoader(torch.randn(32, 8), batch_size=16))
    for name in ("dense", "dense again", "pruned"):
        if name == "pruned":
            network.layers[0].weight.data[::2] = 0
        trainer.save_checkpoint(f"saves/{name}")
    checkpoint.wait()
    for version, name in zip(server.committed("r"), ("pruned", "dense"), strict=True):
        stored = server.get(f"r/{version}/files/lightning.ckpt").content
        assert stored == Path("saves", name).read_bytes()


def test_a_model_can_be_saved_with_no_fit(server, enter):
    enter("job")
    checkpoint = CheckpointIO("r")
    trainer = new_trainer(checkpoint)
    trainer.strategy.connect(Network())
    trainer.save_checkpoint("untrained.ckpt")
    checkpoint.wait()
    assert server.committed("r") == ["step-0"]


def test_a_strategy_that_would_pass_the_plug_in_by_is_refused_before_it_trains(server, enter):
    enter("job")
    trainer = new_trainer(CheckpointIO("r"), max_epochs=1, strategy=ModelParallelStrategy())
    # Lightning's launcher sets the variables of a process group.
    with (
        mock.patch.dict(os.environ),
        pytest.raises(ValueError, match="distributed_checkpoint=False"),
    ):
        trainer.fit(Network(), DataLoader(torch.randn(32, 8)))


def test_the_package_pytorch_lightning_saves_and_resumes(server, enter):
    from ckptd.pytorch_lightning import CheckpointIO

    class Network(pytorch_lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(3))

        def training_step(self, inputs):
            return (self.weight - inputs).square().sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.1)

    for folder, run, epochs in [("a", "unbroken", 2), ("b", "r", 1), ("c", "r", 2)]:
        enter(folder)
        checkpoint = CheckpointIO(run)
        trainer = new_trainer(checkpoint, pytorch_lightning, max_epochs=epochs)
        trainer.fit(Network(), DataLoader(torch.arange(2.0)), ckpt_path=checkpoint.resume())
        checkpoint.wait()
    assert server.committed("r") == ["step-4", "step-2"]
    assert_identical(server.weights("r/latest"), server.weights("unbroken/latest"))
