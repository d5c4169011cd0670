"""The state of each of PyTorch's optimizers follows its weight, as a distributed save names it."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load, save
from torch.distributed.checkpoint.state_dict import get_state_dict

OPTIMIZERS = {
    "Adadelta": {},
    "Adafactor": {},
    "Adagrad": {},
    "Adamax": {},
    "AdamW": {"amsgrad": True},
    "ASGD": {},
    "NAdam": {},
    "RMSprop": {"centered": True, "momentum": 0.9},
    "Rprop": {},
    "SGD": {"momentum": 0.9},
}


def saved_tensors(name, rows):
    torch.manual_seed(0)
    model = torch.nn.ModuleDict({"fc": torch.nn.Linear(6, rows)})
    optimizer = getattr(torch.optim, name)(model.parameters(), **OPTIMIZERS[name])
    model.fc(torch.randn(3, 6)).square().sum().backward()
    optimizer.step()
    weights, state = get_state_dict(model, optimizer)
    planner = dcp.DefaultSavePlanner()
    planner.set_up_planner({"model": weights, "optimizer": state})
    return {key: value for key, value in planner.state_dict.items() if torch.is_tensor(value)}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_rank_gets_the_state_that_an_optimizer_of_its_rows_has(shared_server, name):
    whole, half = saved_tensors(name, 8), saved_tensors(name, 4)
    rules = {"mesh": [["tp", 2]], "rules": [{"match": "model.fc.*", "split": ["tp"]}]}
    shared_server.put_layout("tp", rules)
    shared_server.put(f"run/{name}", save(whole))
    cut = load(shared_server.get(f"run/{name}/weights.safetensors?layout=tp&rank=1").content)
    assert len(whole) > 2 and set(cut) == set(whole)
    for key, value in whole.items():
        assert torch.equal(cut[key], value if value.shape == half[key].shape else value[4:]), key
