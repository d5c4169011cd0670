"""Run by a Python that has PyTorch: torch_load.py URL ORIGINAL

For the line "load" it loads the model and prints the seconds and the bytes. For the line "check" it
compares what it has loaded with the original file, and frees it.
"""

import json
import sys
import time
from typing import Any

import torch
from safetensors.torch import load_file

import ckptd


def check(tensors: dict[str, Any], original: str) -> None:
    expected = load_file(original)
    if tensors.keys() != expected.keys() or not all(
        torch.equal(tensor.view(torch.uint8), expected[name].view(torch.uint8))
        for name, tensor in tensors.items()
    ):
        raise RuntimeError("the loaded tensors are not those of the original")


def main(url: str, original: str) -> None:
    client, tensors = ckptd.Client(url), {}
    for request in sys.stdin:
        start = time.perf_counter()
        if request.strip() == "load":
            tensors = client.load("llama/v1", "torch")
        elif tensors:
            check(tensors, original)
            tensors = {}
        seconds = time.perf_counter() - start
        print(json.dumps([seconds, sum(one.nbytes for one in tensors.values())]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
