"""Following a run whose steps PyTorch took."""

import torch

import ckptd
from support import programs
from support.server import ROOT


def test_the_follower_of_the_example_ends_with_the_trained_policy(server, tmp_path):
    started = [
        programs.start(server, tmp_path, ROOT / f"examples/rl_{role}.py", "demo")
        for role in ("follower", "trainer")
    ]
    name, reward = programs.finish(started)[0].splitlines()[-1].split(": mean reward ")
    assert name == "step-100" and float(reward) > 0.8


def test_patches_of_small_steps_give_the_trainers_bits(server):
    torch.manual_seed(0)
    model, client = torch.nn.Linear(512, 512), ckptd.Client(server.url)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
    followed = client.follow("r/latest", "torch")
    for step in range(4):
        model(torch.randn(8, 512)).square().mean().backward()
        optimizer.step()
        weights = {name: value.bfloat16() for name, value in model.state_dict().items()}
        client.push(weights, f"r/{step}")
        _, tensors = next(followed)
        for name, value in weights.items():
            assert torch.equal(tensors[name].view(torch.int16), value.view(torch.int16))
    assert "ckptd_patches_total 3" in server.get("/metrics").text
    assert 2000 < len(server.get("r/3/patch.safetensors?against=r/2").content) < 512 * 512 // 2
