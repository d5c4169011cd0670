"""Plays with the newest weights of rl_trainer.py, until that has published its last ones.

CKPTD_URL=http://127.0.0.1:8570 python rl_follower.py [RUN]

It may start before the trainer, and any number may run at once.
"""

import sys

from rl_trainer import make_policy, play

import ckptd


def main(run: str = "example-rl") -> None:
    policy = make_policy().requires_grad_(False)
    # load_state_dict copies the tensors, so the follower need not.
    for manifest, tensors in ckptd.Client().follow(f"{run}/latest", "torch", in_place=True):
        policy.load_state_dict(tensors)
        rewards, _ = play(policy)
        print(f"{manifest['version']}: mean reward {rewards.mean():.2f}", flush=True)
        if manifest["metadata"]["last"]:
            break


if __name__ == "__main__":
    main(*sys.argv[1:])
