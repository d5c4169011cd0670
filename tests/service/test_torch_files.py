"""torch.save files: what is read, what is merely kept, and which of them is the main model."""

import hashlib
import io
import itertools
import json
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

from support import archives, backends, blobs, ckpt, st, tar, torch_files, wire
from support.partial import unfinished
from support.server import ROOT, wait_until, warning_codes
from support.tensors import assert_identical, patterned, patterned_model

MODEL = patterned_model({"fc.weight": (40, 50), "fc.bias": (40,)})
OTHER = patterned_model({"fc.weight": (40, 50), "fc.bias": (40,)}, step="other")
PICKLE, OTHER_PICKLE = torch_files.dumps(MODEL), torch_files.dumps(OTHER)
WRITERS = {
    "zip": torch_files.dumps,
    "sized": lambda state: torch_files.dumps(state, sized=True),
    "zip64": lambda state: torch_files.dumps(state, zip64=True),
    "legacy": torch_files.dumps_legacy,
}


def models_of(manifest):
    return {model["name"]: model["files"] for model in manifest["models"]}


@pytest.mark.parametrize("form", WRITERS)
def test_views_of_shared_storages_have_their_own_values(server, form):
    large, small = patterned("large", (1100, 1000)), patterned("small", (4, 6), "I64")
    views = {
        "whole": large,
        "tied": large,
        "rows": large[1000:],
        "turned": large.T,
        "columns": large[5:, 3::7],
        "expanded": np.broadcast_to(small[1], (3, 6)),
        "one": large[1099, 999:],
        "none": small[:0],
        "packed": small[1:, ::2],
    }
    data = WRITERS[form]({"net": views, "steps": [small[3, 5:].reshape(())], "epoch": 3})
    manifest = server.put("r/v", data, 201).json()
    assert [(file["path"], file["format"]) for file in manifest["files"]] == [("model.pt", "torch")]
    assert manifest["values"]["steps.0"] == small[3, 5]
    assert server.get("r/v/files/model.pt").content == data
    expected = {f"net.{name}": view for name, view in views.items()}
    assert_identical(server.weights("r/v"), expected | {"steps.0": small[3, 5:].reshape(())})
    server.put("r/v", data, 200)


@pytest.mark.parametrize("form", ["zip", "legacy"])
def test_a_tensor_is_stored_once_across_formats(server, form):
    tensors = patterned_model({"a": (1100, 1000), "b": (64, 64)})
    server.put("r/safetensors", st.dumps(tensors))
    before = server.stored_bytes()
    server.put("r/torch", WRITERS[form](dict(reversed(tensors.items()))))
    assert server.stored_bytes() - before < 2000


def changed(**entries):
    return torch_files.pack(torch_files.entries(MODEL) | entries)


def without(name):
    return torch_files.pack({k: v for k, v in torch_files.entries(MODEL).items() if k != name})


