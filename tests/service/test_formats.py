"""Everything that the two weights formats and tar can hold, in and out again."""

import io
import itertools
import struct
import tarfile

import numpy as np
import pytest
import safetensors

from support import ckpt, records, st, tar
from support.server import FORMATS, warning_codes
from support.tensors import NUMPY_TYPES, assert_identical, patterned, patterned_model

EVERY_DTYPE = {dtype: patterned(dtype, (3, 5), dtype) for dtype in NUMPY_TYPES}
# Bits per element of the safetensors dtypes that .ckpt lacks.
SAFETENSORS_ONLY = {
    "F8_E8M0": 8,
    "F8_E4M3FNUZ": 8,
    "F8_E5M2FNUZ": 8,
    "F6_E2M3": 6,
    "F6_E3M2": 6,
    "F4": 4,
}
VALUES = patterned("table", (3, 4))
TABLE = records.hash_table("table", [7, 8, 9], VALUES, [0, 1, 0])
DENSE = patterned_model({"dense": (4, 2)})


@pytest.fixture
def server(shared_server):
    return shared_server


def store(server, version, data):
    """Commits one file, which must come back byte for byte. Returns the manifest."""
    manifest = server.put(version, data, 201).json()
    assert server.get(f"{version}/files/{manifest['files'][0]['path']}").content == data
    return manifest


def listed(server, version):
    tensors = server.get(f"{version}/tensors").json()["tensors"]
    return {tensor["name"]: (tensor["dtype"], tensor["shape"]) for tensor in tensors}


@pytest.mark.parametrize("source", FORMATS)
def test_every_shared_dtype_converts_both_ways(server, version, source):
    tensors = EVERY_DTYPE | {f"{dtype}.0d": patterned("0d", (), dtype) for dtype in NUMPY_TYPES}
    store(server, version, FORMATS[source].dumps(tensors))
    for form in FORMATS:
        assert_identical(server.weights(version, form=form), tensors)


@pytest.mark.parametrize("dtype", SAFETENSORS_ONLY)
def test_a_dtype_of_safetensors_alone_is_exact_there_and_named_elsewhere(server, version, dtype):
    content = patterned(dtype, (SAFETENSORS_ONLY[dtype],), "U8").tobytes()
    entry = {"dtype": dtype, "shape": [2, 4], "data_offsets": [0, len(content)]}
    store(server, version, st.assemble({"w": entry}, content))
    written = safetensors.deserialize(server.get(f"{version}/weights.safetensors").content)
    assert written == [("w", {"dtype": dtype, "shape": [2, 4], "data": content})]
    assert f"'w' is {dtype}" in server.get(f"{version}/weights.ckpt", 422).json()["detail"]


@pytest.mark.parametrize(("kind", "width"), [("Complex128", 16), ("HiFloat8", 1)])
def test_a_type_of_ckpt_alone_is_exact_there_and_named_elsewhere(server, version, kind, width):
    data = ckpt.record("w", [3], kind, patterned(kind, (3 * width,), "U8").tobytes())
    store(server, version, data)
    assert server.get(f"{version}/weights.ckpt").content == data
    detail = server.get(f"{version}/weights.safetensors", 422).json()["detail"]
    assert "'w'" in detail and "exclude=" in detail


def test_both_spellings_of_a_scalar_and_packed_dims_are_read(server, version):
    seven = struct.pack("<i", 7)
    spellings = {"old": [0], "new": [], "vector": [1]}
    data = b"".join(ckpt.record(name, dims, "Int32", seven) for name, dims in spellings.items())
    store(server, version, data + records.packed("packed", [1, 1], "Int32", seven))
    shapes = {"old": (), "new": (), "vector": (1,), "packed": (1, 1)}
    expected = {name: np.full(shape, 7, "<i4") for name, shape in shapes.items()}
    assert_identical(server.weights(version), expected)


def test_appended_values_are_tensors_and_show_in_the_manifest(server, version):
    numbers = {
        "epoch_num": np.array(3, "<i8"),
        "loss": np.array(0.125, "<f4"),
        "warm": np.array(True),
    }
    strings = {"note": 'né "模型" 🙂', "blank": ""}
    manifest = store(server, version, ckpt.dumps(DENSE | numbers | strings))
    assert manifest["values"] == {"epoch_num": 3, "loss": 0.125, "warm": True, **strings}
    assert_identical(server.weights(version, form="ckpt"), DENSE | numbers | strings)
    written = server.get(f"{version}/weights.safetensors").content
    assert_identical(st.loads(written), DENSE | numbers)
    assert st.header(written)["__metadata__"] == strings


def test_records_may_cut_a_tensor_anywhere_without_changing_what_is_stored(launch):
    server, whole = launch(), patterned("w", (1100, 1000))
    server.put("r/whole", st.dumps({"w": whole}))
    before, content = server.stored_bytes(), whole.tobytes()
    cuts = [0, 1, 1, 4097, (4 << 20) + 3, len(content)]
    parts = (content[start:end] for start, end in itertools.pairwise(cuts))
    store(
        server, "r/cut", b"".join(ckpt.record("w", whole.shape, "Float32", part) for part in parts)
    )
    assert_identical(server.weights("r/cut"), {"w": whole})
    assert server.stored_bytes() - before < 4096


def test_a_name_that_returns_later_replaces_the_earlier_tensor(server, version):
    later = patterned_model({"dense": (2000,)}, step="later")
    manifest = store(server, version, b"".join(map(ckpt.dumps, (DENSE, EVERY_DTYPE, later))))
    assert "repeated_tensor" in warning_codes(manifest)
    assert_identical(server.weights(version), EVERY_DTYPE | later)


