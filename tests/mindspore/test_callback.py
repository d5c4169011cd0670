import importlib.util
import json
import signal
from pathlib import Path

import mindspore
import numpy as np
import pytest

import ckptd
from ckptd.mindspore import Checkpoint
from support import programs, st, strategy
from support.server import ROOT
from support.tensors import NUMPY_TYPES, assert_identical, patterned

JOBS = Path(__file__).with_name("callback_jobs.py")
_spec = importlib.util.spec_from_file_location("callback_jobs", JOBS)
jobs = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(jobs)


@pytest.fixture
def checkpoint(server, tmp_path):
    def make(run="r", client=None, **options):
        client = client or ckptd.Client(server.url, retries=0)
        return Checkpoint(run, client=client, spool_dir=tmp_path / "spool", **options)

    return make


def losses(output):
    return dict(json.loads(line[5:]) for line in output.splitlines() if line.startswith("LOSS "))


def test_a_killed_job_resumes_with_the_losses_of_one_that_never_stopped(server, tmp_path):
    job = (server, tmp_path, JOBS, "train_until_killed")
    unbroken = losses(programs.run(*job, "unbroken"))
    programs.run(*job, "killed", 10, status=-signal.SIGKILL)
    assert server.committed("killed") == ["step-8", "step-4"]

    resumed = losses(programs.run(*job, "killed"))
    assert resumed == {step: unbroken[step] for step in range(9, 21)}
    # Neither job waited for its last save: that was flushed at exit.
    assert_identical(server.weights("killed/step-20"), server.weights("unbroken/step-20"))


@pytest.mark.parametrize("order", [1, -1])
def test_a_save_holds_the_weights_of_its_step_and_an_exception_saves(server, checkpoint, order):
    network, _, model, batches = jobs.build()
    saver, seen = checkpoint(every_steps=2, network=network), {}

    def watch(step, _loss):
        seen[step] = jobs.values(network) | {"step_num": np.array(step)}
        if step == 5:
            raise ArithmeticError

    with pytest.raises(ArithmeticError):
        model.train(3, batches, [saver, jobs.Watch(watch)][::order])
    saver.wait(60)
    assert server.committed("r") == ["step-5", "step-4", "step-2"]
    for step in (2, 4, 5):
        assert_identical(server.weights(f"r/step-{step}"), seen[step])
    resumed = checkpoint().resume(network)
    assert (resumed.step, resumed.epoch, resumed.step_in_epoch) == (5, 1, 1)


def test_a_job_that_resumes_inside_an_epoch_keeps_its_place(server, checkpoint):
    def crash(step, _loss):
        if step == 5:
            raise ArithmeticError

    _, _, model, batches = jobs.build()
    saver = checkpoint()
    with pytest.raises(ArithmeticError):
        model.train(3, batches, [saver, jobs.Watch(crash)])
    saver.wait(60)

    network, optimizer, model, batches = jobs.build()
    saver = checkpoint(every_steps=1)
    resumed = saver.resume(network, optimizer)
    batches.set_init_step(resumed.step)
    model.train(3, batches, [saver], initial_epoch=resumed.epoch)
    saver.wait(60)
    for step in range(6, 13):
        metadata = server.get(f"r/step-{step}").json()["metadata"]
        assert metadata["position"] == list(divmod(step, jobs.BATCHES))

    unbroken, _, model, batches = jobs.build()
    model.train(3, batches)
    assert_identical(jobs.values(network), jobs.values(unbroken))


def test_training_outlives_the_server(server, checkpoint):
    _, _, model, batches = jobs.build()
    saver = checkpoint(every_steps=4, keep_last=2)
    server.stop()
    model.train(3, batches, [saver])
    assert [save.step for save in saver.pending()] == [4, 8, 12]
    server.start(server.port)
    saver.wait(60)
    assert server.committed("r") == ["step-12", "step-8"]


def test_a_write_token_is_enough(launch, checkpoint, tmp_path, caplog):
    (tmp_path / "tokens").write_text("w" * 32 + " write\n")
    client = ckptd.Client(launch("--tokens", tmp_path / "tokens").url, "w" * 32)
    for _ in range(2):
        saver = checkpoint(client=client, keep_last=1)
        saver.save(3, jobs.build()[0])
        saver.wait(60)
    assert "retention of r is not set" in caplog.text
    assert [version["name"][:7] for version in client.versions("r")] == ["step-3-", "step-3"]


