"""ckptd.transformers.from_pretrained, judged by the stock call on the same folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, GenerationConfig

import ckptd
from ckptd.transformers import from_pretrained
from support import model_types
from support.server import ROOT

KINDS = ["llama", "qwen3_moe", "gpt_oss", "gemma3"]
DOWN = "model.layers.1.mlp.down_proj.weight"


@pytest.fixture(scope="module")
def client(shared_server):
    with ckptd.Client(shared_server.url) as client:
        yield client


@pytest.fixture(scope="module")
def tensors(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    tensors = model_types.write(folder, "qwen3")
    GenerationConfig(do_sample=True, top_k=7).save_pretrained(folder)
    client.push(folder, "base/v1")
    return tensors


def test_each_rank_holds_what_transformers_loads_and_fetches_no_more(client, tmp_path):
    for kind in KINDS:
        model_types.write(tmp_path / kind, kind)
        client.push(tmp_path / kind, f"{kind}/v1")
    script = Path(__file__).with_name("transformers_ranks.py")
    env = os.environ | {"PYTHONPATH": f"{ROOT}/tests:{ROOT}/clients/python/src"}
    command = [sys.executable, script, client.url, tmp_path, *KINDS]
    printed = subprocess.check_output(command, env=env | {"OMP_NUM_THREADS": "1"}, text=True)
    for rank in json.loads(printed.splitlines()[-1]):
        assert rank.keys() == {*KINDS, "moved"}
        for kind, found in rank.items():
            assert found["equal"] and 0 < found["fetched"] <= found["held"], kind
        assert rank["llama"]["fetched"] < 0.6 * client.manifest("llama/v1")["bytes"]


def test_a_training_checkpoint_borrows_its_configs(client, tensors):
    client.push({f"net.{name}": -value.float() for name, value in tensors.items()}, "train/v1")
    client.put_name_map("to-hf", {"net.*": "*"})
    options = {"client": client, "view": {"name_map": "to-hf"}}
    with pytest.raises(ckptd.Error, match=r"has no config\.json"):
        from_pretrained(AutoModelForCausalLM, "train/v1", **options)
    model = from_pretrained(AutoModelForCausalLM, "train/v1", config="base/v1", **options)
    assert model.generation_config.top_k == 7
    assert all(torch.equal(model.state_dict()[name], -value) for name, value in tensors.items())
    model(torch.tensor([[1, 5, 9]])).logits.sum().backward()
    torch.optim.SGD(model.parameters(), 1).step()
    assert not torch.equal(model.state_dict()["lm_head.weight"], -tensors["lm_head.weight"])


@pytest.mark.parametrize("change", [{}, {DOWN: torch.zeros(256, 100)}], ids=["absent", "narrow"])
def test_a_version_that_does_not_fit_fails_with_the_name(client, tensors, change):
    reference = f"misfit/v{len(change)}"
    client.push(
        {name: value for name, value in tensors.items() if name != DOWN} | change, reference
    )
    options = {"client": client, "config": "base/v1"}
    with pytest.raises(ckptd.DoesNotFit, match=DOWN):
        from_pretrained(AutoModelForCausalLM, reference, **options)
    model = from_pretrained(AutoModelForCausalLM, reference, allow_missing=[DOWN], **options)
    assert torch.equal(model.lm_head.weight, tensors["lm_head.weight"])