@pytest.mark.plain_build
def test_a_tensor_above_4_gib_keeps_its_far_end_and_is_split_as_mindspore_splits(server, version):
    block, last = patterned("block", (1 << 20,)).tobytes(), patterned("last", (1 << 20,)).tobytes()
    dims, per_record = [1025, 1 << 20], 128

    def body():
        for _ in range(1024 // per_record):
            yield records.head("w", dims, "Float32", per_record * len(block))
            yield from [block] * per_record
        yield records.head("w", dims, "Float32", len(last)) + last

    size = sum(map(len, body()))
    assert server.put(version, body()).json()["files"][0]["bytes"] == size
    assert server.get(f"{version}/tensors/w?slice=1023:,5:9").content == block[20:36] + last[20:36]
    tail = block[-9:] + ckpt.record("w", dims, "Float32", last)
    for path in ("weights.ckpt", "files/model.ckpt"):
        reply = server.get(
            f"{version}/{path}", 206, headers={"Range": f"bytes={size - len(tail)}-"}
        )
        assert reply.content == tail
    end = server.get(f"{version}/weights.safetensors", 206, headers={"Range": "bytes=-100"})
    assert end.content == last[-100:]


def test_int4_keeps_its_mark_through_both_formats(server, version):
    data = ckpt.record("q", [2, 3], "Int4", b"\x01\x23\x45\x67\x89\xab")
    store(server, version, data)
    written = server.get(f"{version}/weights.safetensors").content
    assert st.header(written)["__metadata__"] == {"q": "Int4"}
    store(server, f"{version}2", written)
    assert server.get(f"{version}2/weights.ckpt").content == data


def test_four_byte_bfloat16_keeps_each_values_high_half(server, version):
    wide = patterned("w", (40, 30), "U32")
    store(server, version, ckpt.record("w", wide.shape, "BFloat16", wide.tobytes()))
    narrow = (wide >> 16).astype("<u2").view(NUMPY_TYPES["BF16"])
    for form in FORMATS:
        assert_identical(server.weights(version, form=form), {"w": narrow})
    assert server.get(f"{version}/tensors/w?slice=1:,7:9").content == narrow[1:, 7:9].tobytes()


def test_a_hash_table_is_kept_listed_and_returned_but_never_cut(server, version):
    manifest = store(server, version, TABLE * 2 + ckpt.dumps(DENSE))
    assert "incremental" not in warning_codes(manifest)
    assert listed(server, version) == {"table": ("F32", [6, 4]), "dense": ("F32", [4, 2])}
    assert server.get(f"{version}/weights.ckpt?include=table").content == TABLE * 2
    assert "'table'" in server.get(f"{version}/weights.safetensors", 422).json()["detail"]
    server.get(f"{version}/tensors/table?slice=0:1", 422)
    assert_identical(server.weights(version, "exclude=table"), DENSE)


def test_retention_keeps_the_saves_that_an_incremental_table_builds_on(server, run):
    changes = records.hash_table("table", [7, 8], VALUES[:1], [1, 2])
    server.put(f"/v1/retention/{run}", json={"keep_last": 1})
    server.put(f"{run}/old", TABLE)
    server.put(f"{run}/base", TABLE * 2)
    for name in ("first", "second"):
        assert "incremental" in warning_codes(store(server, f"{run}/{name}", changes))
    assert server.committed(run) == ["second", "first", "base"]
    server.put(f"{run}/fresh", TABLE)
    assert server.committed(run) == ["fresh"]


def test_random_operator_state_is_returned_in_ckpt_and_named_elsewhere(server, version):
    state = ckpt.record("random_op", [], "random_op", b"\0\1opaque")
    store(server, version, ckpt.dumps(DENSE) + state)
    assert server.get(f"{version}/weights.ckpt?exclude=dense").content == state
    assert "'random_op'" in server.get(f"{version}/weights.safetensors", 422).json()["detail"]


@pytest.mark.parametrize("dtype", ["BOOL", "I8", "U16", "F16", "F64", "C64"])
def test_numpy_loads_an_npy_view(server, version, dtype):
    tensors = patterned_model(
        {"matrix": (3, 5), "vector": (1,), "scalar": (), "none": (0, 2)}, dtype
    )
    server.put(version, st.dumps(tensors))
    replies = {name: server.get(f"{version}/tensors/{name}?format=npy") for name in tensors}
    assert_identical({name: np.load(io.BytesIO(r.content)) for name, r in replies.items()}, tensors)


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT], ids=["gnu", "pax"])
def test_long_names_and_hard_links_in_a_tar(server, version, form):
    path, content = "./" + "目录/" * 40 + "notes.txt", b"kept as it is\r\n"
    stream = io.BytesIO(tar.dumps({path: content, "model.ckpt": ckpt.dumps(DENSE)}, form))
    with tarfile.open(mode="a", fileobj=stream, format=form) as archive:
        link = tarfile.TarInfo("l" * 200)
        link.type, link.linkname = tarfile.LNKTYPE, path
        archive.addfile(link)
    server.put(version, stream.getvalue())
    expected = {path[2:]: content, "l" * 200: content, "model.ckpt": ckpt.dumps(DENSE)}
    assert tar.loads(server.get(f"{version}/files.tar").content) == expected


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT], ids=["gnu", "pax"])
def test_a_size_above_8_gib_is_read_from_a_tar_header(server, version, form):
    member = tarfile.TarInfo("huge.bin")
    member.size = (8 << 30) + 1
    detail = server.put(version, member.tobuf(form) + bytes(512), 422).json()["detail"]
    assert f"'huge.bin': expected {member.size} bytes, found 512" in detail
