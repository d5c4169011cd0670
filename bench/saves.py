"""The saves of real training runs, which series.py makes, and ZipNN as their peer."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import measure, models
from bench.stage import Stage

WEIGHTS = "model."  # The prefix of the BF16 tensors.


@dataclass(frozen=True)
class Series:
    name: str
    folder: str
    stride: int

    def saves(self, stage: Stage) -> list[Path]:
        """Nine files, the oldest first. The first use of a missing --series folder trains them."""
        if not stage.series.exists():
            partial = stage.series.with_name(f"{stage.series.name}.partial")
            measure.run_all([[stage.torch, "-I", Path(__file__).with_name("series.py"), partial]])
            partial.rename(stage.series)
        folder = stage.series / self.folder
        last = max((int(file.stem[5:]) for file in folder.glob("step-*.safetensors")), default=0)
        files = [folder / f"step-{last - n * self.stride:04}.safetensors" for n in range(8, -1, -1)]
        if not all(file.is_file() for file in files):
            raise RuntimeError(f"{folder} lacks nine saves {self.stride} steps apart; see --series")
        return files


RL = Series("RL steps", "rl", 1)
FINE_10 = Series("fine-tuning, 10 steps apart", "finetune", 10)
FINE_50 = Series("fine-tuning, 50 steps apart", "finetune", 50)
PRETRAINING = Series("pretraining, 50 steps apart", "pretrain", 50)


def tensors_of(file: Path, prefix: str = "") -> dict[models.Tensor, int]:
    """Each tensor whose name has the prefix, with its offset in the file."""
    with file.open("rb") as opened:
        size = int.from_bytes(opened.read(8), "little")
        header = json.loads(opened.read(size))
    found = {}
    for name, entry in header.items():
        if name.startswith(prefix) and name != "__metadata__":
            shape = tuple(entry["shape"])
            axis = int("o_proj" in name or "down_proj" in name) if len(shape) == 2 else None
            tensor = models.Tensor(name, shape, axis, entry["dtype"])
            found[tensor] = 8 + size + entry["data_offsets"][0]
    return found


class ZipNN:
    """A running codecs_peer.py, which takes seconds to start."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def measure(self, files: Sequence[Path], prefix: str, passes: int) -> Any:
        """Compresses the tensors of the first file, against those of the second if there is one."""
        assert self.process.stdin and self.process.stdout
        offsets = [tensors_of(file, prefix) for file in files]
        tensors = [[t.dtype, t.size, [each[t] for each in offsets]] for t in offsets[0]]
        job = {"files": [str(file) for file in files], "tensors": tensors, "passes": passes}
        print(json.dumps(job), file=self.process.stdin, flush=True)
        if not (reply := self.process.stdout.readline()):
            raise RuntimeError("ZipNN failed; see --zipnn")
        return json.loads(reply)


@contextmanager
def zipnn(stage: Stage) -> Iterator[ZipNN]:
    command: measure.Command = [stage.zipnn, "-I", Path(__file__).with_name("codecs_peer.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        yield ZipNN(peer)
