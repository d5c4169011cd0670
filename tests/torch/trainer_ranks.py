"""A process of a Trainer job: trainer_ranks.py FUNCTION"""

import os
import runpy
import sys

import torch.distributed as dist

from support import gloo, killing
from support.server import ROOT


def train(run, folder):
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    runpy.run_path(str(ROOT / "examples/train_transformers.py"))["main"](run)


def first_launches():
    """One job shares its folder and never stops. The other has a folder for each process, as on
    machines with no common disk, and is killed."""
    train("unbroken", "shared")
    killing.die_at(6, "committed", before=dist.barrier)
    train("r", f"../first-{dist.get_rank()}")


def second_launch():
    train("r", f"second-{os.environ['RANK']}")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    dist.barrier()
    dist.destroy_process_group()
    gloo.let_threads_finish()
