"""Checks that includes point down only, and that each library stays in the folder that owns it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LOWER = {"base", "proto", "reshard", "formats", "layouts", "storage"}
MAY_INCLUDE: dict[str, set[str]] = {
    "base": set(),
    "reshard": {"base"},
    "formats": {"base", "proto"},
    "layouts": {"base", "proto", "reshard"},
    "storage": {"base", "proto"},
    "checkpoint": LOWER,
    "api": {"base", "checkpoint"},
    "server": LOWER | {"checkpoint", "api"},
}
OWNERS = {
    "microhttpd.h": "api",
    "sqlite3.h": "storage",
    "libpq-fe.h": "storage",
    "curl/curl.h": "storage",
    "storage/index/db.h": "storage",
    "storage/index/rows.h": "storage",
}
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)


def violations(root: Path) -> Iterator[str]:
    for folder, allowed in MAY_INCLUDE.items():
        for path in sorted((root / folder).rglob("*.[ch]")):
            for quote, header in INCLUDE.findall(path.read_text()):
                upwards = quote == '"' and header.split("/")[0] not in allowed | {folder}
                if upwards or ".." in header or OWNERS.get(header, folder) != folder:
                    yield f"{path.relative_to(root)} may not include {header}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    found = list(violations(root))
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
