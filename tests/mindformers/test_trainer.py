"""MindFormers' Trainer builds the callback from a YAML file, and resumes with its own loader."""

import signal

from support import programs
from support.server import ROOT
from support.tensors import assert_identical

EXAMPLE, RUN = ROOT / "examples/train_mindformers.py", "example-mindformers"


def run(server, folder, *args, **options):
    """With tests/ on the path, MindFormers' dependencies would take tests/torch for PyTorch."""
    programs.run(server, folder, *args, PYTHONPATH=ROOT / "clients/python/src", **options)


def test_the_example_is_killed_in_mid_epoch_and_ends_like_an_unbroken_run(launch, tmp_path):
    unbroken, server = launch(), launch()
    for name in "abc":
        (tmp_path / name).mkdir()
    run(unbroken, tmp_path / "a", EXAMPLE)
    killed = ROOT / "tests/support/killing.py", 6, "committed", EXAMPLE
    run(server, tmp_path / "b", *killed, status=-signal.SIGKILL)
    assert server.committed(RUN) == ["step-6", "step-3"]
    run(server, tmp_path / "c", EXAMPLE)
    assert server.committed(RUN) == ["step-12", "step-9", "step-6"]
    for version in ("step-9", "step-12"):
        expected = unbroken.weights(f"{RUN}/{version}")
        assert any(name.startswith("adam_m.") for name in expected)
        assert_identical(server.weights(f"{RUN}/{version}"), expected)


BY_FILE = """
import numpy
from mindformers.core import EvalCallBack, build_callback
from mindspore import dataset, nn, train

entry = {"type": "CkptdCheckpoint", "auto_register": "ckptd_callback.CkptdCheckpoint", "run": "r"}
entry |= {"every_steps": 2, "keep_last": 1, "keep_best": {"score": "Metric.loss", "mode": "min"}}
losses = iter([3, 1, 2, 4])
evaluation = EvalCallBack(lambda: {"Metric": {"loss": next(losses)}}, step_interval=2)
network, samples = nn.Dense(2, 2), numpy.ones((8, 2), "f4")
batches = dataset.NumpySlicesDataset((samples, samples)).batch(1)
model = train.Model(network, nn.MSELoss(), nn.SGD(network.trainable_params()))
model.train(1, batches, [build_callback(entry), evaluation])
"""


def test_an_entry_imports_the_callback_itself_and_evaluations_become_scores(server, tmp_path):
    (tmp_path / "ckptd_callback.py").write_text("from ckptd.mindformers import CkptdCheckpoint\n")
    run(server, tmp_path, "-c", BY_FILE, REGISTER_PATH=tmp_path, HOME=tmp_path)
    assert server.committed("r") == ["step-8", "step-4"]
    assert server.get("r/step-4").json()["scores"] == {"Metric.loss": 1}
