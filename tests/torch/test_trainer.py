"""Transformers' Trainer with the callback: it writes the checkpoints, and judges them on resume."""

import json
import shutil
import signal
import threading
from pathlib import Path

import peft
import pytest
import torch
import transformers

import ckptd
from ckptd.spool import Save
from ckptd.transformers import Checkpoint
from support import programs
from support.server import ROOT
from support.tensors import assert_identical

RANKS, EXAMPLE = Path(__file__).with_name("trainer_ranks.py"), "train_transformers.py"
BEST = {"score": "eval_loss", "mode": "min"}


def assert_same_end(server, run, other):
    for model in (None, "optimizer"):
        one, expected = (
            ckptd.Client(server.url).load(f"{name}/step-12", model=model) for name in (run, other)
        )
        assert len(expected) > 10
        assert_identical(one, expected)


def scores(server, run):
    return {one["name"]: one["scores"] for one in ckptd.Client(server.url).versions(run)}


def test_the_example_is_killed_and_goes_on_from_its_spool(server, enter, example, monkeypatch):
    enter("unbroken")
    example(EXAMPLE, "unbroken")
    first, killed = enter("first"), ("-m", "support.killing", 6, "spooled")
    programs.run(server, first, *killed, ROOT / "examples" / EXAMPLE, "r", status=-signal.SIGKILL)
    assert server.committed("r") == ["step-3"]

    monkeypatch.setenv("CKPTD_SPOOL", str(first / "ckptd-spool"))
    second = enter("second")
    example(EXAMPLE, "r")
    assert_same_end(server, "r", "unbroken")
    state = json.loads((second / "output/checkpoint-12/trainer_state.json").read_text())
    losses = {e["step"]: e["eval_loss"] for e in state["log_history"] if "eval_loss" in e}
    # Step 6 stays for now, because it was just read.
    assert scores(server, "r") == {f"step-{at}": {"eval_loss": losses[at]} for at in (12, 9, 6)}


def test_two_processes_with_a_folder_each_are_killed_and_go_on(server, tmp_path):
    programs.run_gloo_ranks(server, tmp_path, 2, RANKS, "first_launches", status=-signal.SIGKILL)
    assert server.committed("r") == ["step-6", "step-3"]
    assert [path.name for path in (tmp_path / "first-1/output/checkpoint-6").iterdir()] == [
        "rng_state_1.pth"
    ]
    programs.run_gloo_ranks(server, tmp_path, 2, RANKS, "second_launch")
    assert_same_end(server, "r", "unbroken")
    assert scores(server, "r")["step-12"] == scores(server, "unbroken")["step-12"] != {}


def new_trainer(checkpoint, adapter=False, callbacks=(), **args):
    """It is evaluated on another text than it learns, so its first checkpoint is the best."""
    transformers.set_seed(1)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=8, num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config)
    if adapter:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.2))
    training, other = (
        [{"input_ids": torch.tensor(text), "labels": torch.tensor(text)}] * 16
        for text in ([1, 2, 2, 2], [1, 3, 3, 3])
    )
    args = {"max_steps": 6, "save_steps": 2, "learning_rate": 0.05, "use_cpu": True, **args}
    return transformers.Trainer(
        model,
        transformers.TrainingArguments("output", disable_tqdm=True, **args),
        train_dataset=training,
        eval_dataset=other,
        callbacks=[checkpoint, *callbacks],
    )


