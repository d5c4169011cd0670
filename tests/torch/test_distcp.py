"""PyTorch writes distributed checkpoints, and its own reader judges what ckptd makes of them."""

import dataclasses
import io
import itertools
import pickle
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.default_planner import create_default_global_save_plan
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType

import ckptd
from ckptd.torch import StorageReader
from support import programs

RANKS = Path(__file__).with_name("storage_ranks.py")
DTYPES = [torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool]
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def laid_out(chunk, rng):
    """The same values, with the dimensions in any order in memory."""
    order = rng.sample(range(chunk.ndim), chunk.ndim)
    back = [order.index(dim) for dim in range(chunk.ndim)]
    return chunk.permute(order).clone(memory_format=torch.contiguous_format).permute(back)


def boxes(shape, rng):
    """A grid of uneven boxes, and at times an empty one past its end, as FSDP2 leaves."""
    edges = [sorted({0, size, *(rng.randint(0, size) for _ in range(2))}) for size in shape]
    spans = [list(itertools.pairwise(each)) or [(0, 0)] for each in edges]
    yield from itertools.product(*spans)
    if shape and shape[0] and rng.random() < 0.3:
        yield ((shape[0], shape[0]), *((0, size) for size in shape[1:]))


def write(folder, tensors, values, rng, ranks=3, **options):
    """Deals the chunks out to ranks, for each of which PyTorch's writer runs."""
    items, data = [[] for _ in range(ranks)], {}
    for name, tensor in tensors.items():
        for box in boxes(tensor.shape, rng):
            chunk = tensor[tuple(slice(*span) for span in box)]
            offsets = torch.Size(start for start, _ in box)
            place = dcp.ChunkStorageMetadata(offsets, chunk.shape)
            about = TensorWriteData(place, TensorProperties(tensor.dtype), tensor.shape)
            index = MetadataIndex(name, offsets)
            data[index] = laid_out(chunk, rng)
            rng.choice(items).append(dcp.WriteItem(index, WriteItemType.SHARD, tensor_data=about))
    for name, value in values.items():
        torch.save(value, data.setdefault(MetadataIndex(name), io.BytesIO()))
        rng.choice(items).append(dcp.WriteItem(MetadataIndex(name), WriteItemType.BYTE_IO))
    plans, metadata = create_default_global_save_plan([dcp.SavePlan(each) for each in items])
    paths = {name: (name,) for name in (*tensors, *values)}
    writer = dcp.FileSystemWriter(folder, sync_files=False, **options)
    planner = SimpleNamespace(resolve_data=lambda item: data[item.index])
    plans = writer.prepare_global_plan([writer.prepare_local_plan(plan) for plan in plans])
    results = [writer.write_data(plan, planner).wait() for plan in plans]
    writer.finish(dataclasses.replace(metadata, planner_data=paths), results)


def random_tensors(rng):
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    shapes = [[rng.randint(1, 7) for _ in range(rng.randint(0, 4))] for _ in range(8)]
    return {
        f"layers.{number}.weight": torch.randint(0, 250, shape, generator=generator)
        .remainder(2 if (dtype := rng.choice(DTYPES)) == torch.bool else 250)
        .to(dtype)
        for number, shape in enumerate([*shapes, [0, 3], [700, 900]])
    }


def served(server, reference, query=""):
    return safetensors.torch.load(server.get(f"{reference}/weights.safetensors{query}").content)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.fixture
def client(server):
    with ckptd.Client(server.url) as client:
        yield client


@pytest.fixture
def saved(tmp_path):
    rng = random.Random(1)
    tensors, folder = random_tensors(rng), tmp_path / "saved"
    write(folder, tensors, {"step": 7}, rng)
    return SimpleNamespace(folder=folder, tensors=tensors, rng=rng)


@pytest.mark.parametrize("seed", range(6))
def test_random_chunks_give_what_dcp_to_torch_save_gives(server, client, tmp_path, seed):
    rng, folder = random.Random(seed), tmp_path / "saved"
    values = {"step": seed, "pair": (torch.ones(2), "text")}
    options = [{}, {"thread_count": 2}, {"single_file_per_rank": False}][seed % 3]
    write(folder, random_tensors(rng), values, rng, ranks=seed + 1, **options)
    dcp_to_torch_save(folder, tmp_path / "whole.pt")
    expected = {k: v for k, v in torch.load(tmp_path / "whole.pt").items() if k not in values}

    manifest = client.push(folder, "r/v")
    assert manifest["warnings"] == []
    assert (manifest["source"]["kind"], manifest["source"]["found_in"]) == ("distcp", ".metadata")
    assert_same(served(server, "r/v"), expected)
    server.restart()
    state = {name: torch.zeros_like(tensor) for name, tensor in expected.items()}
    state |= dict.fromkeys(values)
    dcp.load(state, storage_reader=StorageReader("r/v", client=ckptd.Client(server.url)))
    assert (state.pop("step"), state.pop("pair")[1]) == (seed, "text")
    assert_same(state, expected)


def test_fsdp2_resumes_from_its_folder_on_another_number_of_ranks(server, client, tmp_path):
    programs.run_gloo_ranks(server, tmp_path, 3, RANKS, "save_files")
    assert client.push(tmp_path / "folder", "r/sync")["source"]["ranks"] == 3
    expected = safetensors.torch.load_file(tmp_path / "expected.safetensors")
    assert_same(served(server, "r/sync"), expected)
    programs.run_gloo_ranks(server, tmp_path, 2, RANKS, "load")


