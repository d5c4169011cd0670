"""Run as: transformers_ranks.py URL FOLDER KIND...

Two ranks load each model from its folder and from the server, and the first prints what they found.
"""

import json
import multiprocessing
import os
import sys
from collections import Counter
from unittest import mock

import torch
from torch.distributed.tensor import DTensor
from transformers.distributed import DistributedConfig

import ckptd.transformers
from ckptd.lazy import Source
from support import model_types


def held(model):
    state = model.state_dict().items()
    return {name: part.to_local() if isinstance(part, DTensor) else part for name, part in state}


def compare(client, folder, kind, reference):
    loader, sizes, fetch = model_types.auto_class(kind), Counter(), Source.fetch

    def counted(self, slices, buffer):
        sizes.update({part: part.size for part in slices})
        return fetch(self, slices, buffer)

    with mock.patch.object(Source, "fetch", counted):
        options = {"client": client, "distributed_config": DistributedConfig(tp_size=2)}
        ours = ckptd.transformers.from_pretrained(loader, reference, **options)
    stock = loader.from_pretrained(folder, distributed_config=DistributedConfig(tp_size=2))
    actual, expected = held(ours), held(stock)
    return {
        "equal": actual.keys() == expected.keys()
        and all(torch.equal(actual[name], expected[name]) for name in expected),
        "fetched": sizes.total(),
        "held": sum(part.nbytes for part in expected.values()),
    }


def rank_main(rank, url, home, kinds):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", f"file://{home}/store", rank=rank, world_size=2)
    client = ckptd.Client(url)
    found = {kind: compare(client, f"{home}/{kind}", kind, f"{kind}/latest") for kind in kinds}
    # As if a name had moved between the two ranks' requests.
    found["moved"] = compare(client, f"{home}/{kinds[0]}", kinds[0], f"{kinds[rank]}/latest")
    results = [None, None]
    torch.distributed.all_gather_object(results, found)
    if rank == 0:
        print(json.dumps(results), flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    url, home, *kinds = sys.argv[1:]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        ranks = [pool.apply_async(rank_main, (rank, url, home, kinds)) for rank in range(2)]
        for rank in ranks:
            rank.get(300)
