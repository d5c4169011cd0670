"""The processes of a torch.distributed job, or the only process, acting together."""

from collections.abc import Callable
from typing import TypeVar

import torch.distributed as dist

from ckptd import clock, hook
from ckptd.client import Client, Json
from ckptd.errors import Error
from ckptd.saver import Saver

T = TypeVar("T")


def size() -> int:
    return int(dist.get_world_size()) if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return int(dist.get_rank()) if size() > 1 else 0


def gather(action: Callable[[], T]) -> list[T]:
    """Every process must call it, and gets the results of all. If one fails, all of them raise,
    so that none is left waiting."""
    if size() == 1:
        return [action()]
    outcomes = [(None, "")] * size()
    try:
        result = action()
    except Exception as error:
        dist.all_gather_object(outcomes, (None, f"process {rank()} failed: {error}"))
        raise
    dist.all_gather_object(outcomes, (result, ""))
    for _, failure in outcomes:
        if failure:
            raise Error(failure)
    return [result for result, _ in outcomes]  # type: ignore[misc]


def from_first(action: Callable[[], T]) -> T:
    """Only the first process runs the action, and all get its result."""
    return gather(lambda: [action()] if rank() == 0 else [])[0][0]


def find_start(client: Client, saver: Saver, run: str, version: str) -> Json | None:
    """The manifest that all processes resume from, once the last launch's saves have gone out."""
    gather(saver.finish_leftovers)
    # A save whose last files have just come from another machine is committed in this round.
    gather(saver.wait_for_round)
    start, newest = from_first(lambda: (hook.find_start(client, run, version), clock.newest(run)))
    clock.move_to(run, newest)
    return start
