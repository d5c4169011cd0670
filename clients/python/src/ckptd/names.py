"""References of the form RUN/VERSION, where the run may hold one slash."""

from collections.abc import Mapping
from typing import Any

from ckptd.transport import segment


def named(manifest: Mapping[str, Any]) -> str:
    return f"{manifest['run']}/{manifest['version']}"


def pinned(manifest: Mapping[str, Any]) -> str:
    """RUN/ID. An open version has no id yet, so it keeps its name."""
    return f"{manifest['run']}/{manifest['id'] or manifest['version']}"


def split(reference: str) -> tuple[str, str]:
    run, _, version = reference.strip("/").rpartition("/")
    if not run:
        raise ValueError(f"{reference!r} names no version: write RUN/VERSION, or RUN/latest")
    return run, version


def run_segment(run: str) -> str:
    return segment(run.strip("/").replace("/", "~"))


def run_path(run: str) -> str:
    return f"/v1/checkpoints/{run_segment(run)}"


def version_path(reference: str) -> str:
    run, version = split(reference)
    return f"{run_path(run)}/{segment(version)}"


def file_path(reference: str, path: str) -> str:
    # As one segment, so that no URL library resolves dots in it before the server judges them.
    return f"{version_path(reference)}/files/{segment(path)}"
