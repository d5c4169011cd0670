"""Files that break other checkpoint tools, loudly or silently."""

import gzip
import io
import json
import pickle
import re
import zipfile

import numpy as np
import pytest

from support import ckpt, st, tar
from support.server import FORMATS, warning_codes
from support.tensors import NUMPY_TYPES, assert_identical, patterned, patterned_model

MODEL = patterned_model({"first": (4, 4), "last": (3, 5)})


@pytest.fixture
def server(shared_server):
    return shared_server


def refusal(server, version, data, name="model.safetensors"):
    """The reason for a 422, which must name the file and leave no trace."""
    detail = server.put(f"{version}/files/{name}", data, 422).json()["detail"]
    assert name in detail
    server.get(version, 404)
    return detail


def entry(shape, start, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def pytorch_zip():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return stream.getvalue()


IMPOSTORS = {
    "lfs": (
        b"version https://git-lfs.github.com/spec/v1\nsize 9\n",
        "Git LFS pointer.*git lfs pull",
    ),
    "html": (b"\n<!doctype html>\n<title>Sign in</title>", "HTML page.*check its address"),
    "zip": (pytorch_zip(), "PyTorch.*model.pt"),
    "pickle": (pickle.dumps({"w": [1.0]}), "pickle.*save_file"),
    "gguf": (b"GGUF\3\0\0\0" + bytes(16), "GGUF file.*safetensors"),
    "gzip": (gzip.compress(st.dumps(MODEL), mtime=0), "gzip -dc"),
    "empty": (b"", "empty.*did not finish"),
}


@pytest.mark.parametrize("kind", IMPOSTORS)
def test_an_impostor_is_named_with_what_to_do(server, version, kind):
    data, words = IMPOSTORS[kind]
    assert re.search(words, refusal(server, version, data))
    server.put(version, st.dumps(MODEL), 201)


@pytest.mark.parametrize("form", FORMATS)
def test_a_missing_or_extra_byte_gives_the_tensor_and_both_sizes(server, version, form):
    data, name = FORMATS[form].dumps(MODEL), f"model.{form}"
    assert re.search(
        "'last'.*expected 60 bytes, found 59", refusal(server, version, data[:-1], name)
    )
    padded = refusal(server, version, data + b"\0", name)
    assert re.search(f"{len(data)} bytes, after tensor 'last'.* {len(data) + 1}", padded)


def test_a_split_tensor_without_its_last_record_is_refused(server, version):
    part = ckpt.record("big", [3, 4], "Float32", bytes(16))
    for data in (part * 2, part * 2 + ckpt.dumps(MODEL)):
        assert re.search(
            "'big'.*expected 48 bytes, found 32", refusal(server, version, data, "a.ckpt")
        )


DECLARED = [[1 << 40], [1 << 62, 2], [1 << 32, 1 << 32], [-1], [-2, -2]]


def declaring_files(dims):
    yield ckpt.record("w", dims, "UInt8", b"abcd")
    for end in (4, abs(dims[0])):
        yield st.assemble({"w": entry(dims, 0, end)}, b"abcd")


@pytest.mark.parametrize("dims", DECLARED, ids=str)
def test_a_declared_size_is_not_believed(server, version, dims):
    for data in declaring_files(dims):
        assert "'w'" in refusal(server, version, data)


@pytest.mark.plain_build
def test_declared_sizes_cost_no_memory(launch):
    fresh = launch()
    fresh.put("r/v", st.dumps(MODEL))
    before = fresh.memory("VmHWM")
    headers = [size.to_bytes(8, "little") + b'{"w":' for size in (99_999_999, 1 << 60)]
    for data in [*headers, *(data for dims in DECLARED for data in declaring_files(dims))]:
        fresh.put("r/bad", data, 422)
    assert fresh.memory("VmHWM") - before < 32 << 20


def test_each_inconsistent_header_has_its_own_reason(server, version):
    twice = json.dumps(entry([4], 0, 4))
    headers = {
        "repeats": f'{{"a": {twice}, "a": {twice}}}'.encode(),
        "overlap": {"a": entry([3], 0, 3), "b": entry([2], 2, 4)},
        "gap": {"b": entry([1], 0, 1), "a": entry([2], 2, 4)},
        "needs 9 bytes": {"a": entry([9], 0, 4)},
    }
    for words, header in headers.items():
        detail = refusal(server, version, st.assemble(header, b"abcd"))
        assert "'a'" in detail
        assert [known for known in headers if known in detail] == [words]


def test_edge_shapes_stay_distinct(server, version):
    tensors = patterned_model({"scalar": (), "none": (0,), "flat": (2, 0), "one": (1,)})
    server.put(version, st.dumps(tensors))
    assert_identical(server.weights(version), tensors)
    detail = server.get(f"{version}/weights.ckpt", 422).json()["detail"]
    assert re.search(r"'none'.*\[0\].*exclude=", detail)
    del tensors["none"]
    as_ckpt = server.get(f"{version}/weights.ckpt?exclude=none").content
    assert_identical(ckpt.loads(as_ckpt), tensors)
    server.put(f"{version}2", as_ckpt)
    assert_identical(server.weights(f"{version}2"), tensors)


def test_an_unaligned_file_is_accepted_and_written_aligned(server, version):
    tensors = {name: patterned(name, (3,), name) for name in ("U8", "F32", "F16", "F64")}
    data = st.dumps(tensors)
    assert int.from_bytes(data[:8], "little") % 4 != 0
    server.put(version, data)
    assert server.get(f"{version}/files/model.safetensors").content == data
    written = server.get(f"{version}/weights.safetensors").content
    assert_identical(st.loads(written), tensors)
    start = 8 + int.from_bytes(written[:8], "little")
    for name, tensor in tensors.items():
        assert (start + st.header(written)[name]["data_offsets"][0]) % tensor.itemsize == 0


@pytest.mark.parametrize("form", FORMATS)
def test_every_bit_pattern_of_the_small_floats_survives(server, version, form):
    tensors = {"C64": patterned("C64", (5, 2), "U32").view("<c8")}
    for dtype, bits in (("BF16", 16), ("F16", 16), ("F8_E4M3", 8), ("F8_E5M2", 8)):
        tensors[dtype] = np.arange(1 << bits, dtype=f"<u{bits // 8}").view(NUMPY_TYPES[dtype])
    server.put(version, FORMATS[form].dumps(tensors))
    for other in FORMATS:
        assert_identical(server.weights(version, form=other), tensors)


def test_no_cut_falls_inside_a_byte(server, version):
    packed = patterned("packed", (4, 3), "U8")
    server.put(version, st.assemble({"w": entry([4, 6], 0, 12, "F4")}, packed.tobytes()))
    assert server.get(f"{version}/tensors/w?slice=1:3,2:6").content == packed[1:3, 1:].tobytes()
    assert "inside a byte" in server.get(f"{version}/tensors/w?slice=:,1:5", 422).json()["detail"]
    server.put_layout(
        "halves", {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": [None, "tp"]}]}
    )
    for rank in range(2):
        server.get(f"{version}/weights.safetensors?layout=halves&rank={rank}", 422)


@pytest.mark.parametrize("metadata", [None, {}, {"作者": "Zoë 🙂", "quote": '"\\\n\0'}], ids=str)
def test_metadata_is_kept(server, version, metadata):
    data = st.dumps(MODEL, metadata)
    server.put(version, data)
    assert server.get(f"{version}/files/model.safetensors").content == data
    header = st.header(server.get(f"{version}/weights.safetensors?exclude=first").content)
    assert header.get("__metadata__", {}) == (metadata or {})


def test_tied_weights_come_out_under_both_names(server, version):
    embedding = patterned("embedding", (64, 32))
    tied = {"embed.weight": embedding, "head.weight": embedding}
    server.put(version, st.dumps(tied))
    for form in FORMATS:
        assert_identical(server.weights(version, form=form), tied)


def test_the_last_stage_gets_a_head_that_exists_only_as_the_embedding(server, version):
    tensors = patterned_model({"embed": (8, 2), "early": (2,), "late": (2,)})
    rules = [
        {"match": "embed", "split": ["tp"], "stage": [0, 1]},
        {"match": "early", "split": [], "stage": 0},
        {"match": "late", "split": [], "stage": 1},
    ]
    server.put_layout("tied", {"mesh": [["tp", 2]], "stages": 2, "rules": rules})
    server.put(version, st.dumps(tensors))
    expected = {"embed": tensors["embed"][4:], "late": tensors["late"]}
    assert_identical(server.weights(version, "layout=tied&rank=3"), expected)


def index_of(weight_map):
    return {"model.safetensors.index.json": json.dumps({"weight_map": weight_map}).encode()}


def test_an_incomplete_set_names_the_absent_file_and_commits_once_it_comes(server, version):
    tensors = patterned_model(dict.fromkeys("abc", (2,)))
    shards = {f"{name}.safetensors": st.dumps({name: value}) for name, value in tensors.items()}
    third = shards.pop("c.safetensors")
    folder = shards | index_of({name: f"{name}.safetensors" for name in tensors})
    assert "c.safetensors" in server.put(version, tar.dumps(folder), 409).json()["detail"]
    server.put(f"{version}/files/c.safetensors", third)
    server.post(f"{version}/commit", 201)
    assert_identical(server.weights(version), tensors)


@pytest.mark.parametrize("chosen", ["a.safetensors", "b.safetensors"])
def test_only_an_index_decides_between_two_copies(server, version, chosen):
    copies = {
        f"{name}.safetensors": patterned_model({"w": (4,), name: (2,)}, step=name) for name in "ab"
    }
    folder = {path: st.dumps(tensors) for path, tensors in copies.items()}
    assert "'w'" in server.put(f"{version}0", tar.dumps(folder), 409).json()["detail"]
    index = index_of({"w": chosen, "a": "a.safetensors", "b": "b.safetensors"})
    assert warning_codes(server.put(version, tar.dumps(folder | index)).json())
    assert_identical(server.weights(version, "include=w"), {"w": copies[chosen]["w"]})


def test_two_steps_in_rank_folders_are_never_mixed(server, version):
    steps = {step: patterned_model({"w": (2, 2)}, step=step) for step in (900, 1000)}
    folder = {
        f"rank_{rank}/net-1_{step}.ckpt": ckpt.dumps({"w": tensors["w"][rank : rank + 1]})
        for rank in range(2)
        for step, tensors in steps.items()
    }
    server.put_layout("rows", {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": ["tp"]}]})
    refused = server.put(f"{version}?layout=rows&ranks=2", tar.dumps(folder), 409)
    assert "files=" in refused.json()["detail"]
    server.post(f"{version}/commit?layout=rows&ranks=2&files=*_1000.ckpt", 201)
    assert_identical(server.weights(version), steps[1000])


def test_an_idle_rename_rule_is_reported_and_a_clash_is_refused(server, version):
    server.put(version, st.dumps(MODEL))
    server.put("/v1/name-maps/idle", json={"first": "head", "absent.*": "x.*"})
    plan = server.get(f"{version}/plan?name_map=idle").json()
    assert (plan["renamed"], plan["unmatched_rename_rules"]) == ({"first": "head"}, ["absent.*"])
    server.put("/v1/name-maps/clash", json={"first": "last"})
    detail = server.get(f"{version}/weights.ckpt?name_map=clash", 409).json()["detail"]
    assert "'first'" in detail and "'last'" in detail
