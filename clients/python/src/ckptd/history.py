"""The committed versions of a run."""

from collections.abc import Iterator

from ckptd.client import Client, Json
from ckptd.errors import ServerError


def committed(client: Client, run: str, name: str) -> Json | None:
    manifest = client.find(f"{run}/{name}")
    return manifest if manifest and manifest["id"] else None


def commits(client: Client, run: str) -> Iterator[Json]:
    """The manifests, the newest first. Reading them by id would hold up retention."""
    try:
        versions = client.versions(run)
    except ServerError as error:
        if error.code != "not_found":
            raise
        return
    for version in filter(lambda version: version["id"], versions):
        if manifest := committed(client, run, version["name"]):
            yield manifest
