"""Writes the seeds under corpus/. Run it with tests/ on PYTHONPATH.

Inputs that once made a target fail are kept beside them, under names that start with "found-".
"""

import io
import tarfile
from pathlib import Path

import numpy as np

from support import cipher, ckpt, records, st
from support.tensors import patterned

TENSORS = {
    "w": patterned("w", (2, 3)),
    "half": patterned("half", (2,), "BF16"),
    "step": np.array(7, "<i8"),
    "none": patterned("none", (0, 2), "U8"),
}


def ckpt_seeds():
    values = patterned("table", (2, 2))
    return {
        "plain": ckpt.dumps(TENSORS | {"note": "né"}, crc=True),
        "split": ckpt.record("w", [3], "Int16", b"abc") + ckpt.record("w", [3], "Int16", b"def"),
        "old": ckpt.record("s", [0], "Int32", b"1234") + ckpt.record("b", [1], "BFloat16", b"1234"),
        "packed": records.packed("q", [1, 2], "Int4", b"ab")
        + ckpt.record("f", [], "HiFloat8", b"a"),
        "repeated": b"".join(ckpt.record(name, [], "Bool", b"\1") for name in "aba"),
        "opaque": records.hash_table("t", [1, 2, 3], values, [1, 1, 2])
        + records.hash_table("t", [4, 5], values, [0, 1])
        + ckpt.record("random_op", [], "random_op", b"state"),
        "group": records.field(1, records.field(1, b"g") + records.field(2, b"\x08\0\x08\1")),
    }


def safetensors_seeds():
    nibbles = {"dtype": "F4", "shape": [2, 2], "data_offsets": [0, 2]}
    return {
        "plain": st.dumps(TENSORS, {"format": "pt", "é": "\0"}),
        "crc": st.dumps(TENSORS, {"crc_num": "1"}),
        "int4": st.dumps({"q": patterned("q", (2,), "I8")}, {"q": "Int4"}),
        "nibbles": st.assemble({"n": nibbles, "__metadata__": None}, b"ab"),
    }


def encrypted_seeds():
    plain = ckpt.dumps(TENSORS)
    seeds = {
        mode.lower(): cipher.encrypt(plain, mode=mode, frame_size=48) for mode in cipher.MAGICS
    }
    old = seeds["aes-gcm"][:4] + cipher.seal(plain, mode="AES-CBC")[4:]
    return seeds | {"trailer": cipher.seal(plain) + ckpt.trailer(b""), "old": old, "plain": plain}


def archive(form, name):
    stream = io.BytesIO()
    with tarfile.open(mode="w", fileobj=stream, format=form) as packed:
        folder, file, link = (tarfile.TarInfo(path) for path in ("./", name, "./link"))
        folder.type, file.size = tarfile.DIRTYPE, 3
        link.type, link.linkname = (
            tarfile.LNKTYPE,
            name[: 99 if form == tarfile.USTAR_FORMAT else None],
        )
        for member in (folder, file, link):
            packed.addfile(member, io.BytesIO(b"abc"))
        end = packed.offset + 2 * tarfile.BLOCKSIZE
    return stream.getvalue()[:end]


def tar_seeds():
    forms = {"ustar": tarfile.USTAR_FORMAT, "gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}
    return {label: archive(form, "./" + "folder/" * 15 + "file") for label, form in forms.items()}


def main():
    for make in (ckpt_seeds, safetensors_seeds, encrypted_seeds, tar_seeds):
        folder = Path(__file__).parent / "corpus" / make.__name__.removesuffix("_seeds")
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in make().items():
            (folder / name).write_bytes(content)


if __name__ == "__main__":
    main()
