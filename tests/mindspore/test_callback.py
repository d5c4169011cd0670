import functools
import importlib.util
import json
import signal
from pathlib import Path
from unittest import mock

import mindspore
import numpy as np
import pytest
from mindspore import nn
from mindspore.parallel import auto_parallel

import ckptd
from ckptd.mindspore import Checkpoint
from support import programs, st, strategy, tar
from support.server import ROOT, wait_until
from support.strategy import Cut
from support.tensors import NUMPY_TYPES, assert_identical, patterned, patterned_model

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


def test_the_evaluations_of_fit_become_scores_and_keep_the_best(server, checkpoint):
    network, optimizer, _, batches = jobs.build()
    model = mindspore.train.Model(network, nn.MSELoss(), optimizer, metrics={"mae"})
    history = mindspore.train.History()
    saver = checkpoint(every_steps=4, keep_last=1, keep_best={"score": "mae", "mode": "max"})
    model.fit(3, batches, jobs.build()[3], callbacks=[saver, history])
    saver.wait(60)
    errors = dict(zip((4, 8, 12), history.history["mae"], strict=True))
    stored = {one["name"]: one["scores"]["mae"] for one in ckptd.Client(server.url).versions("r")}
    assert stored == {f"step-{at}": errors[at] for at in (12, max(errors, key=errors.get))}
    assert len(stored) == 2


def test_a_loop_of_ones_own_may_go_back_and_keeps_its_place(server, checkpoint):
    saver = checkpoint()
    for turn, step in enumerate([5, 10, 7]):
        saver.save(step, jobs.holder({"w": patterned(f"{turn}", (3,))}))
    saver.wait(60)
    network = jobs.holder({"w": np.zeros(3, "f4")})
    resumed = checkpoint().resume(network, steps_per_epoch=5)
    assert (resumed.step, resumed.epoch, resumed.step_in_epoch) == (7, 1, 2)
    assert_identical(jobs.values(network), {"w": patterned("2", (3,))})


def test_a_smaller_job_resumes_from_what_all_ranks_left_in_the_spool(server, checkpoint):
    model = patterned_model({"w": (4, 4)})
    server.stop()
    for rank in range(2):
        saver = checkpoint(rank=rank, ranks=2, attempt="a")
        saver.save(1, jobs.holder(model))
        with pytest.raises(ckptd.SaveError):
            saver.close(0)
    server.start(server.port)
    network = jobs.holder({"w": np.zeros((4, 4), "f4")})
    assert checkpoint().resume(network).step == 1
    assert_identical(jobs.values(network), model)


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


def test_frozen_slices_that_the_strategy_leaves_out_come_back_on_their_ranks(server, tmp_path):
    (tmp_path / "lora.ckpt").write_bytes(strategy.as_protobuf({"lora": Cut((2,), (0,))}))
    job = (server, tmp_path, JOBS, "tune_rank")
    ranks = [programs.start(*job, rank, "lora.ckpt", CKPTD_ATTEMPT="a") for rank in range(2)]
    resumed = [
        json.loads(out.split("RESUMED")[1].splitlines()[0]) for out in programs.finish(ranks)
    ]
    assert resumed == [{"lora": [5, 5], "base": [0, 1]}, {"lora": [6, 6], "base": [2, 3]}]
    assert server.get("lora/latest/weights.safetensors", 409).json()["code"] == "replicas_differ"


@pytest.fixture
def job(checkpoint):
    """Saves and resumes the ranks of a job, one network each, side by side in this process."""

    class Job:
        def savers(self, count, **options):
            return [checkpoint(rank=r, ranks=count, attempt="a", **options) for r in range(count)]

        def save(self, networks, **options):
            savers = self.savers(len(networks), **options)
            for saver, network in zip(savers, networks, strict=True):
                saver.save(1, jobs.holder(network) if isinstance(network, dict) else network)
            for saver in savers:
                saver.wait(60)

        def assert_resumes(self, shares, prepare=lambda cell: cell, **options):
            for saver, own in zip(self.savers(len(shares), **options), shares, strict=True):
                network = jobs.holder({name: np.zeros_like(array) for name, array in own.items()})
                assert saver.resume(prepare(network)).step == 1
                assert_identical(jobs.values(network), own)

    return Job()


def elements_sent(server, ranks):
    files = [server.get(f"r/latest/files/rank_{r}/model.safetensors") for r in range(ranks)]
    return sum(a.size for file in files for a in st.loads(file.content).values() if a.size > 1)


def test_data_parallel_ranks_send_one_copy_and_resume_at_any_size(server, job):
    model = patterned_model({f"layer{n}.weight": (4, 4) for n in range(12)})
    job.save([model] * 4)
    assert elements_sent(server, 4) == 12 * 16
    assert_identical(server.weights("r/latest", "exclude=step_num"), model)
    for size in (1, 3, 4):
        job.assert_resumes([model] * size)


