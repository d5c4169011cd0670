"""The codecs alone, on one core and on real saves, beside ZipNN and BitX."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench import measure, saves
from bench.measure import Comparison, Result, Sample, Share, stated
from bench.saves import FINE_10, FINE_50, PRETRAINING, RL, WEIGHTS, Series
from bench.stage import Stage

PLANES, DIFFERENCE, CAST = 1, 2, 3  # As in codecs/codec.h.
PASSES = 3  # As in codecs_driver.c.


@dataclass
class Case:
    series: Series
    prefix: str
    percent: float  # The targets: the size,
    rates: tuple[float, float]  # GB/s of encoding and of decoding,
    of_peer: float  # the size over the peer's,
    speedup: float | None = None  # and the rate of decoding over the peer's.
    has_base: bool = True

    @property
    def work(self) -> str:
        what = "BF16" if self.prefix else "the whole state"
        return f"{what}, {self.series.name}" if self.has_base else f"{what} with no base"


CASES = [
    Case(FINE_50, WEIGHTS, 66.7, (1.0, 2.5), 1.0, 1.4, has_base=False),
    Case(RL, WEIGHTS, 0.65, (4, 6), 0.56, 2.5),
    Case(FINE_10, WEIGHTS, 12.5, (0.6, 1.4), 0.58),
    Case(FINE_50, WEIGHTS, 21, (0.6, 1.4), 0.68),
    Case(PRETRAINING, WEIGHTS, 46.5, (0.6, 1.0), 0.84),
    Case(FINE_10, "", 58, (1.0, 1.5), 0.9),
    Case(FINE_50, "", 61, (1.0, 1.5), 0.9),
    Case(PRETRAINING, "", 69, (1.0, 1.5), 0.9),
]


def _drive(stage: Stage, codec: str, case: Case, save: Path, base: Path) -> Any:
    own, others = saves.tensors_of(save, case.prefix), saves.tensors_of(base, case.prefix)
    lines = ""
    for tensor, offset in own.items():
        master = replace(tensor, name=tensor.name.replace(WEIGHTS, "master.", 1), dtype="F32")
        kind, base_offset = DIFFERENCE if case.has_base else PLANES, others[tensor]
        if codec != "bitx" and tensor.dtype == "BF16" and master in own:
            kind, base_offset = CAST, own[master]
        lines += f"{kind} {tensor.dtype} {offset} {tensor.size} {base_offset}\n"
    command: measure.Command = [stage.binary.parent / "bench/codecs_driver", codec, save, base]
    return json.loads(subprocess.check_output(command, input=lines, text=True))


def _compare(stage: Stage, zipnn: saves.ZipNN, case: Case) -> Iterator[Result]:
    """As in the store, a save is coded against the one after it."""
    save, base = case.series.saves(stage)[-2:]
    size = sum(tensor.size for tensor in saves.tensors_of(save, case.prefix))
    ours, theirs = measure.interleave(
        stage.rounds,
        lambda: _drive(stage, "ckptd", case, save, base),
        lambda: (
            _drive(stage, "bitx", case, save, base)
            if case.has_base
            else zipnn.measure([save], case.prefix, PASSES)
        ),
    )
    peer, portable = (
        "BitX" if case.has_base else "ZipNN",
        _drive(stage, "portable", case, save, base),
    )

    def samples(side: list[Any], step: str) -> list[Sample]:
        return [Sample(figures[step], size, figures[step]) for figures in side]

    def rate(step: str, target: float) -> str:
        reached = statistics.median(sample.rate for sample in samples(ours, step)) / 1e9
        figure = stated(f"{step}s at {reached:.1f} GB/s (target {target:g})", reached >= target)
        return f"{figure}, or {size / portable[step] / 1e9:.1f} with the portable kernels"

    note = f"{rate('encode', case.rates[0])}; {rate('decode', case.rates[1])}"
    decodes = samples(ours, "decode"), samples(theirs, "decode")
    yield Comparison(f"decoding {case.work}", peer, case.speedup, *decodes, note)

    peers = {peer: theirs[0]["size"] / size}
    if case.has_base:
        peers["ZipNN's deltas"] = zipnn.measure([save, base], case.prefix, 1)["size"] / size
    yield Share(case.work, ours[0]["size"] / size, case.percent / 100, peers, case.of_peer)


def codecs(stage: Stage) -> Iterator[Result]:
    measure.run_all([["cmake", "--build", stage.binary.parent, "--target", "codecs_driver"]])
    with saves.zipnn(stage) as zipnn:
        for case in CASES:
            yield from _compare(stage, zipnn, case)