class StopAt(transformers.TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_save(self, args, state, control, **_):
        if state.global_step == self.step:
            raise InterruptedError


def test_an_adapter_resumes_in_an_empty_folder_and_ends_on_its_best_checkpoint(server, enter):
    args = {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True}
    args["greater_is_better"] = True  # An adapter lowers the loss at first.
    enter("unbroken")
    unbroken = new_trainer(transformers.TrainerCallback(), adapter=True, **args)
    unbroken.train()
    assert unbroken.state.best_global_step == 2

    enter("first")
    checkpoint = Checkpoint("r", keep_last=1, keep_best=BEST | {"mode": "max"})
    assert checkpoint.resume("output") is None
    with pytest.raises(InterruptedError):
        new_trainer(checkpoint, True, [StopAt(4)], **args).train()
    checkpoint.wait()

    enter("second")
    checkpoint = Checkpoint("r")
    trainer = new_trainer(checkpoint, adapter=True, **args)
    trainer.train(resume_from_checkpoint=checkpoint.resume("output"))
    trainer.evaluate()  # Of step 2's weights, although Trainer is at step 6.
    checkpoint.wait()
    torch.testing.assert_close(
        trainer.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0
    )
    losses = {e["step"]: e["eval_loss"] for e in unbroken.state.log_history if "eval_loss" in e}
    assert scores(server, "r") == {f"step-{at}": {"eval_loss": losses[at]} for at in (6, 4, 2)}
    expected = peft.load_peft_weights("../unbroken/output/checkpoint-6")
    assert_identical(server.weights("r/latest"), {k: v.numpy() for k, v in expected.items()})


def test_saves_and_late_scores_outlast_the_server_and_save_total_limit(server, enter, monkeypatch):
    """Trainer deletes each folder before it is copied, and evaluates after it has saved."""
    deleted, move_to_disk = threading.Semaphore(0), Save.move_to_disk
    monkeypatch.setattr(Save, "move_to_disk", lambda *a: deleted.acquire() and move_to_disk(*a))
    weights, results = {}, {}

    class Meddler(transformers.TrainerCallback):
        def on_save(self, args, state, control, model, **_):
            step = state.global_step
            weights[step] = {k: v.numpy().copy() for k, v in model.state_dict().items()}
            shutil.rmtree(f"output/checkpoint-{step}")
            deleted.release()
            results[step] = trainer.evaluate()["eval_loss"]

    enter("job")
    checkpoint = Checkpoint(
        "r", keep_last=1, keep_best=BEST, client=ckptd.Client(server.url, retries=0)
    )
    trainer = new_trainer(checkpoint, callbacks=[Meddler()], save_total_limit=1)
    server.stop()
    trainer.train()
    assert [save.step for save in checkpoint.pending()] == [2, 4, 6]
    server.start(server.port)
    checkpoint.wait()
    assert scores(server, "r") == {f"step-{at}": {"eval_loss": results[at]} for at in (6, 2)}
    for step in (2, 6):
        assert_identical(server.weights(f"r/step-{step}"), weights[step])


def test_a_rollback_in_the_same_folder_takes_fresh_names(server, enter):
    enter("job")
    checkpoint = Checkpoint("r")
    new_trainer(checkpoint).train()
    checkpoint.wait()
    before = server.weights("r/step-4")
    trainer = new_trainer(checkpoint, max_steps=4, weight_decay=0.5, warmup_steps=3)
    trainer.train(resume_from_checkpoint=checkpoint.resume("output", "step-2"))
    checkpoint.wait()
    assert server.committed("r")[0].startswith("step-4-")
    assert_identical(server.weights("r/step-4"), before)
    now = {name: tensor.numpy() for name, tensor in trainer.model.state_dict().items()}
    assert_identical(server.weights("r/latest"), now)

    # The folder of that step now holds the other launch's files.
    old = transformers.LlamaForCausalLM.from_pretrained(checkpoint.resume("output", "step-4"))
    assert_identical({name: tensor.numpy() for name, tensor in old.state_dict().items()}, before)


def test_the_checkpoint_that_trainer_saves_on_sigterm_is_uploaded(server, enter):
    class Preempted(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            for callback in trainer.callback_handler.callbacks:
                if state.global_step == 4 and hasattr(callback, "jit_manager"):
                    callback.jit_manager.is_checkpoint_requested = True

    enter("job")
    checkpoint = Checkpoint("r")
    args = {"enable_jit_checkpoint": True, "save_steps": 3}
    trainer = new_trainer(checkpoint, callbacks=[Preempted()], **args)
    trainer.train()
    checkpoint.wait()
    assert server.committed("r") == ["step-4", "step-3"]


def train_until(step, checkpoint, **args):
    with pytest.raises(InterruptedError):
        new_trainer(checkpoint, callbacks=[StopAt(step)], **args).train()
    checkpoint.wait()


def assert_same_weights(trainer, other):
    torch.testing.assert_close(trainer.model.state_dict(), other.model.state_dict(), rtol=0, atol=0)


class Losses(transformers.TrainerCallback):
    """Decides which evaluation is the best."""

    def __init__(self, by_step):
        self.by_step = by_step

    def on_evaluate(self, args, state, control, metrics, **_):
        metrics["eval_loss"] = self.by_step.get(state.global_step, 9)


@pytest.mark.parametrize("folder", ["output", "elsewhere"])
def test_the_best_save_comes_back_when_a_better_step_was_not_saved(server, enter, folder):
    args = {"eval_strategy": "steps", "eval_steps": 1, "load_best_model_at_end": True}
    losses = Losses({2: 2, 3: 1})
    enter("unbroken")
    unbroken = new_trainer(transformers.TrainerCallback(), callbacks=[losses], **args)
    unbroken.train()
    assert unbroken.state.best_model_checkpoint == "output/checkpoint-2"

    enter("first")
    checkpoint = Checkpoint("r")
    with pytest.raises(InterruptedError):
        new_trainer(checkpoint, callbacks=[losses, StopAt(4)], **args).train()
    checkpoint.wait()
    enter("second")
    trainer = new_trainer(checkpoint, callbacks=[losses], **args)
    trainer.train(resume_from_checkpoint=checkpoint.resume(folder))
    checkpoint.wait()
    assert_same_weights(trainer, unbroken)


def test_another_launchs_folder_is_not_loaded_as_the_best(server, enter):
    args = {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True}
    enter("second")
    new_trainer(transformers.TrainerCallback(), max_steps=2, learning_rate=0.3).train()
    enter("first")
    checkpoint = Checkpoint("r")
    train_until(4, checkpoint, **args)
    enter("second")
    trainer = new_trainer(checkpoint, **args)
    trainer.train(resume_from_checkpoint=checkpoint.resume("output"))
    checkpoint.wait()
    assert trainer.state.best_global_step == 2
    ended = {name: tensor.numpy() for name, tensor in trainer.model.state_dict().items()}
    assert_identical(ended, server.weights("r/step-2"))


def test_a_save_of_bare_weights_gets_no_older_optimizer_and_is_not_resumed(server, enter):
    enter("job")
    new_trainer(transformers.TrainerCallback(), max_steps=2).train()
    checkpoint = Checkpoint("r")
    train_until(2, checkpoint, save_only_model=True, learning_rate=0.3)
    paths = {file["path"] for file in server.get("r/step-2").json()["files"]}
    assert "model.safetensors" in paths and "optimizer.pt" not in paths
    with pytest.raises(ckptd.Error, match="only weights"):
        checkpoint.resume("output")
    assert not Path(checkpoint.resume("empty", "step-2"), "optimizer.pt").exists()


def test_folders_that_a_killed_launch_had_only_begun_are_no_obstacle(server, enter):
    (enter("job") / "output/checkpoint-2/global_step2").mkdir(parents=True)
    train_until(2, Checkpoint("r"))
    assert server.committed("r") == ["step-2"]
