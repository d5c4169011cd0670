"""What the hooks for Transformers and Lightning share: they resume from files on local disk."""

import contextlib
import json
from pathlib import Path

from ckptd import group
from ckptd.client import Json
from ckptd.errors import Error
from ckptd.folders import OWN_PREFIX
from ckptd.hook import Hook
from ckptd.payload import FilePayload
from ckptd.saver import log
from ckptd.spool import WEIGHTS_ONLY

# Spares the processes that share a folder from each fetching the same version.
_RECEIPT = f"{OWN_PREFIX}resumed.json"


def _receipt(manifest: Json, folder: Path) -> str:
    stamps = [FilePayload(folder / file["path"]).stamp for file in manifest["files"]]
    return json.dumps([manifest["id"], stamps])


class FileHook(Hook):
    def _find_start(self, version: str) -> Json | None:
        """Every process must call it."""
        manifest = group.find_start(self._client, self._saver, self._run, version)
        if manifest and version == "latest" and manifest["metadata"].get(WEIGHTS_ONLY):
            return group.from_first(lambda: self._newest_with_optimizer(manifest["version"]))
        return manifest

    def _newest_with_optimizer(self, latest: str) -> Json:
        for listed in self._client.versions(self._run):
            manifest = listed["id"] and self._client.find(f"{self._run}/{listed['id']}")
            if manifest and not manifest["metadata"].get(WEIGHTS_ONLY):
                log.warning("%s has no optimizer, so resuming from %s", latest, listed["name"])
                return dict(manifest)
        raise Error(
            f"the versions of {self._run} hold only weights, so training cannot go on as it was; "
            f"to take those weights with a new optimizer, pass version={latest!r}"
        )

    def _pull(self, manifest: Json, folder: Path) -> None:
        with contextlib.suppress(OSError):
            if (folder / _RECEIPT).read_text() == _receipt(manifest, folder):
                return
        self._client.pull(f"{self._run}/{manifest['id']}", folder)
        (folder / _RECEIPT).write_text(_receipt(manifest, folder))