def test_values_far_into_a_file_are_read(client, tmp_path):
    state = {"a": "x" * 3_000_000, "b": 5, "c": "y" * 3_000_000, "d": 6, "w": torch.ones(2)}
    dcp.save(state, checkpoint_id=tmp_path / "saved")
    client.push(tmp_path / "saved", "r/v")
    loaded = {"b": 0, "d": 0}
    dcp.load(loaded, storage_reader=StorageReader("r/v", client=client))
    assert loaded == {"b": 5, "d": 6}


def test_megatrons_common_state_is_a_model_of_its_own(server, client, saved):
    torch.save({"iteration": 2, "rng": torch.arange(4)}, saved.folder / "common.pt")
    models = client.push(saved.folder, "r/v")["models"]
    assert [(model["name"], model["main"]) for model in models] == [
        ("model", True),
        ("common", False),
    ]
    assert_same(served(server, "r/v"), saved.tensors)
    assert_same(served(server, "r/v", "?model=common"), {"rng": torch.arange(4)})


def test_the_optimizers_folder_is_not_the_main_model(server, client, tmp_path):
    dcp.save({"w": torch.ones(2)}, checkpoint_id=tmp_path / "job/pytorch_model_fsdp_0")
    dcp.save({"m": torch.zeros(2), "lr": 0.5}, checkpoint_id=tmp_path / "job/optimizer_0")
    client.push(tmp_path / "job", "r/v")
    assert_same(served(server, "r/v"), {"w": torch.ones(2)})
    state = {"lr": 0}
    dcp.load(state, storage_reader=StorageReader("r/v", client=client, model="optimizer_0"))
    assert state == {"lr": 0.5}


def test_files_left_by_a_save_on_more_ranks_are_not_used(server, client, saved):
    tensors = random_tensors(saved.rng)
    with pytest.warns(UserWarning, match="existing checkpoint"):
        write(saved.folder, tensors, {}, saved.rng, ranks=2)
    [warning] = client.push(saved.folder, "r/v")["warnings"]
    assert "__2_0.distcp" in warning["detail"]
    assert_same(served(server, "r/v"), tensors)


def cut_between_archives(path):
    data = path.read_bytes()
    path.write_bytes(data[: data.rindex(b"PK\5\6", 0, -22) + 22])


def swap_with_rank_0(path):
    path.write_bytes(path.with_name("__0_0.distcp").read_bytes())


def remove_all_parts(path):
    for part in path.parent.glob("*.distcp"):
        part.unlink()


@pytest.mark.parametrize(
    "name, harm, code",
    [
        (".metadata", Path.unlink, "missing_files"),
        ("__1_0.distcp", Path.unlink, "missing_files"),
        ("__1_0.distcp", remove_all_parts, "missing_files"),
        ("__1_0.distcp", cut_between_archives, "incomplete"),
        ("__1_0.distcp", lambda path: path.write_bytes(b""), "incomplete"),
        ("__1_0.distcp", swap_with_rank_0, "incomplete"),
    ],
)
def test_a_folder_that_is_not_whole_is_refused_by_the_files_name(client, saved, name, harm, code):
    harm(saved.folder / name)
    with pytest.raises(ckptd.ServerError, match=name) as refusal:
        client.push(saved.folder, "r/v")
    assert refusal.value.code == code
    assert client.push(saved.folder, "r/kept", allow_missing="tensors")["models"] == []


def change_metadata(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def mark_compressed(metadata):
    for info in metadata.storage_data.values():
        info.transform_descriptors = ["stream.zstd/1"]


def leave_a_hole(metadata):
    metadata.state_dict_metadata["layers.9.weight"].chunks.pop(0)


def repeat_a_chunk(metadata):
    chunks = metadata.state_dict_metadata["layers.9.weight"].chunks
    chunks[1] = chunks[0]


def test_chunks_that_overlap_are_refused(client, saved):
    change_metadata(saved.folder, repeat_a_chunk)
    with pytest.raises(ckptd.ServerError, match=r"'layers\.9\.weight' that overlap"):
        client.push(saved.folder, "r/v")


@pytest.mark.parametrize(
    "harm, words",
    [
        (lambda folder: change_metadata(folder, mark_compressed), "stream.zstd/1"),
        (lambda folder: change_metadata(folder, leave_a_hole), "layers.9.weight"),
        (lambda folder: (folder / ".metadata").rename(folder / "__0.metadata"), "__0.metadata"),
        (lambda folder: (folder / ".metadata").write_bytes(b"\x80\4}"), ".metadata: the pickle"),
    ],
)
def test_a_folder_that_cannot_be_read_is_kept_without_a_model(client, saved, harm, words):
    harm(saved.folder)
    manifest = client.push(saved.folder, "r/v")
    assert manifest["models"] == []
    assert any(words in warning["detail"] for warning in manifest["warnings"])


def test_parts_in_the_safetensors_format_are_kept_without_a_model(client, tmp_path):
    form = SerializationFormat.SAFETENSORS
    writer = dcp.FileSystemWriter(tmp_path / "saved", serialization_format=form)
    dcp.save({"w": torch.ones(9), "step": 1}, storage_writer=writer)
    manifest = client.push(tmp_path / "saved", "r/v")
    assert manifest["models"] == []
    assert any("__0_0.distcp" in warning["detail"] for warning in manifest["warnings"])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.mkdir, (self.path,)


def test_loading_tensors_runs_nothing_of_the_metadata(client, saved, tmp_path):
    trace = tmp_path / "it-ran"
    change_metadata(saved.folder, lambda metadata: setattr(metadata, "storage_meta", Trap(trace)))
    client.push(saved.folder, "r/v")
    state = {name: torch.zeros_like(tensor) for name, tensor in saved.tensors.items()}
    dcp.load(state, storage_reader=StorageReader("r/v", client=client))
    assert_same(state, saved.tensors)
    assert not trace.exists()
