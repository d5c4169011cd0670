"""Trains a small policy by REINFORCE, and publishes its weights in BF16 after every few steps.

CKPTD_URL=http://127.0.0.1:8570 python rl_trainer.py [RUN [VERSIONS]]

rl_follower.py plays with those weights meanwhile.
"""

import sys

import torch

import ckptd

ACTIONS, STEPS_PER_VERSION = 4, 5


def make_policy() -> torch.nn.Module:
    return torch.nn.Sequential(
        torch.nn.Linear(ACTIONS, 64), torch.nn.Tanh(), torch.nn.Linear(64, ACTIONS)
    )


def play(policy: torch.nn.Module) -> tuple[torch.Tensor, torch.Tensor]:
    """The reward is 1 for picking the largest of some numbers. Returns the rewards of a batch of
    games, and the log-probabilities of the actions taken."""
    numbers = torch.randn(512, ACTIONS)
    chances = policy(numbers).softmax(1)
    actions = chances.multinomial(1)
    rewards = (actions == numbers.argmax(1, keepdim=True)).float()
    return rewards, chances.gather(1, actions).log()


def main(run: str = "example-rl", versions: str = "20") -> None:
    torch.manual_seed(1)
    policy, client = make_policy(), ckptd.Client()
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.01)
    client.set_retention(run, keep_last=2)
    publisher = client.publisher(run)

    for version in range(1, int(versions) + 1):
        for _ in range(STEPS_PER_VERSION):
            rewards, log_chances = play(policy)
            loss = -((rewards - rewards.mean()) * log_chances).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        weights = {name: value.bfloat16() for name, value in policy.state_dict().items()}
        name = f"step-{version * STEPS_PER_VERSION}"
        publisher.publish(name, weights, metadata={"last": version == int(versions)})
        print(f"published {name}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
