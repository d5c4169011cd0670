"""A tar that cannot commit by itself joins the open attempt, if one folder can hold both."""

import numpy as np
import pytest

from support import ckpt, tar
from support.tensors import patterned_model

NET = patterned_model({"w": (24, 4)})
ROWS = {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": ["tp"]}]}
COMMIT = "attempt=a&layout=rows&ranks=2"


def tar_of(rank, *side_files):
    weights = ckpt.dumps({name: np.split(whole, 2)[rank] for name, whole in NET.items()})
    return tar.dumps({f"rank_{rank}/a.ckpt": weights} | dict.fromkeys(side_files, b"text"))


def paths(server):
    return [file["path"] for file in server.get("r/v?attempt=a").json()["files"]]


@pytest.mark.parametrize("first, second", [("logs", "logs/x/a.txt"), ("logs/x/a.txt", "logs")])
def test_two_tars_cannot_make_a_path_both_a_file_and_a_folder(server, first, second):
    server.put_layout("rows", ROWS)
    server.put(f"r/v?{COMMIT}", tar_of(0, first), 409)
    problem = server.put(f"r/v?{COMMIT}", tar_of(1, second), 409).json()
    assert problem["code"] == "path_clash" and "'logs'" in problem["detail"]
    assert paths(server) == [first, "rank_0/a.ckpt"]

    server.put(f"r/v?{COMMIT}", tar_of(1, "logs.txt", "logs0"), 201)
    assert paths(server) == sorted([first, "logs.txt", "logs0", "rank_0/a.ckpt", "rank_1/a.ckpt"])


def test_replace_drops_the_open_attempt_that_is_in_the_way(server):
    server.put_layout("rows", ROWS)
    server.put(f"r/v?{COMMIT}", tar_of(0, "logs"), 409)
    problem = server.put(f"r/v?{COMMIT}&replace=true", tar_of(1, "logs/a.txt"), 409).json()
    assert problem["code"] == "missing_ranks"
    assert paths(server) == ["logs/a.txt", "rank_1/a.ckpt"]
