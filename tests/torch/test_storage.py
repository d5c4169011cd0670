import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType

import ckptd
from ckptd.arrays import RawTensor
from ckptd.saver import Saver
from ckptd.spool import saves_in, spool_of
from ckptd.torch import StorageReader, StorageWriter, resume
from support import ckpt, programs, st
from support.relay import Relay
from support.server import ROOT, wait_until
from support.tensors import NUMPY_TYPES, assert_identical, patterned, patterned_model

RANKS = Path(__file__).with_name("storage_ranks.py")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def test_saved_on_four_ranks_and_loaded_on_two_and_three(server, tmp_path):
    programs.run_gloo_ranks(server, tmp_path, 4, RANKS, "save")
    expected = st.loads((tmp_path / "expected.safetensors").read_bytes())
    assert any("exp_avg_sq" in name for name in expected)
    for version in ("sync", "async"):
        assert_identical(server.weights(f"r/{version}"), expected)
    assert server.get("r/sync").json()["metadata"]["step"] == 3
    for count in (2, 3):
        programs.run_gloo_ranks(server, tmp_path, count, RANKS, "load")


def test_ranks_may_hold_different_numbers_of_chunks(server):
    """As those of a ShardedTensor do whose three shards lie on two ranks."""
    whole = patterned_model({"w": (3, 4)})
    table = torch.from_numpy(whole["w"])

    def item(row):
        chunk = dcp.ChunkStorageMetadata(torch.Size([row, 0]), torch.Size([1, 4]))
        data = TensorWriteData(chunk, dcp.metadata.TensorProperties(table.dtype), table.shape)
        index = dcp.metadata.MetadataIndex("w", chunk.offsets)
        return dcp.WriteItem(index, WriteItemType.SHARD, tensor_data=data)

    writer = StorageWriter("r/v", client=ckptd.Client(server.url))
    planner = SimpleNamespace(resolve_data=lambda item: table[item.index.offset[0]][None])
    plans = writer.prepare_global_plan([dcp.SavePlan([item(0), item(2)]), dcp.SavePlan([item(1)])])
    writer.finish(dcp.Metadata({}), [writer.write_data(plan, planner).wait() for plan in plans])
    assert_identical(server.weights("r/v"), whole)
    assert server.get("r/v").json()["warnings"] == []


def test_a_mindspore_checkpoint_loads_into_pytorch(server):
    weights = patterned_model({"weight": (3, 2), "bias": (3,)})
    server.put("r/v", ckpt.dumps(weights | {"note": "text"}))
    state = torch.nn.Linear(2, 3).state_dict()
    dcp.load(state, storage_reader=StorageReader("r/v", client=ckptd.Client(server.url)))
    assert_identical({name: tensor.numpy() for name, tensor in state.items()}, weights)


def test_a_flipped_bit_is_not_loaded(server):
    server.put("r/v", st.dumps(patterned_model({"w": (100, 1000)})))
    state = {"w": torch.zeros(100, 1000)}
    with contextlib.closing(Relay(server.port)) as relay:
        relay.faults["down"] = [(200_000, "flip")]
        with pytest.raises(dcp.CheckpointException, match="other bytes"):
            dcp.load(state, storage_reader=StorageReader("r/v", client=ckptd.Client(relay.url)))
    assert not state["w"].any()


def test_a_committed_name_is_replaced_only_on_request(server):
    client = ckptd.Client(server.url)
    dcp.save({"w": torch.zeros(2)}, storage_writer=StorageWriter("r/v", client=client))
    with pytest.raises(dcp.CheckpointException, match="replace"):
        dcp.save({"w": torch.ones(2)}, storage_writer=StorageWriter("r/v", client=client))
    dcp.save({"w": torch.ones(2)}, storage_writer=StorageWriter("r/v", replace=True, client=client))
    assert server.weights("r/v")["w"].tolist() == [1, 1]


def test_saves_wait_in_the_spool_with_their_scores_and_commit_in_order(server, enter):
    enter("job")
    options = {"client": ckptd.Client(server.url, retries=0), "keep_last": 1}
    options["keep_best"] = {"score": "loss", "mode": "min"}
    state = {"w": torch.zeros(4, 4)}
    server.stop()
    for step, loss in enumerate([1, 3, 2]):
        state["w"].copy_(torch.tensor(patterned(f"w{step}", (4, 4))))
        writer = StorageWriter(f"r/at-{step}", metadata={"n": 1}, scores={"loss": loss}, **options)
        if step == 1:
            dcp.async_save(state, storage_writer=writer).result()
        else:
            dcp.save(state, storage_writer=writer)
        state["w"].zero_()
    with pytest.raises(ckptd.SaveError, match="at-2"):
        writer.wait(0)
    server.start(server.port)
    writer.wait(60)
    assert server.committed("r") == ["at-2", "at-0"]
    for step, loss in ((0, 1), (2, 2)):
        assert_identical(server.weights(f"r/at-{step}"), {"w": patterned(f"w{step}", (4, 4))})
        manifest = server.get(f"r/at-{step}").json()
        assert (manifest["scores"], manifest["metadata"]["n"]) == ({"loss": loss}, 1)

    # Now that it has caught up, a save is committed when it returns.
    dcp.save(state, storage_writer=StorageWriter("r/at-3", scores={"loss": 0}, **options))
    assert server.get("r/latest").json()["scores"] == {"loss": 0}