def with_flipped_bit():
    data = bytearray(PICKLE)
    data[len(data) // 2] ^= 1
    return bytes(data)


def with_swapped_directory():
    """PyTorch would read each storage from the other's place."""
    data = torch_files.dumps(patterned_model({"a": (4,), "b": (4,)}))
    start = data.index(b"PK\1\2")
    directory = data[start:].replace(b"data/0", b"data/x").replace(b"data/1", b"data/0")
    return data[:start] + directory.replace(b"data/x", b"data/1")


LEGACY = torch_files.dumps_legacy(MODEL)
META = torch_files.call(
    "torch._utils._rebuild_meta_tensor_no_storage",
    *(torch_files.symbol("torch.float32"), (2,), (1,), False),
)
UNREAD = {
    "cut in the pickle": (PICKLE[:100], "cut short"),
    "cut in a storage": (PICKLE[:5000], "cut short"),
    "cut in the directory": (PICKLE[:-1], "cut short"),
    "cut in the first header": (PICKLE[:20], "does not begin"),
    "legacy, cut": (LEGACY[:-1], "cut short"),
    "legacy, with more": (LEGACY + b"\0", "more bytes follow"),
    "with more": (PICKLE + b"more", "no zip record"),
    "big-endian": (changed(byteorder=b"big"), "big-endian"),
    "legacy, big-endian": (torch_files.dumps_legacy(MODEL, False), "big-endian"),
    "no pickle": (changed(**{"data.pkl": b"\x80\2\xff."}), "opcode"),
    "short storage": (changed(**{"data/1": b"1234"}), "data/1"),
    "lost storage": (without("data/1"), "lacks the bytes of storage '1'"),
    "TorchScript": (changed(**{"constants.pkl": b"\x80\2)."}), "TorchScript"),
    "deflated": (torch_files.dumps(MODEL, compression=zipfile.ZIP_DEFLATED), "compressed"),
    "pickle last": (
        torch_files.pack(dict(reversed(torch_files.entries(MODEL).items()))),
        "before the pickle",
    ),
    "flipped bit": (with_flipped_bit(), "CRC"),
    "other directory": (with_swapped_directory(), "directory disagrees"),
    "meta tensor": (torch_files.dumps(MODEL | {"ghost": META}), "'ghost'"),
    "clash": (torch_files.dumps(MODEL | {"fc": {"bias": OTHER["fc.bias"]}}), "'fc.bias'"),
    "long pickle": (changed(**{"data.pkl": b"\x80\2" + b"N0" * 4_000_000 + b"N."}), "opcodes"),
    "endless": (
        torch_files.dumps({"w": np.broadcast_to(MODEL["fc.bias"], (1 << 30, 40))}),
        "times as large",
    ),
}


@pytest.mark.parametrize("case", UNREAD)
def test_a_file_that_cannot_be_read_is_kept_with_a_warning(shared_server, case):
    data, words = UNREAD[case]
    version = f"unread/v{list(UNREAD).index(case)}"
    manifest = shared_server.put(version, tar.dumps({"model.pt": data}), 201).json()
    (warning,) = manifest["warnings"]
    assert warning["code"] == "not_read_as_weights" and words in warning["detail"]
    assert (manifest["files"][0]["format"], manifest["models"]) == ("other", [])
    assert shared_server.get(f"{version}/files/model.pt").content == data
    shared_server.get(f"{version}/weights.safetensors", 409)
    shared_server.put(f"{version}/files/model.pt", data, 200)


def test_ignore_crc_reads_a_file_with_a_wrong_sum(server):
    manifest = server.put("r/v?ignore_crc=true", with_flipped_bit(), 201).json()
    assert set(warning_codes(manifest)) == {"crc_mismatch"} and manifest["tensor_count"] == 2


def test_an_interrupted_upload_continues(server):
    tensors = patterned_model({"a": (1100, 1000), "b": (5,), "c": (1100, 1000)})
    data, path = torch_files.dumps(tensors), "r/v/files/model.pt"
    wire.begin_upload(server, path, data, 6 << 20).close()
    wait_until(lambda: unfinished(server, "r/v").get("model.pt", {}).get("stored") == 6 << 20)
    headers = {
        "Content-Range": f"bytes {6 << 20}-{len(data) - 1}/{len(data)}",
        "Repr-Digest": wire.digest_field(data),
    }
    assert server.put(path, data[6 << 20 :], 201, headers=headers).json()["tensor_count"] == 3
    server.put(path, data, 200)
    server.post("r/v/commit", 201)
    assert_identical(server.weights("r/v"), tensors)


def shards():
    names = {name: f"pytorch_model-0000{i + 1}-of-00002.bin" for i, name in enumerate(MODEL)}
    files = {file: torch_files.dumps({name: MODEL[name]}) for name, file in names.items()}
    return files | {"pytorch_model.bin.index.json": json.dumps({"weight_map": names}).encode()}


def megatron(**args):
    fields = b"".join(map(torch_files.plain, itertools.chain(*args.items())))
    state = pickle.EMPTY_DICT + pickle.MARK + fields + pickle.SETITEMS + pickle.BUILD
    namespace = torch_files.Opcodes(torch_files.call("argparse.Namespace") + state)
    return {"mp_rank_00/model_optim_rng.pt": torch_files.dumps(MODEL | {"args": namespace})}


SAFETENSORS = st.dumps(MODEL)
MAIN = {
    "Megatron on one rank": megatron(tensor_model_parallel_size=1),
    "Meta's one file": {"consolidated.00.pth": PICKLE},
    "a step after rank 0": {"net_rank0_1000.pt": PICKLE},
    "a LoRA's rank": {"lora_rank_16.pt": PICKLE},
    "each rank's own state": {"model.pt": PICKLE, "optim_rank1.pt": OTHER_PICKLE},
    "any name": {"best": PICKLE},
    "Lightning": {"epoch=0-step=2.ckpt": PICKLE},
    "shards": shards() | {"optimizer.pt": OTHER_PICKLE},
    "model before ema": {"model.pt": PICKLE, "ema.pt": OTHER_PICKLE},
    "a leftover": {"net.pt": PICKLE, "net.pt.tmp": OTHER_PICKLE},
    "safetensors first": {"model.safetensors": SAFETENSORS, "pytorch_model.bin": OTHER_PICKLE},
    "above safetensors": {"net/w.safetensors": SAFETENSORS, "model.pt": OTHER_PICKLE},
    "beside a .ckpt": {"a.ckpt": ckpt.dumps(MODEL), "b.ckpt": OTHER_PICKLE},
    "beside an optimizer": {"net.pt": PICKLE, "optimizer.safetensors": st.dumps(OTHER)},
    "above a checkpoint": {
        "pytorch_model.bin": PICKLE,
        "checkpoint-1/model.safetensors": st.dumps(OTHER),
    },
    "beside a broken set": {
        "model.safetensors": SAFETENSORS,
        "pytorch_model-00001-of-00002.bin": OTHER_PICKLE,
    },
}
NO_MAIN = {
    "a later share": {"consolidated.01.pth": PICKLE},
    "a later rank": {"rank_1/model.pt": PICKLE},
    "a later stage": {"mp_rank_00_001/model_optim_rng.pt": PICKLE},
    "the first of two": {"model_world_size_2_rank_0.pt": PICKLE},
    "an empty share": {"ep0-ba5-rank0.pt": PICKLE, "ep0-ba5-rank1.pt": b""},
    "an unmarked first rank": {"model.pt": PICKLE, "model_rank1.pt": OTHER_PICKLE},
    "Megatron's first rank": megatron(tensor_model_parallel_size=2),
    "DeepSpeed's first rank": {
        "mp_rank_00_model_states.pt": torch_files.dumps({"module": MODEL, "mp_world_size": 2})
    },
    "two": {"a.pt": PICKLE, "b.pt": OTHER_PICKLE},
    "shares": {"consolidated.00.pth": PICKLE, "consolidated.01.pth": OTHER_PICKLE},
    "ranks": {"rank_0/model.pt": PICKLE, "rank_1/model.pt": OTHER_PICKLE},
    "state": {"optimizer.pt": PICKLE, "config.json": b"{}"},
    "a cut model": {"model.pt": PICKLE[:-1], "ema.pt": OTHER_PICKLE},
    "a cut shard": shards() | {"pytorch_model-00002-of-00002.bin": PICKLE[:-1]},
    "a cut shard and no index": {
        "pytorch_model-00001-of-00002.bin": PICKLE,
        "pytorch_model-00002-of-00002.bin": OTHER_PICKLE[:-1],
    },
    "a cut rank": {"rank_0/model.pt": PICKLE, "rank_1/model.pt": OTHER_PICKLE[:-1]},
}


@pytest.mark.parametrize("case", MAIN)
@pytest.mark.parametrize("query", ["", "?dry_run=true"])
def test_the_main_model(server, case, query):
    assert server.put(f"r/v{query}", tar.dumps(MAIN[case])).json()["tensor_count"] == 2
    if not query:
        assert_identical(server.weights("r/v"), MODEL)


@pytest.mark.parametrize("case", NO_MAIN)
def test_a_folder_that_leaves_a_doubt_commits_with_no_main_model(shared_server, case):
    version = f"doubt/v{list(NO_MAIN).index(case)}"
    shared_server.put(version, tar.dumps(NO_MAIN[case]), 201)
    shared_server.get(f"{version}/weights.safetensors", 409)


def test_a_rank_s_pickle_is_not_named_after_the_whole_save(server):
    files = {"iter_5/mp_rank_00/net.pt": PICKLE, "iter_5/mp_rank_01/net.pt": OTHER_PICKLE[:-1]}
    assert list(models_of(server.put("r/v", tar.dumps(files)).json())) == ["iter_5/mp_rank_00/net"]
    server.put("r/picked?files=*.pth", tar.dumps({"consolidated.01.pth": PICKLE}))
    assert_identical(server.weights("r/picked"), MODEL)


def test_files_and_model_pick_a_pickle(server):
    folder = tar.dumps({"model.safetensors": SAFETENSORS, "optimizer.pt": OTHER_PICKLE})
    manifest = server.put("r/plain", folder).json()
    assert models_of(manifest) == {"model": ["model.safetensors"], "optimizer": ["optimizer.pt"]}
    assert manifest["warnings"] == []
    assert_identical(server.weights("r/plain", "model=optimizer"), OTHER)
    server.put("r/picked?files=*.pt", folder)
    assert_identical(server.weights("r/picked"), OTHER)


@pytest.mark.parametrize("query", ["format=ckpt", "include=fc.bias", "dtype=f16"])
def test_a_converted_folder_passes_its_pickles_on(server, query):
    pickles = shards() | {"optimizer.pt": torch_files.dumps({"state": MODEL["fc.bias"]})}
    server.put("r/v", tar.dumps(pickles | {"model.safetensors": SAFETENSORS}))
    files = tar.loads(server.get(f"r/v/files.tar?{query}").content)
    assert {path: files[path] for path in pickles} == pickles and len(files) == len(pickles) + 1
    assert tar.loads(server.get("r/v/files.tar?model=pytorch_model").content) == shards()
    server.put("r/pickles", tar.dumps(pickles))
    assert "pack=hf" in server.get(f"r/pickles/files.tar?{query}", 422).json()["detail"]


def test_a_built_folder_has_safetensors_in_place_of_the_shards(server):
    server.put("r/v", tar.dumps(shards() | {"config.json": b"{}", "optimizer.pt": PICKLE}))
    files = tar.loads(server.get("r/v/weights.tar?pack=hf").content)
    assert set(files) == {"config.json", "model.safetensors"}
    assert_identical(st.loads(files["model.safetensors"]), MODEL)


def test_a_missing_shard_is_named(server):
    files = shards()
    del files["pytorch_model-00002-of-00002.bin"]
    problem = server.put("r/v", tar.dumps(files), 409).json()
    assert problem["code"] == "missing_files" and "00002-of-00002.bin" in problem["detail"]


def test_pickles_do_not_stand_for_a_rank_s_weights(server):
    for rank, data in enumerate((PICKLE, OTHER_PICKLE)):
        server.put(f"r/v/files/rank_{rank}/rng_state.pth", data)
    assert server.post("r/v/commit?ranks=2", 409).json()["missing_ranks"] == [0, 1]
    server.put_ranks("r/v", [MODEL, MODEL])
    server.put("r/v/files/rank_1/extra.pt", OTHER_PICKLE)
    server.post("r/v/commit?ranks=2", 201)
    assert_identical(server.weights("r/v"), MODEL)


def test_a_layout_joins_the_pickles_of_ranks(server):
    server.put_layout("rows", {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": ["tp"]}]})
    for rank in range(2):
        share = {name: np.split(array, 2)[rank] for name, array in MODEL.items()}
        server.put(f"r/v/files/rank_{rank}/model.pt", torch_files.dumps(share))
    server.post("r/v/commit?layout=rows&ranks=2", 201)
    assert_identical(server.weights("r/v"), MODEL)


def test_more_pickles_than_a_version_has_models_still_commit(server):
    state = torch_files.dumps({"cpu": patterned("cpu", (4,), "U8")})
    files = {f"rng_state_{rank}.pth": state for rank in range(4100)}
    manifest = server.put("r/v", tar.dumps(files | {"z.pt": PICKLE}), 201).json()
    assert set(warning_codes(manifest)) == {"file_not_used"}
    assert_identical(server.weights("r/v"), MODEL)


def test_a_hub_cache_gives_the_pickle_under_its_name(server):
    stream, blob = io.BytesIO(), f"blobs/{hashlib.sha256(PICKLE).hexdigest()}"
    with tarfile.open(fileobj=stream, mode="w") as archive:
        file, link = tarfile.TarInfo(blob), tarfile.TarInfo("snapshots/a/pytorch_model.bin")
        file.size, link.type, link.linkname = len(PICKLE), tarfile.LNKTYPE, blob
        archive.addfile(file, io.BytesIO(PICKLE))
        archive.addfile(link)
    assert len(server.put("r/v", stream.getvalue(), 201).json()["models"]) == 1
    assert_identical(server.weights("r/v"), MODEL)


def test_the_hub_still_has_a_pickle_under_its_own_name(server):
    server.put("r/v", tar.dumps({"config.json": b"{}", "pytorch_model.bin": PICKLE}))
    assert server.get("/hub/r/resolve/v/pytorch_model.bin").content == PICKLE


def test_latest_passes_over_a_lone_optimizer_but_not_over_an_unread_pickle(server):
    server.put("r/model", PICKLE)
    server.put("r/state", tar.dumps({"optimizer.pt": OTHER_PICKLE}))
    assert server.get("r/latest").json()["version"] == "model"
    server.put("r/unread", tar.dumps({"model.pt": UNREAD["deflated"][0]}))
    assert server.get("r/latest").json()["version"] == "unread"


@pytest.mark.parametrize("damage", ["flipped bit", "legacy, cut"])
def test_a_damaged_pickle_does_not_replace_one_that_was_not_read(server, damage):
    server.put("/v1/retention/r", json={"keep_last": 1})
    server.put("r/good", tar.dumps({"model.pt": UNREAD["pickle last"][0]}))
    server.put("r/damaged", tar.dumps({"model.pt": UNREAD[damage][0]}))
    assert server.committed("r") == ["damaged", "good"]
    server.put("r/next", PICKLE)
    assert server.committed("r") == ["next"]


def test_a_pickle_that_was_stored_unread_is_still_the_same_bytes(launch, tmp_path):
    archives.unpack(ROOT / "tests/fixtures/unread_pickle/store.tar.gz", tmp_path)
    server = launch("--open-ttl", "876000h", home=tmp_path, backend=backends.LOCAL)
    data = server.get("r/v/files/model.pt").content
    for version in ("r/v", "r/open"):
        assert server.put(f"{version}/files/model.pt", data, 200).json()["format"] == "other"
    server.put("r/v/files/model.pt", with_flipped_bit(), 409)
    assert server.put("r/v", tar.dumps({"model.pt": data}), 200).json()["models"] == []
    server.get("r/v/weights.safetensors", 409)
    server.put("r/v?replace=true", tar.dumps({"model.pt": data}), 201)
    assert_identical(server.weights("r/v"), MODEL)
    blobs.assert_sound(server)
