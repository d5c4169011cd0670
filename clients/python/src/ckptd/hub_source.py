"""A public model on the Hugging Face Hub, as files that are read while they are uploaded."""

import hashlib
import http.client
import json
import os
import re
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urljoin

from ckptd.errors import Error, Unreachable
from ckptd.payload import BLOCK_SIZE
from ckptd.transport import Backoff

PREFIX = "hf://"
_TIMEOUT = 60
_MARK_EVERY = 64 * BLOCK_SIZE
_NETWORK_ERRORS = (OSError, http.client.HTTPException)


def _open(url: str, start: int = 0) -> http.client.HTTPResponse:
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        reply: http.client.HTTPResponse = urllib.request.urlopen(request, timeout=_TIMEOUT)
    except urllib.error.HTTPError as cause:
        cause.close()
        if cause.code == 429 or cause.code >= 500:
            raise Unreachable(f"the hub answered {cause.code} for {url}") from cause
        hint = "; it does not exist, or is not public" if cause.code in (401, 403, 404) else ""
        raise Error(f"the hub answered {cause.code} for {url}{hint}") from cause
    if start and reply.status != 206:
        reply.close()
        raise Error(f"the hub does not resume {url}")
    return reply


def _unreachable(url: str, cause: Exception) -> Error:
    return cause if isinstance(cause, Error) else Unreachable(f"no whole reply from {url}: {cause}")


class HubFile:
    def __init__(self, url: str, size: int, sha256: str | None, retries: int) -> None:
        self._url, self.size, self._sha256, self._retries = url, size, sha256, retries
        # The hash of the file's start at a few places, from which a later reading can go on.
        self._marks = {0: hashlib.sha256()}

    def _download(self, at: int) -> Iterator[bytes]:
        backoff = Backoff(self._retries)
        while at < self.size:
            try:
                with _open(self._url, at) as reply:
                    while wanted := min(BLOCK_SIZE, self.size - at):
                        if len(block := reply.read(wanted)) < wanted:
                            raise Unreachable(f"{self._url} ended early")
                        at += wanted
                        backoff.progressed()
                        yield block
            except (Error, *_NETWORK_ERRORS) as cause:
                backoff.pause_or_raise(_unreachable(self._url, cause))

    def blocks(self, start: int = 0) -> Iterator[memoryview]:
        at = max(mark for mark in self._marks if mark <= start)
        digest = self._marks[at].copy()
        for block in self._download(at):
            digest.update(block)
            first, at = max(start - at, 0), at + len(block)
            # Checked before the last block goes out, so a wrong file is never whole.
            if at == self.size and self._sha256 and digest.hexdigest() != self._sha256:
                raise Error(f"{self._url} does not have the SHA-256 that the hub states")
            if at % _MARK_EVERY == 0 and at < self.size:
                self._marks[at] = digest.copy()
            if first < len(block):
                yield memoryview(block)[first:]


def _pages(url: str, retries: int) -> Iterator[Any]:
    backoff = Backoff(retries)
    while url:
        try:
            with _open(url) as reply:
                page = json.load(reply)
        except json.JSONDecodeError as cause:
            raise Error(f"{url} does not lead to a hub; check HF_ENDPOINT") from cause
        except (Error, *_NETWORK_ERRORS) as cause:
            backoff.pause_or_raise(_unreachable(url, cause))
            continue
        yield page
        link = re.search(r'<([^>]*)>; rel="next"', reply.headers.get("Link", ""))
        url = urljoin(url, link[1]) if link else ""


def open_model(address: str, retries: int) -> tuple[str, dict[str, HubFile]]:
    """The commit that hf://ORG/NAME[@REVISION] means now, and its files."""
    repository, _, revision = address.removeprefix(PREFIX).strip("/").partition("@")
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", repository):
        raise ValueError(f"{address} names no model: write hf://ORG/NAME or hf://ORG/NAME@REVISION")
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    api = f"{hub}/api/models/{repository}"
    commit = next(_pages(f"{api}/revision/{quote(revision or 'main', safe='')}", retries))["sha"]
    files = {
        entry["path"]: HubFile(
            f"{hub}/{repository}/resolve/{commit}/{quote(entry['path'])}",
            entry["size"],
            entry.get("lfs", {}).get("oid"),
            retries,
        )
        for page in _pages(f"{api}/tree/{commit}?recursive=true", retries)
        for entry in page
        if entry["type"] == "file"
    }
    return commit, files