def test_wait_sees_the_saves_of_pytorchs_helper_process(server, tmp_path):
    server.stop()
    with ThreadPoolExecutor() as threads:
        job = RANKS, "save_in_a_helper_process"
        ended = threads.submit(programs.run_gloo_ranks, server, tmp_path, 1, *job)
        wait_until(lambda: (tmp_path / "spooled").exists() or ended.done(), 600)
        server.start(server.port)
        ended.result()
    assert_identical(server.weights("r/step-1"), {"w": patterned("w", (3,))})


def test_a_spooled_save_is_kept_although_this_machines_clock_is_behind(server, enter, monkeypatch):
    enter("job")
    client = ckptd.Client(server.url, retries=0)
    client.push({"w": torch.zeros(2)}, "late/imported")
    monkeypatch.setattr("ckptd.clock.time", SimpleNamespace(time=lambda: time.time() - 3600))
    resume("late")
    for step, is_away in enumerate([True, False, True], 1):
        writer = StorageWriter("late", step=step, client=client)
        if is_away:
            server.stop()
        dcp.save({"w": torch.ones(2)}, storage_writer=writer)
        if is_away:
            server.start(server.port)
        writer.wait(60)
    assert server.committed("late") == ["step-3", "step-2", "step-1", "imported"]


def leave_a_save_behind_a_push(server, folder):
    job = (
        "import ckptd, ckptd.torch, torch, torch.distributed.checkpoint as dcp\n"
        "options = {'step': 1, 'client': ckptd.Client(retries=0), 'exit_timeout': 0}\n"
        "dcp.save({'w': torch.ones(2)}, storage_writer=ckptd.torch.StorageWriter('r', **options))"
    )
    server.stop()
    programs.run(server, folder, "-c", job)
    server.start(server.port)
    server.put("r/export", st.dumps(patterned_model({"w": (2,)})))


def test_a_save_behind_a_push_keeps_its_tensors_in_the_spool(server, enter):
    leave_a_save_behind_a_push(server, enter("job"))
    writer = StorageWriter("r", step=2)
    with pytest.raises(ckptd.SaveError, match="delete r/export and"):
        writer.wait(60)
    server.delete("r/step-1")  # As --open-ttl would.
    server.delete("r/export")
    writer.wait(60)
    assert server.weights("r/latest")["w"].tolist() == [1, 1]


def test_the_next_launch_does_not_wait_for_a_save_that_it_has_replaced(server, enter):
    leave_a_save_behind_a_push(server, enter("job"))
    holder = Saver(ckptd.Client(), "r")
    holder.adopt_leftovers(None)
    wait_until(lambda: any(status.stuck for _, _, status in saves_in(spool_of("r", None))))
    writer = StorageWriter("r", step=2)
    with holder._changed:  # It does not get to try again.
        dcp.save({"w": torch.zeros(2)}, storage_writer=writer)
        writer.wait(60)
    holder.close(60)
    assert server.committed("r") == ["step-2", "export"]


def test_a_save_that_has_nowhere_to_go_raises(server, tmp_path):
    (tmp_path / "spool").write_text("a file where the folder should be")
    client = ckptd.Client(server.url, retries=0)
    server.stop()
    writer = StorageWriter("r/v", client=client, spool_dir=tmp_path / "spool")
    with pytest.raises(dcp.CheckpointException, match="neither be sent nor wait"):
        dcp.save({"w": torch.ones(2)}, storage_writer=writer)


def test_a_spooled_save_does_not_take_a_committed_name(server, enter):
    enter("job")
    client = ckptd.Client(server.url, retries=0)
    dcp.save({"w": torch.zeros(2)}, storage_writer=StorageWriter("r", step=5, client=client))
    server.stop()
    writer = StorageWriter("r/step-5", client=client)
    dcp.save({"w": torch.ones(2)}, storage_writer=writer)
    server.start(server.port)
    with pytest.raises(ckptd.SaveError, match="already_committed"):
        writer.wait(60)
    dcp.save({"w": torch.full((2,), 2)}, storage_writer=StorageWriter("r", step=5, client=client))
    writer.wait(60)
    assert server.committed("r")[0].startswith("step-5-")
    assert server.weights("r/step-5")["w"].tolist() == [0, 0]
    assert server.weights(resume("r"))["w"].tolist() == [2, 2]


