"""Times one of MindSpore's converters. It runs in MindSpore's own Python, as a script."""

import json
import resource
import sys
import time
from collections.abc import Callable

import mindspore


def _cpu() -> float:
    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def main(job: str, source: str, target: str, old_strategy: str, new_strategy: str) -> None:
    convert = mindspore.parallel.convert_checkpoints
    jobs: dict[str, Callable[[], object]] = {
        "reshard-ckpt": lambda: convert(source, target, "net", old_strategy, new_strategy),
        "reshard-safetensors": lambda: convert(
            source, target, "net", old_strategy, new_strategy, output_format="safetensors"
        ),
        "merge": lambda: mindspore.unified_safetensors(source, old_strategy, target),
        "to-safetensors": lambda: mindspore.ckpt_to_safetensors(source, target),
        "to-ckpt": lambda: mindspore.safetensors_to_ckpt(source, target),
    }
    mindspore.set_device("CPU")
    print("ready", flush=True)
    sys.stdin.read()  # The caller closes it once the machine is prepared.
    cpu, start = _cpu(), time.perf_counter()
    jobs[job]()
    print(json.dumps({"seconds": time.perf_counter() - start, "cpu": _cpu() - cpu}))


if __name__ == "__main__":
    main(*sys.argv[1:])
