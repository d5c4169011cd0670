"""Measures ckptd beside nginx, MindSpore and dd, and prints the results as Markdown."""

import argparse
import math
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from bench import (
    clients,
    codecs,
    compression,
    conversions,
    costs,
    downloads,
    engines,
    experts,
    following,
    growth,
    loads,
    name_maps,
    pushes,
    remote,
    report,
    stalls,
    stats,
    uploads,
)
from bench.checkout import ROOT
from bench.measure import Bounded, Comparison, Growth, Result, Share
from bench.stage import Stage

ROWS: dict[str, Callable[[Stage], Iterator[Result]]] = {
    "slice": downloads.rank_slice,
    "convert": downloads.converted,
    "readers": downloads.readers,
    "cold": downloads.cold,
    "cast": downloads.cast,
    "map-dense": name_maps.dense,
    "map-transposed": name_maps.transposed,
    "first-byte": downloads.first_byte,
    "stats": stats.statistics,
    "follow-slices": following.slices,
    "follow-patch": following.patches,
    "follow-wait": following.waiters,
    "upload": uploads.uploads,
    "torch-upload": uploads.torch_upload,
    "mindspore-ckpt": conversions.reshard_ckpt,
    "mindspore-safetensors": conversions.reshard_safetensors,
    "mindspore-merge": conversions.merge,
    "mindspore-formats": conversions.formats,
    "torch-distcp": conversions.distcp,
    "torch-zero": conversions.zero,
    "client": clients.transfers,
    "push-curl": pushes.beside_curl,
    "push-base": pushes.with_a_base,
    "push-step": pushes.published,
    "load": loads.into_torch,
    "stall-mindspore": stalls.mindspore,
    "stall-torch": stalls.torch,
    "vllm": engines.start_up,
    "s3": remote.replica,
    "codecs": codecs.codecs,
    "compress-disk": compression.disk,
    "compress-read": compression.read,
    "cost-ranges": costs.small_ranges,
    "cost-rules": costs.rules_per_expert,
    "experts": experts.crowd,
    "grow-readers": growth.reader_count,
    "grow-tensors": growth.tensor_count,
    "grow-ranks": growth.rank_count,
    "grow-job": growth.large_job,
    "grow-versions": growth.version_count,
    "grow-model": growth.model_size,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help=f"names or their beginnings (default: all): {', '.join(ROWS)}")
    add("--binary", type=Path, default=ROOT / "build/ckptd")
    add("--folder", type=Path, default=ROOT / "build", help="on the disk to measure; needs 40 GB")
    add("--scale", type=float, default=1.0, help="multiplies every size; 0.1 is a quick look")
    add(
        "--rounds",
        type=int,
        default=3,
        help="of the slowest rows; quicker ones take up to five times as many",
    )
    add(
        "--gigabytes",
        type=float,
        default=2.0,
        help="of the model; unlike --scale, it leaves the counts of tensors and ranks",
    )
    add(
        "--patience",
        type=float,
        default=math.inf,
        help="seconds after which a conversion or growth row begins no further round",
    )
    add("--mindspore", type=Path, default=Path(sys.executable), help="a Python with MindSpore")
    add("--vllm", type=Path, default=Path(sys.executable), help="a Python with vLLM")
    add(
        "--torch",
        type=Path,
        default=Path(sys.executable),
        help="a Python with PyTorch and DeepSpeed",
    )
    add("--zipnn", type=Path, default=Path(sys.executable), help="a Python with ZipNN")
    add(
        "--series",
        type=Path,
        default=ROOT / "build/series",
        help="real training saves; if the folder is missing, --torch and transformers make it",
    )
    add("--chart", type=Path, help="where to write the SVG chart")
    arguments = parser.parse_args()
    for wanted in arguments.rows:
        if not any(name.startswith(wanted) for name in ROWS):
            parser.error(f"no row begins with {wanted!r}")
    if arguments.rounds < 1 or arguments.scale <= 0 or arguments.gigabytes <= 0:
        parser.error("--rounds, --scale and --gigabytes must be above 0")
    if not arguments.binary.is_file():
        parser.error(f"there is no {arguments.binary}; build it, or pass --binary")
    return arguments


def show(results: list[Result], chart: Path | None, file: TextIO = sys.stdout) -> None:
    comparisons = [result for result in results if isinstance(result, Comparison)]
    growths = [result for result in results if isinstance(result, Growth)]
    if comparisons:
        print(report.comparison_table(comparisons), file=file)
    if growths:
        print(report.growth_table(growths), file=file)
    if bounds := [result for result in results if isinstance(result, Bounded)]:
        print(report.bound_table(bounds), file=file)
    if shares := [result for result in results if isinstance(result, Share)]:
        print(report.share_table(shares), file=file)
    if chart and comparisons:
        chart.write_text(report.chart(comparisons))


def run_row(name: str, stage: Stage, results: list[Result]) -> bool:
    """Adds the row's results, shows them at once, and returns whether the row came to its end."""
    first, start, ended = len(results), time.monotonic(), True
    print(f"measuring {name}", file=sys.stderr)
    try:
        results.extend(ROWS[name](stage))
    except Exception:
        traceback.print_exc()
        ended = False
    show(results[first:], None, sys.stderr)
    seconds, load = time.monotonic() - start, os.getloadavg()[0]
    outcome = "took" if ended else "failed after"
    print(f"{name} {outcome} {seconds:.0f} s; the load average is {load:.1f}\n", file=sys.stderr)
    return ended


def main() -> None:
    options = parse_arguments()
    results: list[Result] = []
    with ExitStack() as cleanup:
        # An interrupt still shows what was measured before it.
        cleanup.callback(show, results, options.chart)
        folder = cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="bench-", dir=options.folder)
        )
        stage = Stage(
            options.binary.resolve(),
            Path(folder).resolve(),
            options.scale,
            options.rounds,
            options.mindspore,
            options.vllm,
            options.torch,
            options.zipnn,
            options.series,
            cleanup,
            gigabytes=options.gigabytes * options.scale,
            patience=options.patience,
        )
        chosen = [name for name in ROWS if name.startswith(tuple(options.rows or [""]))]
        failed = [name for name in chosen if not run_row(name, stage, results)]
    if failed:
        sys.exit(f"these rows failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
