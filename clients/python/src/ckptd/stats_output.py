"""What `ckptctl stats` and `ckptctl diff --stats` print for people."""

from ckptd.catalog import Json
from ckptd.output import size, table


def _figure(value: float | None) -> str | None:
    return None if value is None else f"{value:.6g}"


def describe_history(versions: list[Json]) -> None:
    scores = sorted({name for version in versions for name in version["scores"]})
    rows = [
        (
            version["name"],
            *(_figure(version["scores"].get(name)) for name in scores),
            *(_figure(version[key]) for key in ("norm", "least_change")),
            "pending" if version["pending"] else version["nan"],
            version["inf"],
        )
        for version in versions
    ]
    table([("VERSION", *scores, "WEIGHT NORM", "CHANGE, AT LEAST", "NAN", "INF"), *rows])


def describe_stats(found: Json) -> None:
    dtypes = ", ".join(f"{dtype} {count:,}" for dtype, count in found["dtypes"].items())
    table(
        [
            ("parameters", f"{found['parameters']:,}"),
            ("dtypes", dtypes or None),
            ("training state", size(found["state_bytes"])),
            ("nan", found["nan"]),
            ("inf", found["inf"]),
        ]
    )
    print()
    rows = [
        (t["name"], _figure(t["norm"]), _figure(t["max_abs"]), t["nan"], t["inf"])
        for t in found["tensors"]
    ]
    table([("TENSOR", "NORM", "LARGEST", "NAN", "INF"), *rows])


def describe_changes(changes: list[Json]) -> None:
    """Weights come before training state, and the largest change first."""
    rows = [
        (change["name"], _figure(change["norm"]), _figure(change["max_abs"]), change["elements"])
        for change in sorted(changes, key=lambda change: (not change["weight"], -change["norm"]))
    ]
    table([("TENSOR", "SIZE OF CHANGE", "LARGEST", "ELEMENTS"), *rows])
    print()
