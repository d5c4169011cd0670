"""Our rank files against those of MindSpore's own converters."""

import random

import mindspore as ms
import numpy as np
import pytest

from support import strategy, tar
from support.mindspore_io import download, files_under, load, save
from support.strategy import Cut
from support.tensors import assert_identical, patterned_model

SHAPES = {"embed": (32, 16), "layers.0.w": (16, 32), "layers.1.w": (16, 16), "bias": (32,)}
MODEL = patterned_model(SHAPES) | patterned_model({"conv": (16, 16, 8)}, "F16")
STEP = {"step_num": np.array(1200, "<i8")}
MATRICES = {2: [(2,)], 4: [(4,), (2, 2)], 8: [(8,), (2, 4), (4, 2), (2, 2, 2)]}


def random_cut(rng, devices, ndim, stage):
    matrix = rng.choice(MATRICES[devices])
    axes = rng.sample(range(len(matrix)), rng.randint(0, len(matrix)))
    by_dim = [[] for _ in range(ndim)]
    for axis in axes:
        rng.choice(by_dim).append(axis)
    is_nested = any(len(entry) > 1 for entry in by_dim)
    entries = [tuple(entry or [-1]) for entry in by_dim]
    tensor_map = tuple(entries) if is_nested else tuple(entry[0] for entry in entries)
    replicas = Cut(matrix, tensor_map).rank_grid().shape[-1]
    optimizer = rng.choice([0, -1, 2]) if replicas > 1 else 0
    # MindSpore's converter scrambles optimizer shards of this form, so it is no judge of them.
    if len(matrix) == 3 and sorted(axes) == [0, 1] and not is_nested:
        optimizer = 0
    return Cut(matrix, tensor_map, optimizer, (stage,))


def random_strategy(rng, stages):
    devices = rng.choice(list(MATRICES))
    return {
        name: random_cut(rng, devices, value.ndim, number % stages)
        for number, (name, value) in enumerate(MODEL.items())
    }


def write_strategy(folder, cuts):
    """Writes a file per stage, and returns the path of MindSpore's merge of them."""
    folder.mkdir(parents=True)
    for stage in range(strategy.stage_count(cuts)):
        (folder / f"stage_{stage}.ckpt").write_bytes(strategy.as_protobuf(cuts, stage))
    merged = folder.parent.parent / f"{folder.parent.name}-merged.ckpt"
    ms.parallel.merge_pipeline_strategys(str(folder), str(merged))
    return merged


def upload_job(server, tmp_path, cuts, form):
    """Saves and uploads a job's folder. Returns the folder and its merged strategy."""
    job = tmp_path / "job"
    for rank, tensors in enumerate(strategy.shares(MODEL, cuts)):
        save(job / f"rank_{rank}/net.{form}", tensors, append_dict={"step_num": 1200})
    merged = write_strategy(job / "strategy", cuts)
    server.put(f"r/v?ranks={strategy.rank_count(cuts)}", tar.dumps(files_under(job)))
    return job, merged


def put_target(server, tmp_path, cuts):
    merged = write_strategy(tmp_path / "target/strategy", cuts)
    server.put_layout("target", merged.read_bytes())
    return merged


@pytest.mark.parametrize("seed", range(24))
def test_random_pairs_give_the_rank_files_of_transform_checkpoints(server, tmp_path, seed):
    rng = random.Random(seed)
    source_cuts, target_cuts = (random_strategy(rng, rng.choice([1, 1, 2])) for _ in range(2))
    job, source = upload_job(server, tmp_path, source_cuts, "ckpt")
    target = put_target(server, tmp_path, target_cuts)
    ms.parallel.convert_checkpoints(
        str(job), str(tmp_path / "theirs"), "net", str(source), str(target)
    )
    ours = tar.loads(
        server.get("r/v/weights.tar?pack=ranks&layout=target&format=ckpt&prefix=net").content
    )
    assert ours.keys() == files_under(tmp_path / "theirs").keys()
    for rank in range(strategy.rank_count(target_cuts)):
        path = f"rank_{rank}/net{rank}.ckpt"
        (tmp_path / "ours.ckpt").write_bytes(ours[path])
        assert_identical(load(tmp_path / "ours.ckpt"), load(tmp_path / "theirs" / path))
        needed = ms.parallel.rank_list_for_convert(rank, str(source), str(target))
        plan = server.get(f"r/v/plan?layout=target&rank={rank}").json()
        assert 0 < len(plan["source_ranks"]) <= len(needed)


