"""Publishes steps of reinforcement learning, and prints their times and the bytes that arrived.

Arguments: the server's address, the number of tensors, and the number of rounds."""

import json
import sys
import urllib.request
from collections.abc import Callable

import numpy as np

import ckptd
from bench import measure
from bench.following import step_of_training

RECEIVED = "ckptd_http_received_bytes_total "


def main(url: str, count: str, rounds: str) -> None:
    client = ckptd.Client(url)
    publisher, steps = client.publisher("published"), step_of_training()

    def received() -> int:
        with urllib.request.urlopen(f"{url}/metrics") as reply:
            return int(reply.read().decode().partition(f"\n{RECEIVED}")[2].split()[0])

    def weights(step: int, turn: int) -> dict[str, object]:
        """Each tensor is turned by another amount, so that no blob is stored already."""
        numbers = range(turn * int(count), (turn + 1) * int(count))
        return {f"w{at}": np.roll(steps[step], number) for at, number in enumerate(numbers)}

    def sample(send: Callable[[dict[str, object]], object], turn: int) -> tuple[float, int]:
        tensors, before = weights(1, turn), received()
        return measure.timed(lambda: send(tensors)), received() - before

    def publish() -> tuple[float, int]:
        publisher.publish("old", weights(0, 0))
        # The statistics that follow a commit must not slow the sample.
        urllib.request.urlopen(f"{url}/v1/checkpoints/published/old/stats").close()
        result = sample(lambda tensors: publisher.publish("new", tensors), 0)
        client.delete_run("published")
        urllib.request.urlopen(f"{url}/v1/admin/gc", b"").close()
        return result

    def push() -> tuple[float, int]:
        result = sample(lambda tensors: client.push(tensors, "pushed/new", base=None), 1)
        client.delete_run("pushed")
        urllib.request.urlopen(f"{url}/v1/admin/gc", b"").close()
        return result

    print(json.dumps(measure.interleave(int(rounds), publish, push)))


if __name__ == "__main__":
    main(*sys.argv[1:])
