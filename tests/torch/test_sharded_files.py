"""Folders that PyTorch's own distributed writer saved, uploaded as they are."""

from pathlib import Path

import numpy as np
import pytest

from support import programs, st, tar
from support.tensors import assert_identical, patterned, patterned_model

SHAPES = {"uneven": (10, 3), "short": (5,), "single": (1, 4), "grid": (7, 5), "halves": (9, 2)}
WHOLE = patterned_model(SHAPES) | {
    "columns": patterned("columns", (3, 13), "BF16"),
    "copied": patterned("copied", (6,), "I64"),
    "plain": patterned("plain", (2, 2)),
    "step": np.array(12),
}


@pytest.fixture(scope="module")
def saved(shared_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "whole.safetensors").write_bytes(st.dumps(WHOLE))
    programs.run_gloo_ranks(shared_server, folder, 4, Path(__file__).with_name("sharded_ranks.py"))
    return folder


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["one_file", "two_files"])
def test_the_shards_merge_and_each_rank_gets_its_own_back(shared_server, saved, name):
    manifest = shared_server.put(f"r/{name}?ranks=4", tar.dumps(files_of(saved / name)), 201).json()
    assert (manifest["source"]["kind"], manifest["values"]) == ("pytorch", {"step": 12})
    assert manifest["warnings"] == []
    assert_identical(shared_server.weights(f"r/{name}"), WHOLE)
    for rank in range(4):
        own = st.loads((saved / f"own_{rank}.safetensors").read_bytes())
        # Of ranks with equal slices, even empty ones, only one saves, and nothing names the others.
        del own["halves"], own["single"]
        query = f"layout=source&rank={rank}&exclude=halves&exclude=single"
        assert_identical(shared_server.weights(f"r/{name}", query), own)


@pytest.mark.parametrize("name", ["one_file", "two_files"])
def test_no_file_can_be_lost_unnoticed(shared_server, saved, name):
    files = files_of(saved / name)
    assert len(files) >= 4
    for lost in files:
        rest = {path: content for path, content in files.items() if path != lost}
        shared_server.put("r/short?ranks=4&dry_run=true", tar.dumps(rest), 409)