def test_ranks_that_differ_with_no_strategy_keep_their_own(server, job, checkpoint):
    """Ranks 0 and 2 agree on `cut`, and only some ranks have each expert."""
    shares = [
        patterned_model({"shared": (4, 4)})
        | patterned_model({"cut": (2, 4)}, step=rank % 2)
        | patterned_model({f"expert{rank // 2}": (3,), "gate": (1,)}, step=rank)
        for rank in range(4)
    ]
    job.save(shares)
    assert elements_sent(server, 4) == 16 + 4 * (8 + 3)
    job.assert_resumes(shares)
    for name in ("cut", "gate"):
        network = jobs.holder({name: np.zeros_like(shares[0][name])})
        other_size = checkpoint(rank=1, ranks=2, attempt="b")
        with pytest.raises(ckptd.Error, match=f"{name} differs between the ranks"):
            other_size.resume(network)
        assert not jobs.values(network)[name].any()
    network = jobs.holder({"cut": np.zeros((2, 4), "f4")})
    other_size.resume(network, replicas="first")
    assert_identical(jobs.values(network), {"cut": shares[0]["cut"]})
    job.assert_resumes([{"shared": shares[0]["shared"]}] * 2)


def test_replicas_that_drift_under_a_strategy_keep_their_own(server, job, tmp_path):
    cuts = {"w": Cut((2, 2), (0, -1))}
    (tmp_path / "s.ckpt").write_bytes(strategy.as_protobuf(cuts))
    shares = strategy.shares(patterned_model({"w": (4, 4)}), cuts)
    shares[3]["w"] += 1
    job.save(shares, strategy=tmp_path / "s.ckpt")
    job.assert_resumes(shares, strategy=tmp_path / "s.ckpt")


def test_stages_that_share_a_tensor_keep_their_own(server, job, tmp_path):
    """Both stages cut it into the same halves, but over other ranks."""
    (tmp_path / "stages").mkdir()
    shares = []
    for stage in range(2):
        cuts = {"tied": Cut((2, 2), (stage, -1), stages=(stage,))}
        (tmp_path / f"stages/{stage}.ckpt").write_bytes(strategy.as_protobuf(cuts, stage))
        whole = patterned_model({"tied": (4, 4)}, step=stage)
        shares += [strategy.share(whole, cuts, 4 * stage + place) for place in range(4)]
    job.save(shares, strategy=tmp_path / "stages")
    job.assert_resumes(shares, strategy=tmp_path / "stages")


def test_state_that_the_strategy_leaves_out_follows_its_weight(server, job, tmp_path):
    whole = patterned_model(dict.fromkeys(["w", "moment1.w"], (8, 4)))
    whole |= {name: np.zeros((8, 4), "f4") for name in ("moment2.w", "lamb_m.w")}
    for name, cut in [("four", Cut((2, 2), (0, -1))), ("two", Cut((2,), (-1, 0)))]:
        (tmp_path / name).write_bytes(strategy.as_protobuf({"w": cut}))
        shares = strategy.shares(whole, dict.fromkeys(whole, cut))
        if name == "four":
            job.save(shares, strategy=tmp_path / name)
        job.assert_resumes(shares, strategy=tmp_path / name)
    assert_identical(server.weights("r/latest", "exclude=step_num"), whole)


@pytest.mark.parametrize("sliced", [False, True])
def test_statistics_come_from_one_rank_only_among_true_replicas(server, job, sliced):
    layers = [nn.BatchNorm2d(3) for _ in range(2)]
    for rank, layer in enumerate(layers):
        layer.moving_mean.set_data(mindspore.Tensor(patterned(f"mean{rank}", (3,))))
        layer.gamma.set_data(mindspore.Tensor(patterned(f"gamma{rank * sliced}", (3,))))
    job.save([nn.SequentialCell(layer) for layer in layers])
    if sliced:
        job.assert_resumes([jobs.values(layer) for layer in layers])
    else:
        stored = server.weights("r/latest", "exclude=step_num")
        assert stored["0.moving_mean"].tolist() in [
            x.moving_mean.asnumpy().tolist() for x in layers
        ]
        job.assert_resumes([stored] * 3)


def test_ranks_may_count_epochs_differently(server, job):
    model = patterned_model({"w": (2, 2)}) | {"last_epoch": np.array(9)}
    shares = [model | {"epoch_num": np.array(3 + rank)} for rank in range(2)]
    job.save(shares)
    job.assert_resumes(shares)
    assert server.get("r/latest").json()["values"]["last_epoch"] == 9


