"""MindSpore writes the files that go in, and loads those that come out."""

import mindspore as ms
import numpy as np
import pytest

from support import cipher, ckpt, records, st
from support.cipher import KEY, KEY_HEADER
from support.mindspore_io import download, load, save
from support.server import FORMATS, warning_codes
from support.tensors import NUMPY_TYPES, assert_identical, patterned, patterned_model

LOADABLE = [dtype for dtype in NUMPY_TYPES if dtype != "C64" and not dtype.startswith("F8")]
TENSORS = {f"{dtype}.weight": patterned(dtype, (3, 5), dtype) for dtype in LOADABLE}
TENSORS |= patterned_model({"层.bias": (1,), "scale": (), "conv": (2, 3, 1, 2)})
APPENDED = {"epoch_num": 3, "loss": 0.125, "warm": True}
APPENDED_TENSORS = {
    "epoch_num": np.array(3, "<i8"),
    "loss": np.array(0.125, "<f4"),
    "warm": np.array(True),
}
each_source = pytest.mark.parametrize("source", FORMATS)
each_mode = pytest.mark.parametrize("mode", cipher.MAGICS)


@each_source
def test_every_dtype_loads_in_either_format(server, tmp_path, source):
    data = save(tmp_path / f"in.{source}", TENSORS, append_dict=APPENDED)
    assert APPENDED.items() <= server.put("r/v", data).json()["values"].items()
    for form in FORMATS:
        path = download(server, f"r/v/weights.{form}", tmp_path / f"out.{form}")
        assert_identical(load(path), TENSORS | APPENDED_TENSORS)


def test_our_ckpt_is_byte_for_byte_what_mindspore_writes(server, tmp_path):
    strings = {"ü.blank": "", "ü.note": "né 模型 🙂"}
    tensors = {name: value for name, value in sorted(TENSORS.items()) if name.isascii()}
    data = save(tmp_path / "in.ckpt", tensors, append_dict=strings, crc_check=True)
    server.put("r/v", data)
    assert server.get("r/v/weights.ckpt?crc=true").content == data
    assert_identical(
        load(download(server, "r/v/weights.safetensors", tmp_path / "out.safetensors")), tensors
    )


@each_source
def test_int4_stays_int4(server, tmp_path, source):
    packed, path = patterned("q", (4, 3), "I8"), tmp_path / f"in.{source}"
    ms.save_checkpoint(
        [{"name": "q", "data": ms.Tensor(packed, ms.qint4x2)}], str(path), format=source
    )
    server.put("r/v", path.read_bytes())
    server.put("/v1/name-maps/renamed", json={"q": "r"})
    for form in FORMATS:
        out = download(server, f"r/v/weights.{form}?name_map=renamed", tmp_path / f"out.{form}")
        loaded = ms.load_checkpoint(str(out), format=form)["r"]
        assert (loaded.dtype, loaded.get_bytes()) == (ms.qint4x2, packed.tobytes())


def test_types_that_mindspore_writes_but_cannot_load_are_read(server, tmp_path):
    values = np.array([1, -2, 0.5, 3], np.float32)
    kinds = {"F8_E4M3": ms.float8_e4m3fn, "F8_E5M2": ms.float8_e5m2, "C64": ms.complex64}
    entries = [{"name": name, "data": ms.Tensor(values, kind)} for name, kind in kinds.items()]
    ms.save_checkpoint(entries, str(tmp_path / "in.ckpt"))
    server.put("r/v", (tmp_path / "in.ckpt").read_bytes())
    assert_identical(
        server.weights("r/v"), {name: values.astype(NUMPY_TYPES[name]) for name in kinds}
    )


