"""Checks that includes point down only, and that each library stays in the folder that owns it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LOWER = {"base", "proto", "reshard", "codecs", "formats", "layouts", "engines", "storage"}
MAY_INCLUDE: dict[str, set[str]] = {
    "base": set(),
    "reshard": {"base"},
    "codecs": {"base", "reshard"},
    "formats": {"base", "proto"},
    "layouts": {"base", "proto", "reshard"},
    "engines": {"base", "reshard"},
    "storage": {"base", "proto", "codecs"},
    "checkpoint": LOWER,
    "api": {"base", "checkpoint"},
    "server": LOWER | {"checkpoint", "api"},
}
# The parts of checkpoint/, from the bottom up. Each may include only those before it.
CHECKPOINT_PARTS = [
    *("names", "store", "record", "catalog", "survey", "model"),
    *("commit", "upload", "plan", "export", "report", "upkeep", "store_open"),
]
OWNERS = {
    "microhttpd.h": "api",
    "sqlite3.h": "storage",
    "libpq-fe.h": "storage",
    "curl/curl.h": "storage",
    "expat.h": "storage",
    "yaml.h": "formats",
    "zstd.h": "codecs",
    "storage/index/db.h": "storage",
    "storage/index/rows.h": "storage",
}
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)


def height(path: str) -> int:
    """The place of a file of checkpoint/ among the parts. A part that is not listed is an error."""
    return CHECKPOINT_PARTS.index(Path(path.split("/")[1]).stem)


def points_up(source: str, header: str) -> bool:
    own, other = source.split("/")[0], header.split("/")[0]
    if own == other:
        return own == "checkpoint" and height(header) > height(source)
    return other not in MAY_INCLUDE[own]


def violations(root: Path) -> Iterator[str]:
    for folder in MAY_INCLUDE:
        for path in sorted((root / folder).rglob("*.[ch]")):
            source = str(path.relative_to(root))
            for quote, header in INCLUDE.findall(path.read_text()):
                upwards = quote == '"' and points_up(source, header)
                if upwards or ".." in header or OWNERS.get(header, folder) != folder:
                    yield f"{source} may not include {header}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    found = list(violations(root))
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