def test_ranks_that_differ_are_stored_whole_after_the_server_was_down(server, job):
    shares = [patterned_model({"w": (4, 4)}) | {"cut": patterned(f"{r}", (2,))} for r in range(2)]
    server.stop()
    savers = job.savers(2)
    for saver, own in zip(savers, shares, strict=True):
        saver.save(1, jobs.holder(own))
    wait_until(lambda: all("no reply" in saver.pending()[0].reason for saver in savers))
    server.start(server.port)
    for saver in savers:
        saver.wait(60)
    assert elements_sent(server, 2) == 16 + 2 * 2
    job.assert_resumes(shares)


def compiled(network, cuts, path=""):
    """An AutoParallel as compiling leaves it, which MindSpore cannot do for a CPU."""
    with mock.patch.multiple(auto_parallel, get_rank=lambda: 0, get_group_size=lambda: 2):
        wrapper = auto_parallel.AutoParallel(network)
    wrapper.save_param_strategy_file(str(path))
    for parameter in network.get_parameters():
        parameter.sliced, cut = True, cuts[parameter.name]
        entry = (list(cut.dev_matrix), list(cut.tensor_map), list(parameter.shape), 0, True, "")
        wrapper.parameter_layout_dict[parameter.name] = entry
    return wrapper


@pytest.mark.parametrize(
    ("pass_wrapper", "has_file"), [(True, True), (False, True), (False, False)]
)
def test_auto_parallel_tells_how_frozen_weights_are_cut(
    server, job, tmp_path, pass_wrapper, has_file
):
    whole = patterned_model({"lora": (4, 8), "base": (4, 8)}) | {"bias": np.zeros(8, "f4")}
    cuts = {"lora": Cut((2,), (0, -1)), "base": Cut((2,), (-1, 0)), "bias": Cut((2,), (0,))}
    trained = strategy.as_protobuf({"lora": cuts["lora"]})
    (tmp_path / "s.ckpt").write_bytes(trained)
    path = tmp_path / "s.ckpt" if has_file else ""
    wrappers = [compiled(jobs.holder(own), cuts, path) for own in strategy.shares(whole, cuts)]
    job.save([wrapper if pass_wrapper else wrapper.network for wrapper in wrappers])
    assert_identical(server.weights("r/latest", "exclude=step_num"), whole)
    paths = [file["path"] for file in server.get("r/latest").json()["files"]]
    assert (trained in [server.get(f"r/latest/files/{p}").content for p in paths]) == has_file

    four = {name: Cut((4,), cut.tensor_map) for name, cut in cuts.items()}

    def prepare(network):
        wrappers.append(compiled(network, four))
        return wrappers[-1] if pass_wrapper else network

    job.assert_resumes(strategy.shares(whole, four), prepare)
    assert all(parameter.sliced for parameter in wrappers[-1].get_parameters())


def test_equal_slices_join_only_if_the_compiler_confirms_their_cut(server, job, tmp_path):
    """Experts that began as copies of one layer are equal slices. Under the strategy file of
    another job, whole copies look just the same."""
    own = patterned_model({"experts": (1, 8), "gate": (2, 2)})
    cuts = {"experts": Cut((2,), (0, -1)), "gate": Cut((2,), (-1, -1))}
    (tmp_path / "s.ckpt").write_bytes(strategy.as_protobuf(cuts))

    def save(run, cuts):
        wrappers = [compiled(jobs.holder(own), cuts) for _ in range(2)]
        job.save(wrappers, run=run, strategy=tmp_path / "s.ckpt")

    save("r", cuts)
    whole = own | {"experts": np.concatenate([own["experts"]] * 2)}
    assert_identical(server.weights("r/latest", "exclude=step_num"), whole)
    save("stale", dict.fromkeys(cuts, cuts["gate"]))
    assert server.get("stale/latest/weights.safetensors", 409).json()["code"] == "looks_unsplit"


def test_nested_and_optimizer_sharded_layouts_of_the_compiler_join(server, job, monkeypatch):
    """The entries are those of a dry run of four ranks under MindSpore 2.10."""
    rest = (False, False, 0, 0)
    entries = {
        "column": ([2, 2], [-1, 0], [8, 4], 0, True, "pair", [8, 8], [8, 4], *rest),
        "data": ([4], [-1, -1], [8, 8], 0, True, "world", [8, 8], [8, 8], *rest),
        "nested": ([2, 2], [0, 1, -1], [2, 8], 0, True, "", [8, 8], [1, 2, 8], *rest),
    }
    cuts = {
        "column": Cut((2, 2), (-1, 0), optimizer=-1),
        "data": Cut((4,), (-1, -1), optimizer=-1),
        "nested": Cut((2, 2), ((0, 1), -1)),
    }
    monkeypatch.setattr(mindspore.communication, "get_group_size", {"pair": 2, "world": 4}.get)
    whole = patterned_model(dict.fromkeys(cuts, (8, 8)))
    networks = [jobs.holder(own) for own in strategy.shares(whole, cuts)]
    for network in networks:
        network.parameter_layout_dict = entries
    job.save(networks)
    assert_identical(server.weights("r/latest", "exclude=step_num"), whole)


