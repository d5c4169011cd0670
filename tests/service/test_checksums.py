"""MindSpore's CRCs, checked on the way in and written on the way out."""

import zlib

import numpy as np
import pytest

from support import ckpt, records, st, tar
from support.server import FORMATS, warning_codes
from support.tensors import assert_identical, patterned, patterned_model

# Neither file order nor the order of a written file is name order.
MODEL = patterned_model({"é": (3,), "z": (1100, 1000), "none": (0, 2), "rate": ()}) | {
    "a": patterned("a", (5,), "U8"),
    "step_num": np.array(1200, "<i8"),
    "one": np.array([9], "<i4"),
    "flag": np.array(True),
}


@pytest.fixture
def server(shared_server):
    return shared_server


def crc_num(tensors):
    crc = 0
    for name, value in sorted(tensors.items()):
        counts_zeros = value.ndim == 0 and value.dtype.kind in "iu"
        crc = zlib.crc32(
            name.encode() + (bytes(int(value)) if counts_zeros else value.tobytes()), crc
        )
    return str(crc)


def summed(form):
    if form == "ckpt":
        return ckpt.dumps(MODEL, crc=True)
    return st.dumps(MODEL, {"crc_num": crc_num(MODEL)})


@pytest.mark.parametrize("form", FORMATS)
def test_one_changed_bit_is_refused_unless_the_sum_is_ignored(server, version, form):
    damaged = bytearray(summed(form))
    damaged[len(damaged) // 2] ^= 4
    assert server.put(version, bytes(damaged), 422).json()["code"] == "crc_mismatch"
    server.get(version, 404)
    ignored = server.put(f"{version}?ignore_crc=true", bytes(damaged)).json()
    assert warning_codes(ignored) == {"crc_mismatch"}
    assert not warning_codes(server.put(f"{version}2", summed(form)).json())


def test_a_stale_sum_in_a_unified_part_is_only_a_warning(server, version):
    tensors = patterned_model({"w": (4,)})
    folder = {
        "part0.safetensors": st.dumps(tensors, {"crc_num": "1"}),
        "param_name_map.json": b'{"w": "part0.safetensors"}',
    }
    assert warning_codes(server.put(version, tar.dumps(folder)).json()) == {"crc_mismatch"}
    assert "__metadata__" not in st.header(server.get(f"{version}/weights.safetensors").content)


def test_a_sum_that_leaves_out_hash_tables_is_right_as_mindspore_writes_it(server, version):
    table = records.hash_table("table", [1], patterned("table", (1, 2)), [0])
    dense = ckpt.dumps(patterned_model({"w": (4,)}))
    assert not warning_codes(server.put(version, table + dense + ckpt.trailer(dense)).json())


def test_data_that_imitates_a_trailer_is_data(server, version):
    tensors = {"w": np.frombuffer(ckpt.trailer(b"other"), "u1")}
    server.put(version, ckpt.dumps(tensors))
    assert_identical(server.weights(version), tensors)


@pytest.mark.parametrize("source", FORMATS)
def test_a_view_has_its_own_sum_or_none(server, version, source):
    server.put(version, summed(source))
    server.put_layout(
        "columns", {"mesh": [["tp", 2]], "rules": [{"match": "z", "split": [None, "tp"]}]}
    )
    share, query = MODEL | {"z": MODEL["z"][:, 500:]}, "layout=columns&rank=1"
    for form, module in FORMATS.items():
        path = f"{version}/weights.{form}?{query}"
        assert b"crc_num" not in server.get(path).content
        size = int(server.head(f"{path}&crc=true").headers["Content-Length"])
        data = server.get(f"{path}&crc=true").content
        assert len(data) == size
        assert_identical(module.loads(data), share)
        if form == "ckpt":
            assert data[-17:] == ckpt.trailer(data[:-17])
        else:
            assert st.header(data)["__metadata__"]["crc_num"] == crc_num(share)
        for span, part in (("-5", data[-5:]), ("3-200", data[3:201])):
            assert (
                server.get(f"{path}&crc=true", 206, headers={"Range": f"bytes={span}"}).content
                == part
            )


@pytest.mark.parametrize("view", ["weights.tar?pack=unified&crc=true", "files.tar?crc=true"])
@pytest.mark.parametrize("seed", range(4))
def test_a_sum_that_ckptd_wrote_into_a_unified_part_is_binding(server, version, view, seed):
    tensors = patterned_model({"w": (4,)}, step=seed)
    folder = {
        "part0.safetensors": st.dumps(tensors),
        "param_name_map.json": b'{"w": "part0.safetensors"}',
    }
    server.put(version, tar.dumps(folder))
    folder = tar.loads(server.get(f"{version}/{view}").content)
    part = folder["part0.safetensors"]
    assert st.header(part)["__metadata__"] == {"crc_num": crc_num(tensors)}
    assert not warning_codes(server.put(f"{version}2", tar.dumps(folder)).json())
    folder["part0.safetensors"] = part[:-1] + bytes([part[-1] ^ 1])
    assert server.put(f"{version}3", tar.dumps(folder), 422).json()["code"] == "crc_mismatch"
