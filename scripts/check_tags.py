"""Checks that no struct, union or enum tag is defined twice in the product's C."""

import re
import sys
from collections import defaultdict
from pathlib import Path

from check_includes import MAY_INCLUDE

DEFINITION = re.compile(r"\b(?:struct|union|enum)\s+(\w+)\s*\{")


def repeated_tags(root: Path) -> dict[str, list[str]]:
    places = defaultdict(list)
    for folder in MAY_INCLUDE:
        for path in sorted((root / folder).rglob("*.[ch]")):
            for tag in DEFINITION.findall(path.read_text()):
                places[tag].append(str(path.relative_to(root)))
    return {tag: paths for tag, paths in sorted(places.items()) if len(paths) > 1}


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    found = repeated_tags(root)
    for tag, paths in found.items():
        print(f"the tag {tag} is defined in {' and '.join(paths)}", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
