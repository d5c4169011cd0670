"""Lightning with the plug-in: it writes the checkpoints, and judges them on resume."""

import runpy
import signal

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import ckptd
from ckptd.lightning import CheckpointIO
from support import programs
from support.server import ROOT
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
