"""Writes the seeds under corpus/. Run it with tests/ on PYTHONPATH, once ckptd is built."""

import contextlib
import io
import json
import sqlite3
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from support import cipher, ckpt, deltas, records, st, torch_files
from support.server import Server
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


def torch_seeds():
    grid = patterned("grid", (3, 4))
    state = TENSORS | {"views": [grid.T, grid[1:, ::2], grid[2, 1:2]], "epoch": 3}
    return {
        "zip": torch_files.dumps(state),
        "sized": torch_files.dumps(state, sized=True),
        "zip64": torch_files.dumps(state, zip64=True),
        "run": b"".join(torch_files.dumps(item) for item in (grid.T, "text", grid)),
        "legacy": torch_files.dumps_legacy(state),
    }


def config_seeds():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 12, "num_hidden_layers": 2}
    base = sizes | {"num_attention_heads": 4, "num_key_value_heads": 2, "dtype": "bfloat16"}
    gptq = {"quant_method": "gptq", "bits": 4, "group_size": 4, "desc_act": False}
    configs = {
        "llama": {"tie_word_embeddings": True, "attention_bias": True},
        "qwen2": {"quantization_config": gptq},
        "mixtral": {"num_local_experts": 2},
        "gemma2": {"head_dim": 2},
        "phi3": {"quantization_config": {"quant_method": "fp8", "weight_block_size": [2, 2]}},
    }
    return {
        kind: json.dumps({"model_type": kind} | base | fields).encode()
        for kind, fields in configs.items()
    }


def record_seeds():
    """Only the server writes these, so they are taken from its index."""
    large = {"large": patterned("large", (2000,))}
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home))
        try:
            server.put("r/ckpt", ckpt_seeds()["plain"])
            server.put("r/safetensors", st.dumps(TENSORS | large, {"format": "pt"}))
            server.put("r/torch", torch_seeds()["zip"])
            server.put("r/sealed", encrypted_seeds()["aes-cbc"], headers=cipher.KEY_HEADER)
        finally:
            server.stop()
        with contextlib.closing(sqlite3.connect(server.data / "index.db")) as index:
            return {
                f"{kind}-{number}": record
                for kind in ("file", "version")
                for number, (record,) in enumerate(
                    index.execute(f"SELECT record FROM {kind}_records")
                )
            }


def name_map_seeds():
    fused = {"name": "a", "groups": "n or 2 * (1 + 2) % 7", "transposed": False}
    stack = {"name": "s", "stacked": "rows", "transposed": True}
    rules = [
        {"from": fused, "to": ["x", "y"], "shape": [[6, "12 / 2"], None], "when": "not on"},
        {"from": "(b|d).{i}", "to": stack},
        {"from": {"name": "*.weight", "padded": 4}, "to": "*.{i}", "shape": [10, 4]},
    ]
    document = {"counts": {"i": "two"}, "sizes": {"two": 2}, "switches": {"on": False}}
    return {
        "rules": json.dumps(document | {"rules": rules}).encode(),
        "reverse": json.dumps(
            {
                "reverse": True,
                "rules": [{"from": "z", "to": fused | {"name": "a"}, "shape": [[6, 6], 4]}],
            }
        ).encode(),
        "yaml": b"base: &b {a: 'x'}\nmodel:\n  <<: [*b]\n  list: [1, ~, yes]\n",
    }


def delta_seeds():
    taken = deltas.file("model.ckpt") + deltas.copy(8, 4096)
    changed = deltas.change(64, 2048, 2, bytes([0, 255, 7]), b"abcd")
    return {"every_instruction": deltas.literal(b"new") + taken + changed + deltas.end(b"")}


def main():
    containers = (ckpt_seeds, safetensors_seeds, encrypted_seeds, tar_seeds, torch_seeds)
    for make in (*containers, config_seeds, delta_seeds, name_map_seeds, record_seeds):
        folder = Path(__file__).parent / "corpus" / make.__name__.removesuffix("_seeds")
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in make().items():
            (folder / name).write_bytes(content)


if __name__ == "__main__":
    main()
