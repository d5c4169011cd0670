"""What rows share: the options, the model's files and the servers, each made on first use."""

import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bench import machine, models
from bench.servers import Ckptd, Nginx

LLAMA = "/v1/checkpoints/llama/v1"
QUICK_ROUNDS = 3  # Of a download, for each round of the slowest rows.


@dataclass
class Stage:
    binary: Path
    folder: Path
    scale: float  # 1 for the sizes that the manual gives.
    rounds: int
    mindspore: Path  # A Python that has MindSpore.
    vllm: Path  # A Python that has vLLM.
    torch: Path  # A Python that has PyTorch, safetensors and DeepSpeed.
    zipnn: Path  # A Python that has ZipNN.
    series: Path  # The saves of series.py.
    cleanup: ExitStack
    gigabytes: float  # Of the model, with the scale applied.
    patience: float  # Seconds after which a slow row begins no further round.
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def scaled(self, count: int, multiple: int = 1) -> int:
        return max(1, round(count * self.scale / multiple)) * multiple

    @cached_property
    def model(self) -> models.Model:
        return models.llama(self.gigabytes)

    def prepare(self, *sources: Path) -> None:
        """Before a sample that fills memory with the model: nothing dirty, its input cached."""

        def sync_and_cache() -> None:
            os.sync()
            machine.cache(*sources)

        machine.prime_memory(models.size_of(self.model), sync_and_cache)

    @cached_property
    def static(self) -> Path:
        """nginx's root."""
        (self.folder / "static").mkdir()
        return self.folder / "static"

    @cached_property
    def original(self) -> Path:
        return models.write(self.static / "model.safetensors", models.safetensors(self.model))

    @cached_property
    def nginx(self) -> Nginx:
        server = Nginx(self.folder / "nginx", self.static)
        self.cleanup.callback(server.stop)
        return server

    @cached_property
    def ckptd(self) -> Ckptd:
        """Holds the model as LLAMA, and the layouts tp2, tp4 and tp8."""
        server = self.cleanup.enter_context(self.empty_ckptd())
        server.upload({LLAMA: self.original})
        server.settle(LLAMA)
        return server

    @contextmanager
    def empty_ckptd(self, *flags: str) -> Iterator[Ckptd]:
        server = Ckptd(self.binary, self.folder / f"ckptd-{next(self._numbers)}", *flags)
        try:
            for ranks in (2, 4, 8):
                server.call("PUT", f"/v1/layouts/tp{ranks}", models.rules(self.model, ranks))
            yield server
        finally:
            server.stop()
            shutil.rmtree(server.home)

    def ready_made(self, name: str, view: str) -> Path:
        """A view saved under nginx's root, so that both servers send the same bytes."""
        path = self.static / name
        if not path.exists():
            # A row that fails here must not leave half a file to the next.
            models.write(path.with_suffix(".part"), self.ckptd.stream(view)).rename(path)
            os.sync()
        return path

    def rank_files(self, ranks: int, form: str = "safetensors") -> list[Path]:
        return [
            self.ready_made(
                f"tp{ranks}-{form}/rank_{rank}/net.{form}", rank_view(ranks, rank, form)
            )
            for rank in range(ranks)
        ]

    def static_path(self, file: Path) -> str:
        return f"/{file.relative_to(self.static)}"


def rank_view(ranks: int, rank: int, form: str = "safetensors", version: str = LLAMA) -> str:
    return f"{version}/weights.{form}?layout=tp{ranks}&rank={rank}"
