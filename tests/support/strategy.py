"""MindSpore strategies: what each rank holds under one, worked out with numpy, and their files."""

import json
import math
from dataclasses import dataclass

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

_SCHEMA = """
name: "strategy_for_tests.proto" package: "tests"
message_type { name: "Numbers"
  field { name: "dim" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Stage"
  field { name: "stage" number: 1 label: LABEL_REQUIRED type: TYPE_UINT32 } }
message_type { name: "Operator"
  field { name: "name" number: 1 label: LABEL_REQUIRED type: TYPE_STRING }
  field { name: "place" number: 2 label: LABEL_REQUIRED type_name: ".tests.Stage" } }
message_type { name: "Cut"
  field { name: "dev_matrix" number: 1 label: LABEL_REPEATED type_name: ".tests.Numbers" }
  field { name: "tensor_map" number: 2 label: LABEL_REPEATED type_name: ".tests.Numbers" }
  field { name: "rows" number: 3 label: LABEL_REPEATED type_name: ".tests.Numbers" }
  field { name: "offsets" number: 4 label: LABEL_REPEATED type_name: ".tests.Numbers" }
  field { name: "field" number: 5 label: LABEL_REQUIRED type: TYPE_INT32 }
  field { name: "step" number: 6 label: LABEL_OPTIONAL type: TYPE_INT32 }
  field { name: "size" number: 7 label: LABEL_OPTIONAL type: TYPE_INT32 } }
message_type { name: "Parameter"
  field { name: "name" number: 1 label: LABEL_REQUIRED type: TYPE_STRING }
  field { name: "cut" number: 2 label: LABEL_REQUIRED type_name: ".tests.Cut" } }
message_type { name: "Strategy"
  field { name: "saves" number: 1 label: LABEL_REQUIRED type: TYPE_UINT32 }
  field { name: "operators" number: 2 label: LABEL_REPEATED type_name: ".tests.Operator" }
  field { name: "parameters" number: 3 label: LABEL_REPEATED type_name: ".tests.Parameter" } }
message_type { name: "Group"
  field { name: "name" number: 1 label: LABEL_REQUIRED type: TYPE_STRING }
  field { name: "ranks" number: 2 label: LABEL_REQUIRED type_name: ".tests.Numbers" } }
message_type { name: "Groups"
  field { name: "groups" number: 1 label: LABEL_REPEATED type_name: ".tests.Group" }
  field { name: "restore" number: 2 label: LABEL_REQUIRED type_name: ".tests.Numbers" } }
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
StrategyFile = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("tests.Strategy"))
_Groups = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("tests.Groups"))


@dataclass(frozen=True)
class Cut:
    """One parameter's layout. A strategy is a dict of these by name.

    An entry of `tensor_map` is -1, a device axis counted from the right, or a tuple of axes.
    """

    dev_matrix: tuple
    tensor_map: tuple
    optimizer: int = 0  # The size of an optimizer group; -1 for all replicas.
    stages: tuple = (0,)
    rows: tuple = ()  # param_split_shape
    field: int = 0

    def nested_map(self):
        return [entry if isinstance(entry, tuple) else (entry,) for entry in self.tensor_map]

    def rank_grid(self):
        """The ranks of a stage, indexed by their share of each dimension and then by replica."""
        count = len(self.dev_matrix)
        named = [[count - 1 - m for m in entry if m >= 0] for entry in self.nested_map()]
        order = [axis for axes in named for axis in axes]
        order += [axis for axis in range(count) if axis not in order]
        ranks = np.arange(math.prod(self.dev_matrix)).reshape(self.dev_matrix).transpose(order)
        return ranks.reshape([math.prod(self.dev_matrix[a] for a in axes) for axes in named] + [-1])

    def optimizer_step(self):
        grid = self.rank_grid()
        replicas = grid.reshape(-1, grid.shape[-1])[0]
        if not self.optimizer or len(replicas) == 1:
            return 0
        return int(replicas[-1] - replicas[0]) // (len(replicas) - 1)

    def piece(self, value, rank):
        grid = self.rank_grid()
        *places, replica = np.argwhere(grid == rank)[0]
        if self.field:
            bands = np.split(value, self.field)
            return np.concatenate([np.split(band, grid.size)[rank] for band in bands])
        for dim, place in enumerate(places):
            cuts = np.cumsum(self.rows)[:-1] if self.rows and dim == 0 else grid.shape[dim]
            value = np.split(value, cuts, dim)[place]
        if self.optimizer_step():
            group = grid.shape[-1] if self.optimizer == -1 else self.optimizer
            value = np.split(value, group)[replica % group]
        return value.copy()


def stage_size(strategy):
    return math.prod(next(iter(strategy.values())).dev_matrix)


def stage_count(strategy):
    return 1 + max(max(cut.stages) for cut in strategy.values())


def rank_count(strategy):
    return stage_size(strategy) * stage_count(strategy)


def share(tensors, strategy, rank):
    """What one rank holds. Tensors that the strategy leaves out are whole on every rank."""
    stage, place = divmod(rank, stage_size(strategy))
    return {
        name: strategy[name].piece(value, place) if name in strategy else value
        for name, value in tensors.items()
        if name not in strategy or stage in strategy[name].stages
    }


def shares(tensors, strategy):
    return [share(tensors, strategy, rank) for rank in range(rank_count(strategy))]


def _listed(strategy, stage):
    prefixed = stage is None and stage_count(strategy) > 1
    for name, cut in strategy.items():
        for held_by in cut.stages:
            if stage in (None, held_by):
                yield (f"{held_by}-{name}" if prefixed else name), cut


def _offsets(cut):
    return [sum(cut.rows[:index]) for index in range(len(cut.rows))]


def as_protobuf(strategy, stage=None):
    """The file that a rank of `stage` writes or, with no stage, the merged file."""
    parameters = []
    for name, cut in _listed(strategy, stage):
        maps = [cut.tensor_map]
        if any(isinstance(entry, tuple) for entry in cut.tensor_map):
            maps = cut.nested_map() + ([()] if len(cut.tensor_map) == 1 else [])
        step = cut.optimizer_step()
        fields = {
            "dev_matrix": [{"dim": cut.dev_matrix}],
            "tensor_map": [{"dim": entry} for entry in maps],
            "rows": [{"dim": cut.rows}],
            "offsets": [{"dim": _offsets(cut)}],
            "field": cut.field,
            "step": step,
            "size": cut.optimizer if step else 0,
        }
        parameters.append({"name": name, "cut": fields})
    operators = [{"name": "Add_x", "place": {"stage": stage or 0}}]
    return StrategyFile(saves=1, operators=operators, parameters=parameters).SerializeToString()


def _expanded_shape(cut, shape):
    """A nested entry's dimension becomes one dimension per axis; the last takes what is left."""
    expanded = []
    for entry, length in zip(cut.nested_map(), shape, strict=True):
        major = [cut.dev_matrix[-1 - m] for m in entry[:-1]]
        expanded += [*major, length // math.prod(major)]
    return expanded


def as_json(strategy, stage=None, shapes=None):
    """The JSON form. Nested maps are written expanded, which needs the whole `shapes`."""
    layouts = {}
    for name, cut in _listed(strategy, stage):
        step = cut.optimizer_step()
        layouts[name] = {
            "dev_matrix": cut.dev_matrix,
            "tensor_map": [m for entry in cut.nested_map() for m in entry],
            "field": cut.field,
            "opt_weight_shard_step": step,
            "opt_weight_shard_size": cut.optimizer if step else 0,
        }
        if cut.rows:
            layouts[name] |= {"param_split_shape": cut.rows, "indices_offset": _offsets(cut)}
        if shapes:
            layouts[name]["tensor_shape"] = _expanded_shape(cut, shapes[name.split("-")[-1]])
    operators = {"Add_x": {"stage": stage or 0, "parallel_strategy": []}}
    document = {"parallel_strategy_item": operators, "parallel_layout_item": layouts}
    return json.dumps({"current_stage": 1, **document}).encode()


def as_predict_dict(strategy):
    entries = {
        name: [
            cut.dev_matrix,
            cut.tensor_map,
            cut.rows,
            cut.field,
            cut.optimizer_step(),
            cut.optimizer,
        ]
        for name, cut in _listed(strategy, None)
    }
    return json.dumps(entries).encode()


def group_file(ranks):
    groups = [{"name": "world", "ranks": {"dim": ranks}}]
    return _Groups(groups=groups, restore={"dim": ranks}).SerializeToString()