def test_a_job_is_killed_while_one_rank_is_cut_off_and_goes_on_from_the_spool(server, tmp_path):
    programs.run_gloo_ranks(server, tmp_path, 2, RANKS, "cut_off", status=-signal.SIGKILL)
    assert server.committed("r") == ["step-5"]
    outputs = programs.run_gloo_ranks(server, tmp_path, 2, ROOT / "examples/train_torch.py", "r")
    assert "step 15" not in "".join(outputs)
    assert server.committed("r") == ["step-20", "step-15", "step-10", "step-5"]
    assert_identical(server.weights("r/step-20"), server.weights("unbroken/step-20"))
    assert not list((tmp_path / "ckptd-spool").rglob("save.json"))


def test_tensors_of_every_type_come_out_and_go_in_bit_for_bit(server):
    arrays = {dtype: patterned(dtype, (3, 4), dtype) for dtype in NUMPY_TYPES}
    arrays |= {"scalar": patterned("s", ()), "empty": patterned("e", (0, 2), "BF16")}
    server.put("r/a", st.dumps(arrays))
    client = ckptd.Client(server.url)
    tensors = client.load("r/a", "torch")
    assert tensors["BF16"].dtype == torch.bfloat16
    assert tensors["BF16"].float().tolist() == arrays["BF16"].astype("f4").tolist()

    client.push(tensors | {"turned": tensors["F32"].T, "one": tensors["F64"][1:2, 2]}, "r/b")
    more = {"turned": arrays["F32"].T, "one": arrays["F64"][1:2, 2]}
    assert_identical(server.weights("r/b"), arrays | more)


def test_the_example_goes_on_with_another_number_of_ranks(server, tmp_path):
    example = ROOT / "examples/train_torch.py"
    programs.run_gloo_ranks(server, tmp_path, 2, example, "demo", 10)
    [output] = programs.run_gloo_ranks(server, tmp_path, 1, example, "demo", 15)
    assert "step 15" in output and "step 10" not in output
    assert server.committed("demo") == ["step-15", "step-10", "step-5"]


class CachingPlanner(dcp.DefaultSavePlanner):
    """PyTorch keeps one cache for each class of planner."""


def test_saves_with_cached_plans_each_keep_their_own_values(server):
    client = ckptd.Client(server.url)
    for step, (name, size) in enumerate([("a", 2), ("b", 2), ("b", 2), ("c", 3), ("d", 3)]):
        writer = StorageWriter(f"r/{name}", replace=True, client=client)
        state = {"w": torch.full((size,), step), "step": step}
        dcp.save(state, storage_writer=writer, planner=CachingPlanner(enable_plan_caching=True))
        loaded = {"w": torch.zeros(size, dtype=torch.int64), "step": None}
        dcp.load(loaded, storage_reader=StorageReader(f"r/{name}", client=client))
        assert (loaded["w"].tolist(), loaded["step"]) == ([step] * size, step)


def test_cached_plans_and_a_failed_read_on_two_ranks(server, tmp_path):
    programs.run_gloo_ranks(server, tmp_path, 2, RANKS, "mishaps")
    for step in range(3):
        weights = server.weights(f"r/{step}")
        assert weights["rank0"].tolist() == [step] * 2
        assert weights["rank1"].tolist() == [step] * (3 if step == 2 else 2)


def test_pairs_of_four_bit_floats_are_saved_and_loaded(server, tmp_path):
    client = ckptd.Client(server.url)
    codes = torch.arange(12, dtype=torch.uint8).reshape(3, 4) * 21
    state = {"w": codes.view(torch.float4_e2m1fn_x2)}
    dcp.save(state, storage_writer=StorageWriter("r/v", client=client))
    (tmp_path / "served").write_bytes(server.get("r/v/weights.safetensors").content)
    served = safetensors.torch.load_file(tmp_path / "served")["w"]
    loaded = {"w": torch.zeros_like(codes).view(torch.float4_e2m1fn_x2)}
    dcp.load(loaded, storage_reader=StorageReader("r/v", client=client))
    for tensor in (served, loaded["w"]):
        assert tensor.dtype == torch.float4_e2m1fn_x2
        assert torch.equal(tensor.view(torch.uint8), codes)


def test_a_type_that_pytorch_lacks_does_not_hinder_the_other_tensors(server):
    client = ckptd.Client(server.url)
    client.push({"w": torch.ones(2), "six": RawTensor("F6_E2M3", (4,), memoryview(b"abc"))}, "r/v")
    state = {"w": torch.zeros(2)}
    dcp.load(state, storage_reader=StorageReader("r/v", client=client))
    assert state["w"].tolist() == [1, 1]
