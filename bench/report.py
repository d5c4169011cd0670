"""Results as Markdown tables and as an SVG chart."""

import math
import statistics
from collections.abc import Iterator, Sequence
from html import escape

from bench.measure import MEMORY, MEMORY_LIMIT, Bounded, Comparison, Growth, Sample, Share, stated


def _number(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def _duration(seconds: float) -> str:
    return f"{_number(seconds)} s" if seconds >= 1 else f"{_number(seconds * 1000)} ms"


def _mebibytes(size: float) -> str:
    return f"{size / (1 << 20):,.0f} MiB"


def _speed(samples: Sequence[Sample]) -> str:
    if samples[0].size == 1:
        return _duration(statistics.median(sample.seconds for sample in samples))
    return f"{statistics.median(sample.rate for sample in samples) / 1e9:.2f} GB/s"


def _cpu(samples: Sequence[Sample]) -> str:
    return f"{statistics.median(sample.cpu_per_gb for sample in samples):.2f}"


def _busy(samples: Sequence[Sample]) -> str:
    if not (seen := [sample.busy for sample in samples if sample.busy]):
        return ""
    cores, disk = zip(*((busy.cores, busy.disk) for busy in seen), strict=True)
    return f"{statistics.median(cores):.0%}, {statistics.median(disk):.0%}"


def _spread(ratios: Sequence[float]) -> str:
    low, middle, high = min(ratios), statistics.median(ratios), max(ratios)
    extent = f"{_number(low)}-{_number(high)}" if len(ratios) > 1 else "one round"
    return f"**{_number(middle)}x** ({extent})"


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def _missed(result: Comparison) -> bool:
    return result.reach is not None and min(result.run_ratios()) < result.reach


def _comparison_row(result: Comparison) -> list[str]:
    moves_bytes = result.ours[0].size > 1
    target = "" if result.reach is None else f"{result.reach:g}x"
    return [
        result.work,
        result.peer,
        _spread(result.ratios()),
        stated(target, not _missed(result)),
        f"{_speed(result.ours)} / {_speed(result.theirs)}",
        f"{_cpu(result.ours)} / {_cpu(result.theirs)}" if moves_bytes else "",
        _mebibytes(max(sample.memory for sample in result.ours)) if moves_bytes else "",
        _busy(result.ours),
        result.note,
    ]


def comparison_table(results: Sequence[Comparison]) -> str:
    head = [
        "work",
        "peer",
        "ratio (range)",
        "target",
        "ckptd / peer",
        "CPU s per GB",
        "memory",
        "cores, disk busy",
        "note",
    ]
    return _table(head, [_comparison_row(result) for result in results])


def bound_table(results: Sequence[Bounded]) -> str:
    rows = [
        [
            result.work,
            f"**{_mebibytes(result.sample.memory)}**",
            stated(_mebibytes(result.bound), result.sample.memory <= result.bound),
            _duration(result.sample.seconds),
            _duration(result.sample.cpu),
        ]
        for result in results
    ]
    return _table(["work", "memory", "bound", "time", "CPU time"], rows)


def _share_row(result: Share) -> list[str]:
    def beside(peer: str, share: float) -> str:
        ratio, most = round(result.ours / share, 2), result.most_of_peers
        target = "" if most is None else stated(f", target {most:g}", ratio <= most)
        return f"{peer} {_number(share * 100)}% ({ratio:.2f}{target})"

    return [
        result.work,
        f"**{_number(result.ours * 100)}%**",
        stated(f"{result.most * 100:g}%", result.ours <= result.most),
        "; ".join(beside(*peer) for peer in result.peers.items()),
        result.note,
    ]


def share_table(results: Sequence[Share]) -> str:
    head = ["compressed", "size", "target", "peers (ckptd's bytes over theirs)", "note"]
    return _table(head, [_share_row(result) for result in results])


def _growth_rows(result: Growth) -> Iterator[list[str]]:
    few, many = result.amounts
    what = f"{result.what}: {few:,} and {many:,} ({many / few:.1f}x)"
    for name in result.small[0]:
        show = _mebibytes if name == MEMORY else _duration
        small, large = ([each[name] for each in side] for side in (result.small, result.large))
        growth = [after / before for before, after in zip(small, large, strict=True)]
        excess = statistics.median(growth) * few / many - 1
        if name == MEMORY:
            over = "" if max(large) < MEMORY_LIMIT else f"over {_mebibytes(MEMORY_LIMIT)}"
        elif result.most:
            over = stated(f"target {result.most:g}x", statistics.median(growth) <= result.most)
        else:
            over = f"{excess:.0%}" if round(excess, 2) > 0 else ""
        figures = (show(statistics.median(side)) for side in (small, large))
        yield [what, name, *figures, _spread(growth), over]
        what = ""


def growth_table(results: Sequence[Growth]) -> str:
    rows = [row for result in results for row in _growth_rows(result)]
    return _table(
        ["what grows", "figure", "small", "large", "growth (range)", "beyond the work"], rows
    )


def chart(results: Sequence[Comparison]) -> str:
    """A bar for each ratio, from 1x on a logarithmic axis, with its range and its target."""
    shown = [result for result in results if result.reach is not None]
    left, width, top, step = 500, 400, 46, 26
    bottom = top + step * len(shown)
    extremes = [1.0] + [x for result in shown for x in (*result.ratios(), result.reach or 1)]
    low, high = math.log10(min(extremes) / 1.3), math.log10(max(extremes) * 1.3)

    def x(ratio: float) -> str:
        return f"{left + width * (math.log10(ratio) - low) / (high - low):.1f}"

    def text(at: float | str, y: float, anchor: str, words: str) -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    def line(path: str, colour: str, thickness: int = 1) -> str:
        return f'<path d="{path}" stroke="{colour}" stroke-width="{thickness}"/>'

    title = "Speed as a multiple of the peer's. Thin line: range of the rounds. Red tick: target."
    parts = ['<rect width="100%" height="100%" fill="white"/>', text(10, 22, "start", title)]
    for mark in (0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300):
        if low <= math.log10(mark) <= high:
            parts.append(line(f"M{x(mark)} {top - 6}V{bottom}", "#555" if mark == 1 else "#ddd"))
            parts.append(text(x(mark), bottom + 16, "middle", f"{mark:g}x"))
    for number, result in enumerate(shown):
        y, ratios = top + step * number + step / 2, result.ratios()
        parts += [
            text(left - 8, y + 4, "end", f"{result.work} vs {result.peer}"),
            line(f"M{x(1)} {y}H{x(result.ratio)}", "#e0a030" if _missed(result) else "#5b9bd5", 16),
            line(f"M{x(min(ratios))} {y}H{x(max(ratios))}", "#222"),
            line(f"M{x(result.reach or 1)} {y - 10}v20", "#c0392b", 2),
            text(left + width + 50, y + 4, "end", f"{_number(result.ratio)}x"),
        ]
    size = f'viewBox="0 0 {left + width + 60} {bottom + 26}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
