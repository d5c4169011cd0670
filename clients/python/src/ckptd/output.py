"""What ckptctl prints for people: tables, sizes and a progress bar."""

import contextlib
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ckptd.upload import Progress

_LONGEST_VALUE = 100


def plain(value: object) -> str:
    """Names come from files, so nothing in them may drive the terminal."""
    text = "-" if value is None else str(value)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class _PlainFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return plain(record.message)


def log_plainly() -> None:
    """The package's warnings go to standard error, and hold names from files too."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter())
    handler.addFilter(logging.Filter("ckptd"))
    logging.basicConfig(handlers=[handler])


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def moment(time: str | None) -> str | None:
    return time and time[:19].replace("T", " ")


def table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _start_of(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def brief(value: Any, most: int = 8) -> str:
    if isinstance(value, dict):
        value = [f"{key}={_start_of(item)}" for key, item in value.items()]
    items = [str(item) for item in value]
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")


def warn(manifest: dict[str, Any]) -> None:
    for warning in manifest["warnings"]:
        print(f"warning: {plain(warning['detail'])} ({warning['code']})", file=sys.stderr)


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """Draws on standard error, and only on a terminal."""
    from tqdm import tqdm  # Most commands draw none, and start faster without it.

    with tqdm(unit="B", unit_scale=True, unit_divisor=1024, disable=None, leave=False) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance
