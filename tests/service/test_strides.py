"""Every reader of a tensor that PyTorch saved as a view: transposed, gapped or expanded."""

import numpy as np
import pytest

from support import st, tar, torch_files
from support.patches import assert_is_patch
from support.server import warning_codes
from support.tensors import assert_identical, patterned

STORAGE, CUBE = patterned("storage", (1500, 1500)), patterned("cube", (6, 3, 4, 40))
VIEWS = {
    "plain": STORAGE,
    "turned": STORAGE.T,
    "rows": STORAGE[3:1403],
    "columns": STORAGE[:, 1::250],
    "channels_last": CUBE.transpose(0, 3, 1, 2),
    "expanded": np.broadcast_to(STORAGE[:8, 5:6], (8, 6)),
}
DENSE = {name: np.ascontiguousarray(view) for name, view in VIEWS.items()}
COLUMNS = {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": [None, "tp"]}]}


@pytest.fixture(scope="module")
def served(shared_server):
    shared_server.put("r/views", torch_files.dumps(VIEWS))
    shared_server.put("r/dense", st.dumps(DENSE))
    shared_server.put_layout("columns", COLUMNS)
    return shared_server


@pytest.mark.parametrize(
    "view",
    [
        "weights.safetensors?dtype=bf16",
        "weights.safetensors?layout=columns&rank=1",
        "weights.safetensors?layout=source&rank=0",
        "tensors/turned?slice=7:900,11:",
        "tensors/channels_last?slice=1:,30:,:,2",
        "stats",
    ],
)
def test_a_view_gives_what_its_dense_copy_gives(served, view):
    ours, theirs = (served.get(f"r/{version}/{view}") for version in ("views", "dense"))
    if view == "stats":
        pairs = zip(ours.json()["tensors"], theirs.json()["tensors"], strict=True)
        assert all(our == pytest.approx(their) for our, their in pairs)
    elif view.startswith("weights"):
        assert_identical(st.loads(ours.content), st.loads(theirs.content))
    else:
        assert ours.content == theirs.content


def test_ranges_of_a_transposed_tensor(served):
    for start, end in ((1, 6), (8_388_001, 8_999_000), (5999, 8_999_999)):
        reply = served.get("r/views/tensors/turned", 206, headers={"Range": f"bytes={start}-{end}"})
        assert reply.content == DENSE["turned"].tobytes()[start : end + 1]


def test_diff_and_patch_go_by_values_and_not_by_storage(served):
    assert served.get("r/views/diff?against=r/dense").json()["unchanged"] == len(VIEWS)
    swapped = VIEWS | {"plain": VIEWS["turned"], "turned": VIEWS["plain"]}
    served.put("r/swapped", torch_files.dumps(swapped))
    assert served.get("r/swapped/diff?against=r/views").json()["changed"] == ["plain", "turned"]
    patch = served.get("r/swapped/patch.safetensors?against=r/views").content
    assert_is_patch(patch, DENSE, DENSE | {"plain": DENSE["turned"], "turned": DENSE["plain"]})


def test_a_file_is_converted_on_its_own(served):
    files = tar.loads(served.get("r/views/files.tar?format=safetensors").content)
    assert list(files) == ["model.safetensors"]
    assert_identical(st.loads(files["model.safetensors"]), DENSE)
    assert "format=safetensors" in served.get("r/views/files.tar?dtype=f16", 422).json()["detail"]


def commit_ranks(server, ranks, layout):
    for rank, tensors in enumerate(ranks):
        server.put(f"r/v/files/rank_{rank}/model.pt", torch_files.dumps(tensors))
    manifest = server.post(f"r/v/commit?layout={layout}&ranks={len(ranks)}", 201).json()
    server.stop()
    server.start()
    return warning_codes(manifest)


def stored_otherwise(array):
    """The same values as they are, transposed in memory, and inside a larger storage."""
    return [array, np.asfortranarray(array), np.concatenate([array + 1, array])[len(array) :]]


def test_copies_with_equal_values_are_equal_however_they_lie(server):
    weight = patterned("w", (300, 400))
    assert not commit_ranks(server, [{"w": w} for w in stored_otherwise(weight)], "replicated")
    for query in ("", "layout=source&rank=1", "layout=source&rank=2"):
        assert_identical(server.weights("r/v", query), {"w": weight})


def test_copies_that_differ_in_their_last_element_are_noticed(server):
    weight = patterned("w", (300, 400))
    other = np.asfortranarray(weight)
    other[-1, -1] += 1
    assert "replicas_differ" in commit_ranks(server, [{"w": weight}, {"w": other}], "replicated")
    assert server.get("r/v/weights.safetensors", 409).json()["code"] == "replicas_differ"


def test_slices_may_each_lie_otherwise(server):
    weight = patterned("w", (30, 40))
    left, right = (half.copy() for half in np.split(weight, 2, axis=1))
    server.put_layout("columns", COLUMNS)
    assert not commit_ranks(server, [{"w": left}, {"w": np.asfortranarray(right)}], "columns")
    assert_identical(server.weights("r/v"), {"w": weight})


def test_whole_tensors_that_lie_otherwise_do_not_pass_for_slices(server):
    server.put_layout("columns", COLUMNS)
    ranks = [{"w": w} for w in stored_otherwise(patterned("w", (30, 40)))[1:]]
    assert "looks_unsplit" in commit_ranks(server, ranks, "columns")
    assert server.get("r/v/weights.safetensors", 409).json()["code"] == "looks_unsplit"
