"""Run by a Python that has ZipNN, as a script. It answers each line of JSON with one.

ZipNN gets one tensor at a time, with its type, on one thread. With a second file it uses its delta
mode. The times are the least of the passes.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from zipnn import ZipNN

TYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}


def run_pass(contents: list[bytes], tensors: list[Any]) -> dict[str, float]:
    totals = {"size": 0.0, "encode": 0.0, "decode": 0.0}
    for dtype, size, offsets in tensors:
        plain, *bases = (data[at : at + size] for data, at in zip(contents, offsets, strict=True))
        base = bases[0] if bases else None
        delta = "byte" if base else 0
        coder = ZipNN(bytearray_dtype=TYPES[dtype], threads=1, delta_compressed_type=delta)
        spoiled = bytearray(plain)  # It reorders bits in its input.
        start = time.process_time()
        encoded = coder.compress(spoiled, delta_second_data=base)
        middle = time.process_time()
        decoded = coder.decompress(encoded, delta_second_data=base)
        totals["decode"] += time.process_time() - middle
        totals["encode"] += middle - start
        totals["size"] += len(encoded)
        if bytes(decoded) != plain:
            raise RuntimeError("ZipNN changed a tensor")
    return totals


def main() -> None:
    for line in sys.stdin:
        job = json.loads(line)
        contents = [Path(file).read_bytes() for file in job["files"]]
        passes = [run_pass(contents, job["tensors"]) for _ in range(job["passes"])]
        print(json.dumps({key: min(each[key] for each in passes) for key in passes[0]}), flush=True)


if __name__ == "__main__":
    main()
