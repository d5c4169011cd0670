"""MindSpore reads the strategy files that the server writes, and joins the slices that it cuts."""

import json

import mindspore
import numpy as np
import pytest
from mindspore.parallel._parallel_serialization import _build_searched_strategy, _convert_to_list

from support import strategy as ms
from support import tar
from support.strategy import Cut
from support.tensors import assert_identical, patterned_model

PIPELINE = {
    "nested": Cut((2, 2), ((0, 1), -1)),
    "vector": Cut((2, 2), ((1, 0),), stages=(1,)),
    "sharded": Cut((2, 2), (0, -1), -1, stages=(1,)),
    "shared": Cut((4,), (-1, 0), stages=(0, 1)),
}


def as_mindspore_reads(path):
    layouts = _convert_to_list(_build_searched_strategy(str(path)))
    return {name: [*entry[:6], sorted(entry[6])] for name, entry in layouts.items()}


@pytest.mark.parametrize("form, suffix", [("ckpt", "ckpt"), ("strategy-json", "json")])
def test_the_merged_file_means_what_mindspores_own_does(server, tmp_path, form, suffix):
    encode = ms.as_protobuf if suffix == "ckpt" else ms.as_json
    files = {f"stage{stage}.{suffix}": encode(PIPELINE, stage) for stage in range(2)}
    (tmp_path / "stages").mkdir()
    for name, content in files.items():
        (tmp_path / "stages" / name).write_bytes(content)
    theirs, ours = tmp_path / f"theirs.{suffix}", tmp_path / f"ours.{suffix}"
    mindspore.merge_pipeline_strategys(str(tmp_path / "stages"), str(theirs))
    server.put_layout("train", tar.dumps(files))
    ours.write_bytes(server.get(f"/v1/layouts/train?format={form}").content)
    assert as_mindspore_reads(ours) == as_mindspore_reads(theirs)


def test_mindspores_own_dict_is_a_layout(server, tmp_path):
    (tmp_path / "merged.ckpt").write_bytes(ms.as_protobuf(PIPELINE))
    server.put_layout("train", json.dumps(as_mindspore_reads(tmp_path / "merged.ckpt")))
    tensors = patterned_model({n: (8, 4)[: len(cut.tensor_map)] for n, cut in PIPELINE.items()})
    server.put_ranks("run/v", ms.shares(tensors, PIPELINE))
    server.post("run/v/commit?layout=train&ranks=8", 201)
    assert_identical(server.weights("run/v"), tensors)


@pytest.mark.parametrize(
    "cut",
    [Cut((4,), (0, -1), field=3), Cut((2, 2), (0, 1), rows=(17, 17, 7, 7))],
    ids=["field", "manual"],
)
def test_mindspore_joins_our_special_slices(server, tmp_path, cut):
    tensors = patterned_model({"w": (24, 4)})
    server.put_ranks("run/v", [tensors])
    server.post("run/v/commit?layout=replicated&ranks=1", 201)
    server.put_layout("special", ms.as_protobuf({"w": cut}))
    (tmp_path / "s.ckpt").write_bytes(server.get("/v1/layouts/special?format=ckpt").content)
    slices = [server.weights("run/v", f"layout=special&rank={rank}")["w"] for rank in range(4)]
    joined = mindspore.merge_sliced_parameter(
        [mindspore.Parameter(mindspore.Tensor(np.array(own)), name="w") for own in slices],
        mindspore.build_searched_strategy(str(tmp_path / "s.ckpt")),
    )
    assert_identical({"w": joined.asnumpy()}, tensors)
