"""The client. A `reference` is RUN/VERSION, where a tag, an id or `latest` may stand for the
version when reading. `**view` and `**options` are the API's query parameters."""

import math
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ckptd import folders, names, precedence
from ckptd.arrays import Framework, RawTensor, from_raw, require
from ckptd.bases import SMALLEST_FILE, Base, open_base
from ckptd.catalog import Catalog, Json, PathLike
from ckptd.delta import Delta
from ckptd.download import Download
from ckptd.errors import NotCommitted, ServerError
from ckptd.follow import follow
from ckptd.payload import FilePayload, MemoryPayload, Payload, tensors_payload
from ckptd.publisher import PATH, Publisher
from ckptd.pulled import PulledFolder
from ckptd.slices import Slice, read_slices
from ckptd.transport import Params, Transport, segment
from ckptd.upload import FileUpload, Progress, open_manifest

__all__ = ["Client", "Json", "PathLike"]

# Seconds for which one request waits. Proxies often cut a connection that is silent for 60.
_LONGEST_WAIT = 25


class Client(Catalog):
    """Threads may share one. The defaults come from CKPTD_URL, CKPTD_TOKEN and CKPTD_CA_FILE.

    `key` opens MindSpore-encrypted files. `verify` checks every transfer. `retries`
    counts tries in a row that make no progress, and `timeout` seconds of silence.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        key: bytes | None = None,
        ca_file: str | None = None,
        verify: bool = True,
        jobs: int = 4,
        retries: int = 8,
        timeout: float = 600,
    ) -> None:
        super().__init__(Transport(url, token, ca_file, timeout, retries), key)
        self.url, self.verify, self.jobs = self._http.url, verify, jobs
        self._longest_wait = min(_LONGEST_WAIT, timeout / 2)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def push(
        self,
        source: PathLike | Mapping[str, Any],
        reference: str,
        *,
        metadata: Json | None = None,
        attempt: str | None = None,
        ignore_crc: bool = False,
        base: str | None = "latest",
        progress: Progress | None = None,
        **options: Any,
    ) -> Json:
        """Uploads a file, a folder or a dict of arrays, commits it, and returns the manifest.

        It leaves out the tensors that `base` has: RUN/VERSION, a version of the same run, or None.
        """
        options |= {"metadata": metadata, "ignore_crc": ignore_crc, "base": base}
        if isinstance(source, Mapping):
            tensors = {PATH: tensors_payload(source)}
            attempt = attempt or uuid.uuid4().hex
            return self._push(tensors, reference, attempt, False, progress=progress, **options)
        files = folders.scan(Path(source))
        own = attempt or folders.attempt_for(Path(source), files)
        return self._push(files, reference, own, not attempt, progress=progress, **options)

    def push_files(
        self, files: Mapping[str, Payload], reference: str, /, *, attempt: str, **options: Any
    ) -> Json:
        """As `push`, for files that are given by their paths in the version. It keeps what has
        arrived under `attempt`, which must therefore stand for these very bytes."""
        return self._push(files, reference, attempt, True, **options)

    def _push(
        self,
        files: Mapping[str, Payload],
        reference: str,
        attempt: str,
        continues: bool,
        /,
        *,
        metadata: Json | None = None,
        ignore_crc: bool = False,
        base: str | None = "latest",
        progress: Progress | None = None,
        **options: Any,
    ) -> Json:
        manifest: Json = {"files": [], "uploads": []}
        if continues:
            manifest = open_manifest(self._http, reference, attempt)
        whole = {file["path"] for file in manifest["files"]}
        wanted = [path for path in files if path not in whole]
        tally = folders.Tally(sum(files[path].size for path in wanted), progress)
        params = {"attempt": attempt, "ignore_crc": ignore_crc or None}
        known = self._open_base(reference, base, {path: files[path] for path in wanted})

        def send(path: str) -> None:
            delta = known.delta(path, files[path]) if known else None
            upload = self._upload(reference, path, files[path], params, tally.part(), delta)
            upload.run(upload.resume_point(manifest))

        folders.side_by_side(send, wanted, self.jobs)
        return self.commit(reference, metadata=metadata, attempt=attempt, **options)

    def publisher(self, run: str) -> Publisher:
        """For weights that change a little at a time, as in reinforcement learning."""
        return Publisher(self, run)

    def upload_file(
        self,
        source: PathLike | bytes | Mapping[str, Any] | Payload,
        reference: str,
        path: str,
        *,
        base: str | None = "latest",
        progress: Progress | None = None,
        **options: Any,
    ) -> Json:
        """Adds one file to an open version. A dict of arrays is sent as safetensors, and `base` is
        that of `push`."""
        if isinstance(source, Mapping):
            source = tensors_payload(source)
        elif isinstance(source, bytes):
            source = MemoryPayload([source])
        elif isinstance(source, str | os.PathLike):
            source = FilePayload(Path(source))
        known = self._open_base(reference, base, {path: source}, of_rank=True)
        delta = known.delta(path, source) if known else None
        return self._upload(reference, path, source, options, progress, delta).run()

    def _open_base(
        self,
        reference: str,
        base: str | None,
        files: Mapping[str, Payload],
        of_rank: bool = False,
    ) -> Base | None:
        if base is None:
            return None
        base = base if "/" in base else f"{names.split(reference)[0]}/{base}"
        paths = [path for path, payload in files.items() if payload.size >= SMALLEST_FILE]
        return open_base(self._http, base, paths, of_rank, self.jobs)

    def _upload(
        self,
        reference: str,
        path: str,
        payload: Payload,
        params: Params,
        progress: Progress | None,
        delta: Delta | None,
    ) -> FileUpload:
        return FileUpload(
            self._http,
            reference,
            path,
            payload,
            params,
            self._headers,
            self.verify,
            progress,
            delta,
        )

    def commit(self, reference: str, *, metadata: Json | None = None, **options: Any) -> Json:
        """The saves that this process's hooks have made for the run go first."""
        precedence.wait_for_saves(names.split(reference)[0])
        return self.commit_at_once(reference, metadata=metadata, **options)

    def commit_at_once(
        self, reference: str, *, metadata: Json | None = None, **options: Any
    ) -> Json:
        body = None if metadata is None else {"metadata": metadata}
        return self._http.json(
            "POST", f"{names.version_path(reference)}/commit", options, body=body
        )

    def _open_view(
        self,
        reference: str,
        name: str,
        view: Json,
        progress: Progress | None,
        output_key: bytes | None = None,
    ) -> Download:
        path = f"{names.version_path(self.pin(reference))}/{name}"
        view = self._with_pinned_config(view)
        headers = self._headers | (
            {"Checkpoint-Output-Key": output_key.hex()} if output_key else {}
        )
        return Download(self._http, path, view, headers, self.verify, progress)

    def download(
        self,
        reference: str,
        target: PathLike,
        *,
        format: str | None = None,
        output_key: bytes | None = None,
        progress: Progress | None = None,
        **view: Any,
    ) -> Path:
        """Saves a view to a file, or into an existing folder under the name that the server gives.

        The format follows the target's extension unless it is given. `pack=` gives a tar.
        `output_key` encrypts `.ckpt` files; such a download cannot be resumed.
        """
        target = Path(target)
        name, view = _view_name(format, view, target.suffix.lower() == ".ckpt")
        with self._open_view(reference, name, view, progress, output_key) as download:
            target = target / download.file_name if target.is_dir() else target
            download.save(target)
        return target

    def load(
        self,
        reference: str,
        framework: Framework = "numpy",
        *,
        progress: Progress | None = None,
        **view: Any,
    ) -> dict[str, Any]:
        """A view as a dict of arrays, with no file in between."""
        require(framework)
        with self._open_view(reference, "weights.safetensors", view, progress) as download:
            return {name: from_raw(raw, framework) for name, raw in download.tensors(self.jobs)}

    def load_tensor(
        self, reference: str, name: str, framework: Framework = "numpy", **view: Any
    ) -> Any:
        """One tensor, or with `slice="0:4,8:"` a part of it."""
        path = f"{names.version_path(reference)}/tensors/{segment(name)}"
        with Download(self._http, path, view, self._headers, self.verify) as download:
            data = download.read(download.size)
            shape = tuple(int(dim) for dim in download.headers["Tensor-Shape"].split(",") if dim)
            raw = RawTensor(download.headers["Tensor-Dtype"], shape, data)
        return from_raw(raw, framework)

    def slices(self, reference: str, items: Iterable[Slice], **view: Any) -> None:
        """Fills buffers with parts of tensors. An item is (name, "0:4,8:" or None, buffer)."""
        read_slices(self, self.pin(reference), items, **self._with_pinned_config(view))

    def wait(self, reference: str, known: str | None, seconds: float = math.inf) -> Json | None:
        """The manifest, once the reference means a committed version whose id is not `known`; or
        None after `seconds`. With no `known`, the version need not exist yet."""
        path, deadline = names.version_path(reference), time.monotonic() + seconds
        while True:
            span = math.ceil(max(0, min(deadline - time.monotonic(), self._longest_wait)))
            try:
                manifest = self._http.json("GET", path, {"known": known, "wait": span})
                if manifest["id"]:
                    return manifest
            except ServerError as error:
                if error.status != 304 and (known or error.code != "not_found"):
                    raise
            if time.monotonic() >= deadline:
                return None

    def follow(
        self, reference: str, framework: Framework = "numpy", *, in_place: bool = False, **view: Any
    ) -> Iterator[tuple[Json, dict[str, Any]]]:
        """Yields the manifest and the tensors of the present version, and then of each that the
        reference has moved to when the caller asks again. It fetches only what changed.

        With `in_place` the tensors are not copied: the next step changes them, and the caller
        must not.
        """
        return follow(self, reference, framework, in_place, view)

    def read_file(self, reference: str, path: str, *, attempt: str | None = None) -> bytes:
        path = names.file_path(reference, path)
        with Download(self._http, path, {"attempt": attempt}, {}, self.verify) as download:
            return bytes(download.read(download.size))

    def read_spans(
        self, reference: str, path: str, spans: Iterable[tuple[int, int]]
    ) -> list[bytes]:
        """Parts of a file, each given as (offset, size). They ascend and do not overlap."""
        parts, path = [], names.file_path(reference, path)
        with Download(self._http, path, {}, {}, self.verify) as download:
            for offset, size in spans:
                download.skip_to(offset)
                parts.append(bytes(download.read(size)))
        return parts

    def pull(
        self,
        reference: str,
        folder: PathLike,
        *,
        allow_open: bool = False,
        progress: Progress | None = None,
    ) -> Json:
        """Saves the uploaded files under `folder` in place of an earlier pull's, and returns the
        manifest. An open version is refused without `allow_open`."""
        manifest = self.manifest(reference)
        if not manifest["id"] and not allow_open:
            raise NotCommitted(
                f"{reference} is still open, so files may be missing; commit it, or ask for what "
                "it has with --allow-open (allow_open=True)"
            )
        pinned = names.pinned(manifest)
        attempt = None if manifest["id"] else manifest["attempt"]
        sizes = {
            file["path"]: file["bytes"]
            for file in manifest["files"]
            if not folders.is_own(file["path"])
        }
        pulled = PulledFolder(Path(folder), manifest["id"] or uuid.uuid4().hex, sizes)
        tally = folders.Tally(sum(sizes.values()), progress)

        def fetch(path: str) -> None:
            address, params = names.file_path(pinned, path), {"attempt": attempt}
            with Download(self._http, address, params, {}, self.verify, tally.part()) as download:
                download.save(pulled.waiting(path))

        folders.side_by_side(fetch, sizes, self.jobs)
        pulled.finish()
        return manifest

    def pull_view(
        self,
        reference: str,
        folder: PathLike,
        *,
        format: str | None = None,
        progress: Progress | None = None,
        **view: Any,
    ) -> Path:
        """Saves a view into `folder` in place of the weights of earlier pulls. Other ranks and
        formats of the same view stay."""
        reference = self.pin(reference)
        shared = [(key, view[key]) for key in sorted(view) if key != "rank"]
        with self._open_view(reference, *_view_name(format, view), progress) as download:
            name, source = download.file_name, repr((reference, shared))
            pulled = PulledFolder(Path(folder), source, {name: download.size}, True)
            download.save(pulled.waiting(name))
        pulled.finish()
        return Path(folder) / name


def _view_name(format: str | None, view: Json, prefers_ckpt: bool = False) -> tuple[str, Json]:
    """The last part of a view's path, and its parameters."""
    if view.get("pack"):
        return "weights.tar", {**view, "format": format}
    return f"weights.{format or ('ckpt' if prefers_ckpt else 'safetensors')}", view
