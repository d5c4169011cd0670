"""Which of a network's parameters a rank saves, and of what kind each is."""

from collections.abc import Sequence
from typing import Any

import mindspore

STATISTICS = ("moving_mean", "moving_variance", "running_mean", "running_var")


def _stages_by_name(networks: Sequence[Any]) -> dict[str, set[int]]:
    """The pipeline stages that the networks' cells and parameters are assigned to."""
    stages: dict[str, set[int]] = {}
    for cell in (cell for network in networks for _, cell in network.cells_and_names()):
        stage = getattr(cell, "pipeline_stage", None)
        for parameter in cell.get_parameters(expand=stage is not None):
            if assigned := parameter._pipeline_stage_list + ([] if stage is None else [stage]):
                stages.setdefault(parameter.name, set()).update(assigned)
    return stages


def own_parameters(networks: Sequence[Any], rank: int, ranks: int) -> dict[str, Any]:
    """Without those that other pipeline stages hold.

    Compiling leaves those unmarked, and either uninitialised or with their first values.
    """
    own: dict[str, Any] = {}
    for network in networks:
        if not network.parameter_layout_dict:
            network.init_parameters_data()
        for parameter in network.get_parameters():
            if parameter.param_info.is_pipeline_shared_param or parameter.has_init:
                continue
            if own.setdefault(parameter.name, parameter) is not parameter:
                raise ValueError(
                    f"two parameters are named {parameter.name}; "
                    "tell their networks apart with update_parameters_name(prefix)"
                )
    if not any(one.sliced for one in own.values()) or not (stages := _stages_by_name(networks)):
        return own
    stage = rank * (1 + max(map(max, stages.values()))) // ranks

    def is_own(name: str) -> bool:
        # Optimizer state is named PREFIX.WEIGHT, and lies with its weight.
        assigned = stages.get(name) or stages.get(name.partition(".")[2])
        return own[name].sliced or not assigned or stage in assigned

    return {name: parameter for name, parameter in own.items() if is_own(name)}


def is_trained(parameter: Any) -> bool:
    """Counters are often left with the default of `requires_grad`, but they are integers."""
    return bool(parameter.requires_grad) and "Float" in str(parameter.dtype)


def running_statistics(network: Any) -> list[str]:
    """The layers of `nn` and of `mint.nn` share no base class, only this part of their names."""
    held = (
        getattr(cell, attribute, None)
        for _, cell in network.cells_and_names()
        if any("BatchNorm" in kind.__name__ for kind in type(cell).__mro__)
        for attribute in STATISTICS
    )
    return [one.name for one in held if isinstance(one, mindspore.Parameter)]


def is_epoch_counter(parameter: Any) -> bool:
    return "epoch" in parameter.name.rpartition(".")[2] and bool(parameter.size == 1)