def test_unusual_records_mean_what_they_mean_to_mindspore(server, tmp_path):
    content = patterned("content", (24,), "U8").tobytes()
    path = tmp_path / "in.ckpt"
    path.write_bytes(
        ckpt.record("returns", [2], "Int8", content[:2])
        + ckpt.record("old_scalar", [0], "Int64", content[:8])
        + ckpt.record("wide", [2, 3], "BFloat16", patterned("wide", (2, 3)).tobytes())
        + ckpt.record("split", [6], "Int32", content[:5])
        + ckpt.record("split", [6], "Int32", content[5:])
        + records.packed("packed", [3, 4], "UInt16", content)
        + ckpt.record("none", [0, 3], "Float32", b"")
        + ckpt.record("returns", [3], "UInt8", content[-3:])
    )
    server.put("r/v", path.read_bytes())
    assert_identical(server.weights("r/v"), load(path))
    assert_identical(load(download(server, "r/v/weights.ckpt", tmp_path / "out.ckpt")), load(path))


def test_a_hash_table_loads_from_a_view(server, tmp_path):
    values = patterned("table", (4, 3))
    halves = [
        records.hash_table("table", [row, row + 1], values[row : row + 2], [0, 1]) for row in (0, 2)
    ]
    server.put("r/v", b"".join(halves) + ckpt.dumps(TENSORS))
    path = download(server, "r/v/weights.ckpt?crc=true", tmp_path / "out.ckpt")
    keys, loaded, _ = ms.load_checkpoint(str(path), crc_check=True)["table"]
    assert_identical(
        {"keys": keys, "values": loaded}, {"keys": np.arange(4, dtype="<i4"), "values": values}
    )


@each_source
def test_each_side_accepts_the_others_crc_and_notices_damage(server, tmp_path, source):
    # MindSpore cannot sum a BF16 tensor in safetensors.
    tensors = {name: value for name, value in TENSORS.items() if not name.startswith("BF16")}
    data = save(tmp_path / f"in.{source}", tensors, append_dict=APPENDED, crc_check=True)
    assert not warning_codes(server.put("r/v", data).json())
    intact = TENSORS["F64.weight"].tobytes()
    assert (
        server.put("r/bad", data.replace(intact, intact[::-1]), 422).json()["code"]
        == "crc_mismatch"
    )
    del tensors["conv"]
    for form in FORMATS:
        path = download(
            server, f"r/v/weights.{form}?crc=true&exclude=conv", tmp_path / f"out.{form}"
        )
        assert_identical(load(path, crc_check=True), tensors | APPENDED_TENSORS)
        path.write_bytes(path.read_bytes().replace(intact, intact[::-1]))
        assert load(path).keys() == (tensors | APPENDED).keys()
        with pytest.raises(ValueError):
            load(path, crc_check=True)


@each_mode
def test_mindspore_s_frames_are_opened(server, tmp_path, mode):
    """The large tensor crosses from MindSpore's first frame of 64 MiB into its second."""
    tensors = {"large": np.arange(17 << 20, dtype="<u4").reshape(-1, 64)} | TENSORS
    data = save(tmp_path / "in.ckpt", tensors, enc_key=KEY, enc_mode=mode)
    assert len(list(cipher.frames(data))) == 2
    server.put("r/v", data, headers=KEY_HEADER)
    assert_identical(server.weights("r/v", "exclude=large", headers=KEY_HEADER), TENSORS)
    part = server.get("r/v/tensors/large?slice=260000:,3:9", headers=KEY_HEADER)
    assert part.content == tensors["large"][260000:, 3:9].tobytes()


@each_mode
def test_our_frames_are_opened_by_mindspore(server, tmp_path, mode):
    tensors = TENSORS | {"large": patterned("large", (2500, 1001))}
    server.put("r/v", st.dumps(tensors))
    header, url = {"Checkpoint-Output-Key": KEY.hex()}, f"r/v/weights.ckpt?cipher={mode}&crc=true"
    path = download(server, url, tmp_path / "out.ckpt", headers=header)
    assert len(list(cipher.frames(path.read_bytes()))) > 2
    assert_identical(load(path, dec_key=KEY, dec_mode=mode, crc_check=True), tensors)


def test_a_save_with_both_key_and_crc_becomes_loadable(server, tmp_path):
    server.put(
        "r/v", save(tmp_path / "in.ckpt", TENSORS, enc_key=KEY, crc_check=True), headers=KEY_HEADER
    )
    path = download(server, "r/v/weights.ckpt", tmp_path / "out.ckpt", headers=KEY_HEADER)
    assert_identical(load(path), TENSORS)
