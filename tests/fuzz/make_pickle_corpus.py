"""Writes the seeds of corpus/pickle. Run it with a Python that has PyTorch."""

import argparse
import collections
import contextlib
import io
import pickle
import tempfile
import zipfile
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp


def saved_pickle(value, protocol):
    file = io.BytesIO()
    torch.save(value, file, pickle_protocol=protocol)
    return zipfile.ZipFile(file).read("archive/data.pkl")


def main():
    table, loop = torch.arange(12.0).reshape(3, 4), []
    loop += [loop, table]
    values = {
        "views": collections.OrderedDict(a=table, b=table.T[1:], c=table[0].expand(2, 4)),
        "kinds": {
            0: torch.nn.Parameter(table),
            "f8": torch.zeros(2, dtype=torch.float8_e4m3fn),
            "refused": [table.to_sparse(), table.to("meta"), table._neg_view()],
        },
        "plain": (argparse.Namespace(x=table), {1, 2}, frozenset(), b"b", 2**70, -1.5, None, loop),
    }
    seeds = {
        f"{name}-{p}": saved_pickle(value, p) for name, value in values.items() for p in (2, 5)
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        dcp.save({"w": table, "step": 1}, checkpoint_id="saved", no_dist=True)
        metadata = pickle.loads(Path("saved/.metadata").read_bytes())
    metadata.storage_meta = None  # It is random.
    seeds["metadata"] = pickle.dumps(metadata, 4)
    corpus = Path(__file__).parent / "corpus/pickle"
    corpus.mkdir(exist_ok=True)
    for name, content in seeds.items():
        (corpus / name).write_bytes(content)


if __name__ == "__main__":
    main()