def test_a_stage_leaves_the_stale_parameters_of_other_stages_alone(server, job, tmp_path):
    """Compiling marks the parameters that the stage uses. `idle` is used by none."""
    cuts = {"a": Cut((2,), (0, -1)), "b": Cut((2,), (-1, 0), stages=(1,))}
    cuts |= {f"moments.{name}": cut for name, cut in cuts.items()}
    whole = patterned_model(dict.fromkeys([*cuts, "idle"], (4, 4)))
    (tmp_path / "stages").mkdir()
    for stage in range(2):
        (tmp_path / f"stages/{stage}.ckpt").write_bytes(strategy.as_protobuf(cuts, stage))

    def pipeline(rank, fill=lambda array: array):
        own = {name: fill(array) for name, array in strategy.share(whole, cuts, rank).items()}
        held = {name: own.get(name, np.ones((4, 4), "f4")) for name in whole}
        groups = [["a", "idle"], ["b"], ["moments.a", "moments.b"]]
        network = nn.Cell()
        for at, group in enumerate(groups):
            cell = jobs.holder({name: held[name] for name in group})
            if at < 2:
                cell.pipeline_stage = at
            network.insert_child_to_cell(f"part{at}", cell)
        for parameter in network.get_parameters():
            parameter.sliced = parameter.name in own.keys() - {"idle"}
        return network

    job.save([pipeline(rank) for rank in range(4)], strategy=tmp_path / "stages")
    assert_identical(server.weights("r/latest", "exclude=step_num"), whole)
    network = pipeline(1, np.zeros_like)
    job.savers(4, strategy=tmp_path / "stages/0.ckpt")[1].resume(network)
    assert_identical(jobs.values(network), jobs.values(pipeline(1)))


@pytest.mark.parametrize("suffix", ["/v1", "/hub", "/typo"])
def test_a_wrong_url_is_not_taken_for_a_new_run(server, checkpoint, suffix):
    network = jobs.build()[0]
    assert checkpoint().resume(network) is None
    server.put("r/v", st.dumps(jobs.values(network)))
    with pytest.raises(ckptd.Error, match="route"):
        checkpoint(client=ckptd.Client(server.url + suffix)).resume(network)


@pytest.mark.parametrize(
    "counters",
    [
        {"step_num": 7, "global_step": 6},
        {"step_num": 1000, "global_step": 7, "consumed_samples": 56},
    ],
)
def test_mindformers_counters_are_found(server, checkpoint, counters):
    network = jobs.build()[0]
    common = counters | {"epoch_num": 2, "loss_scale": 512.0, "ckpt_status": None}
    files = {
        "iteration_00000007/model-0000000-0000001.safetensors": st.dumps(jobs.values(network)),
        "iteration_00000007/common.json": json.dumps(common).encode(),
    }
    server.put("r/v", tar.dumps(files))
    resumed = checkpoint().resume(network)
    assert (resumed.step, resumed.epoch, resumed.info["loss_scale"]) == (7, 2, 512)
    resumed = checkpoint().resume(network, steps_per_epoch=5)
    assert (resumed.step, resumed.epoch, resumed.step_in_epoch) == (7, 1, 2)


def test_retention_settings_that_were_not_given_stay(server, checkpoint):
    client = ckptd.Client(server.url)
    client.set_retention("r", keep_last=9, keep_every_minutes=360)
    saver = checkpoint(keep_last=5)
    saver.save(1, jobs.build()[0])
    saver.wait(60)
    policy = client.retention("r")
    assert (policy["keep_last"], policy["keep_every_minutes"]) == (5, 360)


def test_ranks_of_a_cluster_agree_on_the_attempt_and_on_when_to_save(server, tmp_path):
    cluster = {"MS_WORKER_NUM": 2, "MS_SCHED_HOST": "127.0.0.1"}
    cluster["MS_SCHED_PORT"] = programs.free_port()
    start = functools.partial(programs.start, server, tmp_path, JOBS, **cluster)
    errors_only = {"GLOG_v": 3}  # Nobody reads the scheduler's pipe.
    with start("join_cluster", MS_ROLE="MS_SCHED", **errors_only) as scheduler:
        try:
            ranks = [start("train_in_cluster", MS_ROLE="MS_WORKER", MS_NODE_ID=n) for n in (0, 1)]
            programs.finish(ranks)
        finally:
            scheduler.kill()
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