def test_a_network_that_the_version_does_not_fit_is_left_alone(server, checkpoint):
    network = jobs.build()[0]
    before = jobs.values(network)
    server.put("r/v", st.dumps({name: -value for name, value in list(before.items())[:-1]}))
    with pytest.raises(ckptd.Error, match=list(before)[-1]):
        checkpoint().resume(network)
    assert_identical(jobs.values(network), before)


def test_parameters_that_share_a_name_are_refused(server, checkpoint):
    first, second = jobs.build()[0], jobs.build()[0]
    server.put("r/v", st.dumps(jobs.values(first)))
    with pytest.raises(ValueError, match=r"two parameters are named 0\.weight"):
        checkpoint().resume(first, second)


def test_eight_ranks_send_each_slice_once_and_two_resume(server, checkpoint, tmp_path):
    (tmp_path / "stages").mkdir()
    for stage in range(2):
        (tmp_path / f"stages/{stage}.ckpt").write_bytes(strategy.as_protobuf(jobs.TRAINING, stage))
    ranks = [
        programs.start(
            server, tmp_path, JOBS, "save_rank", r, f"stages/{r // 4}.ckpt", CKPTD_ATTEMPT="job-7"
        )
        for r in range(8)
    ]
    programs.finish(ranks)
    assert_identical(server.weights("sharded/step-100", "exclude=step_num"), jobs.WHOLE)
    files = [server.get(f"sharded/latest/files/rank_{r}/model.safetensors") for r in range(8)]
    sent = [a for file in files for name, a in st.loads(file.content).items() if name != "step_num"]
    assert sum(array.size for array in sent) == sum(array.size for array in jobs.WHOLE.values())

    (tmp_path / "two.json").write_bytes(strategy.as_json(jobs.RESUMING))
    for path, rank, count, wanted in [
        ("two.json", 1, 2, strategy.share(jobs.WHOLE, jobs.RESUMING, 1)),
        ("stages", 2, 8, jobs.training_share(2)),
        ("stages", 7, 8, jobs.training_share(7)),
    ]:
        network = jobs.holder({name: np.zeros_like(array) for name, array in wanted.items()})
        options = {"strategy": tmp_path / path, "rank": rank, "ranks": count, "attempt": "job-8"}
        assert checkpoint("sharded", **options).resume(network).step == 100
        assert_identical(jobs.values(network), wanted)


def test_ranks_of_a_cluster_agree_on_the_attempt_and_on_when_to_save(server, tmp_path):
    cluster = {"MS_WORKER_NUM": 2, "MS_SCHED_HOST": "127.0.0.1"}
    cluster["MS_SCHED_PORT"] = programs.free_port()
    roles = [{"MS_ROLE": "MS_SCHED"}] + [{"MS_ROLE": "MS_WORKER", "MS_NODE_ID": n} for n in (0, 1)]
    programs.finish(
        [programs.start(server, tmp_path, JOBS, "train_in_cluster", **cluster, **r) for r in roles]
    )
    assert server.committed("cluster") == ["step-4", "step-3", "step-2", "step-1"]


def test_ranks_with_no_shared_attempt_are_refused(checkpoint):
    with pytest.raises(ValueError, match="CKPTD_ATTEMPT"):
        checkpoint(rank=0, ranks=2)


def test_mindspore_tensors_go_in_and_come_out_bit_for_bit(server):
    kinds = [dtype for dtype in NUMPY_TYPES if not dtype.startswith("F8")]
    arrays = {dtype: patterned(dtype, (3, 4), dtype) for dtype in kinds}
    arrays |= {"scalar": np.array(2.5, "f4"), "int4": patterned("int4", (2, 2), "I8")}
    tensors = {name: mindspore.Tensor(array) for name, array in arrays.items()}
    tensors["int4"] = mindspore.Tensor(arrays["int4"], dtype=mindspore.qint4x2)
    client = ckptd.Client(server.url)
    client.push(tensors, "r/v")

    assert_identical(server.weights("r/v"), arrays)
    for name, found in client.load("r/v", "mindspore").items():
        assert (found.dtype, found.shape) == (tensors[name].dtype, arrays[name].shape)
        assert found.get_bytes() == arrays[name].tobytes()


def test_the_example_trains_once(server, tmp_path):
    example = ROOT / "examples/train_mindspore.py"
    assert "trained 6 epochs" in programs.run(server, tmp_path, example)
    assert "trained 0 epochs" in programs.run(server, tmp_path, example)
    assert server.committed("example-mindspore") == ["step-24", "step-20", "step-16"]