def test_mindspore_converts_with_a_strategy_that_we_merged(server, tmp_path):
    cuts = random_strategy(random.Random(1), 2)
    job, _ = upload_job(server, tmp_path, cuts, "ckpt")
    server.put_layout("stages", tar.dumps(files_under(job / "strategy")))
    ours = download(server, "/v1/layouts/stages?format=ckpt", tmp_path / "ours.ckpt")
    ms.parallel.convert_checkpoints(str(job), str(tmp_path / "whole"), "net", str(ours), None)
    assert_identical(load(tmp_path / "whole/rank_0/net0.ckpt"), MODEL | STEP)


@pytest.mark.parametrize(
    "cut", [Cut((2,), (0, -1), field=4), Cut((2,), (0, -1), rows=(20, 12))], ids=["field", "rows"]
)
def test_special_layouts_merge_as_merge_sliced_parameter_does(server, tmp_path, cut):
    path = tmp_path / "strategy.ckpt"
    path.write_bytes(strategy.as_protobuf({"embed": cut}))
    server.put_layout("special", path.read_bytes())
    server.put("r/v", save(tmp_path / "whole.ckpt", {"embed": MODEL["embed"]}))
    shares = [server.weights("r/v", f"layout=special&rank={rank}") for rank in range(2)]
    slices = [ms.Parameter(ms.Tensor(share["embed"].copy()), name="embed") for share in shares]
    merged = ms.merge_sliced_parameter(slices, ms.parallel.build_searched_strategy(str(path)))
    assert_identical({"embed": merged.asnumpy()}, {"embed": MODEL["embed"]})
    server.put_ranks("r/ranks", shares)
    server.post("r/ranks/commit?layout=special&ranks=2")
    assert_identical(server.weights("r/ranks"), {"embed": merged.asnumpy()})


def test_mindspore_s_unified_folder_is_read(server, tmp_path):
    job, source = upload_job(server, tmp_path, random_strategy(random.Random(2), 1), "safetensors")
    ms.parallel.unified_safetensors(
        str(job), str(source), str(tmp_path / "unified"), max_process_num=1
    )
    server.put("r/unified", tar.dumps(files_under(tmp_path / "unified")))
    assert_identical(server.weights("r/unified"), MODEL | STEP)
    assert server.get("r/v/diff?against=r/unified").json()["unchanged"] == len(MODEL | STEP)


def test_mindspore_splits_our_unified_folder_as_we_do(server, tmp_path):
    upload_job(server, tmp_path, random_strategy(random.Random(3), 2), "ckpt")
    cuts = {name: Cut((2, 2), (0, 1, -1)[: value.ndim]) for name, value in MODEL.items()}
    target, unified = put_target(server, tmp_path, cuts), tmp_path / "unified"
    unified.mkdir()
    for path, content in tar.loads(
        server.get("r/v/weights.tar?pack=unified&shard_size=4K").content
    ).items():
        (unified / path).write_bytes(content)
    assert (unified / "part1.safetensors").exists()
    for rank in range(4):
        ms.parallel.load_distributed_checkpoint(
            None,
            predict_strategy=str(target),
            format="safetensors",
            unified_safetensors_dir=str(unified),
            dst_safetensors_dir=str(tmp_path / "split"),
            rank_id=rank,
        )
        theirs = load(tmp_path / f"split/rank_{rank}/net.safetensors")
        assert_identical(server.weights("r/v", f"layout=target&rank={rank}"), theirs)


def test_a_strategy_made_from_a_predict_dict_is_one_that_mindspore_reads(server, tmp_path):
    cuts = {name: Cut((2, 4), (-1, 0, -1)[: value.ndim]) for name, value in MODEL.items()}
    server.put_layout("target", strategy.as_predict_dict(cuts))
    target = download(server, "/v1/layouts/target?format=ckpt", tmp_path / "target.ckpt")
    server.put("r/v", save(tmp_path / "whole/rank_0/net.ckpt", MODEL))
    ms.parallel.convert_checkpoints(
        str(tmp_path / "whole"), str(tmp_path / "theirs"), "net", None, str(target)
    )
    theirs = load(tmp_path / "theirs/rank_5/net5.ckpt")
    assert_identical(server.weights("r/v", "layout=target&rank=5"), theirs)
