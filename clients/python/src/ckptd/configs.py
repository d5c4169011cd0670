"""The config.json that belongs to one of a version's models."""

import json
from pathlib import PurePosixPath
from typing import Any

from ckptd.client import Client

CONFIG = "config.json"
# Saving a model again changes these, and nothing that an engine computes.
_INERT_SETTINGS = {"transformers_version", "_name_or_path", "use_cache"}

Settings = dict[str, Any]


def files_beside_config(client: Client, reference: str, model: str | None) -> dict[str, str]:
    """Paths by name, from the folder of the config that lies beside the model's weights or nearest
    above. Empty if there is no config. None stands for the main model."""
    manifest = client.manifest(reference)
    paths = [PurePosixPath(file["path"]) for file in manifest["files"]]
    models = [m for m in manifest["models"] if (m["name"] == model if model else m["main"])]
    for folder in PurePosixPath(models[0]["files"][0] if models else CONFIG).parents:
        if folder / CONFIG in paths:
            return {path.name: str(path) for path in paths if path.parent == folder}
    return {}


def read_settings(client: Client, reference: str, model: str | None) -> Settings | None:
    if not (files := files_beside_config(client, reference, model)):
        return None
    settings = json.loads(client.read_file(reference, files[CONFIG]))
    return {key: value for key, value in settings.items() if key not in _INERT_SETTINGS}


def changed_setting(one: Settings | None, other: Settings | None) -> str | None:
    """A model with no config fits any."""
    if one is None or other is None:
        return None
    return min((key for key in one | other if one.get(key, ()) != other.get(key, ())), default=None)
