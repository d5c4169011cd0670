"""How a running job has cut its parameters, from its strategy file and its compiled network."""

import gc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mindspore
from mindspore import communication

from ckptd.client import PathLike
from ckptd.strategy import Strategy


def _layouts_of_jit() -> dict[str, Any]:
    """A network that `jit` compiled keeps no layouts. This is where save_checkpoint finds them."""
    return dict(mindspore.train.serialization._get_parameter_layout())


def _is_wrapper(cell: Any) -> bool:
    """MindSpore itself knows AutoParallel by this name, and older releases lack the class."""
    return type(cell).__name__ == "AutoParallel"


def _wrapper_around(parameters: Mapping[str, Any]) -> Any:
    """A network does not refer to the AutoParallel that cut it, so the live objects are asked."""
    for wrapper in filter(_is_wrapper, gc.get_objects()):
        if any(parameters.get(held.name) is held for held in wrapper.get_parameters()):
            return wrapper
    return None


def slices_of(strategy: Strategy, rank: int, parameters: Mapping[str, Any]) -> dict[str, str]:
    shapes = {name: parameter.shape for name, parameter in parameters.items()}
    return {name: strategy.slice_of(rank, name, shapes) for name in parameters}


class StrategyFinder:
    """It reads the strategy files, and looks for the AutoParallel, only once."""

    def __init__(self, path: PathLike | None, rank: int, ranks: int) -> None:
        self._path, self._rank, self._ranks = path, rank, ranks
        self._files = Strategy()
        self._wrapper: Any = None

    def find(self, networks: Sequence[Any], parameters: Mapping[str, Any]) -> Strategy:
        context = mindspore.get_auto_parallel_context
        # Compiling a parallel network marks every parameter, also those that it leaves whole.
        marked = self._ranks > 1 and any(parameter.sliced for parameter in parameters.values())
        cells = [cell for network in networks for _, cell in network.cells_and_names()]
        wrapper = next(filter(_is_wrapper, cells), None)
        by_context = "auto_parallel" in context("parallel_mode")
        if wrapper is None and marked and not by_context:
            if self._wrapper is None:
                self._wrapper = _wrapper_around(parameters)
            wrapper = self._wrapper
        compiled: dict[str, Any] = {}
        for cell in [*networks] if wrapper is None else [*networks, wrapper]:
            compiled |= cell.parameter_layout_dict
        if marked and not compiled:
            compiled = _layouts_of_jit()
        path = self._path
        # MindFormers names a strategy file for every job, but only a parallel one writes it.
        if not path and (by_context or marked or compiled):
            path = context("strategy_ckpt_config")["save_file"]
        if not path and wrapper is not None and (marked or compiled):
            path = wrapper._save_strategy_file_path
        if path and not self._files:
            self._files = Strategy(Path(path))
        shapes = {name: parameter.shape for name, parameter in parameters.items()}
        strategy = self._files.completed(self._rank, compiled, shapes, communication.get_group_size)
        sharded = by_context or (marked and wrapper is not None)
        if sharded and not strategy and not compiled:
            raise ValueError("this network is sharded: pass strategy=, the file that its job saves")
        return strategy
