"""Keeps a running vLLM server on a tag, through its HTTP routes for weight updates.

The engine is paused before the first weight changes, and is resumed only after every rank has
confirmed one whole version: the new one or, if that failed, the one before. `updates` is the side
that runs in its workers.
"""

import contextlib
import json
import re
import time
from collections.abc import Callable
from typing import Any, NoReturn

import urllib3

from ckptd import names
from ckptd.client import Client
from ckptd.errors import EngineError, Error, NotCommitted, ServerError
from ckptd.transport import is_passing
from ckptd.vllm import NAME

_LOOK_EVERY = 10.0  # Seconds until a restarted engine is noticed.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_SETUP = (
    "start vLLM with VLLM_SERVER_DEV_MODE=1, --load-format ckptd and "
    """--weight-transfer-config '{"backend": "ckptd"}'"""
)


class _StillServing(EngineError):
    """The engine runs on its earlier version, so another try is not urgent."""


class Engine:
    """vLLM's routes. A request is never repeated, since a repeat may mean something else."""

    def __init__(self, url: str, timeout: float) -> None:
        self.url, self._timeout = url.rstrip("/"), urllib3.Timeout(connect=10, read=timeout)

    def call(self, method: str, path: str, body: object = None) -> Any:
        try:
            # vLLM drops a connection after an error and when it is idle, so none is used again.
            with urllib3.PoolManager(timeout=self._timeout) as pool:
                reply = pool.request(method, self.url + path, json=body, retries=False)
        except urllib3.exceptions.HTTPError as cause:
            raise EngineError(f"no reply from {self.url}: {cause}") from cause
        if reply.status == 404:
            raise EngineError(f"{self.url} has no route {path}; {_SETUP}")
        text = reply.data.decode(errors="replace")
        with contextlib.suppress(ValueError, TypeError, KeyError):
            if reply.status == 200:
                return dict(json.loads(text))
            text = json.loads(text)["error"]["message"]
        raise EngineError(f"{self.url}{path} answered {reply.status}: {text[:1000]}")

    def weight_version(self) -> str:
        return str(self.call("GET", "/weight_info").get("weight_version"))

    def is_paused(self) -> bool:
        return bool(self.call("GET", "/is_paused").get("is_paused"))

    def check_setup(self) -> None:
        """Asked first, since a call that fails on all its ranks can leave an engine unusable."""
        config = self.call("GET", "/server_info?config_format=json").get("vllm_config") or {}
        if (config.get("weight_transfer_config") or {}).get("backend") != NAME:
            raise EngineError(f"{self.url} takes no weights from ckptd; {_SETUP}")

    def load(self, reference: str | None, weight_version: str) -> None:
        """For a paused engine. None is the version that it started from."""
        begun = self.call("POST", "/collective_rpc", {"method": "has_incomplete_weight_update"})
        if set(begun["results"]) == {"True"}:
            # An earlier follower may have left an update open, which keeps another from starting.
            with contextlib.suppress(EngineError):
                self.call("POST", "/finish_weight_update", {})
        self.call("POST", "/start_weight_update")
        self.call("POST", "/update_weights", {"update_info": {"version": reference}})
        self.call("POST", "/finish_weight_update", {"weight_version": weight_version})


class Follower:
    """`in_flight` is vLLM's pause mode."""

    def __init__(
        self, client: Client, reference: str, engine: Engine, in_flight: str = "wait"
    ) -> None:
        self._run, _ = names.split(reference)
        self._client, self._reference, self._engine = client, reference, engine
        self._in_flight = in_flight
        # Whether a pause may be that of an unfinished update, by this follower or an earlier one.
        self._may_have_paused = True
        self._known: str | None = None

    def _update(self, wanted: str, served: str) -> None:
        engine = self._engine
        engine.check_setup()
        if not engine.is_paused():
            self._may_have_paused = False
        elif not self._may_have_paused:
            raise EngineError(
                f"{engine.url} was paused or put to sleep; it is updated once it runs"
            )
        try:
            engine.call("POST", "/init_weight_transfer_engine", {"init_info": {"version": wanted}})
        except EngineError as error:
            if self._may_have_paused:
                raise self._go_back(served, error) from error
            raise _StillServing(str(error)) from error
        self._may_have_paused = True
        try:
            engine.call("POST", f"/pause?mode={self._in_flight}&clear_cache=true")
        except EngineError as error:
            raise EngineError(f"{error}; no weights were changed, but it may be paused") from error
        try:
            engine.load(wanted, wanted)
        except EngineError as error:
            raise self._go_back(served, error) from error
        self._resume()

    def _go_back(self, served: str, error: Error) -> EngineError:
        try:
            self._engine.load(served if re.fullmatch(r".+/[0-9a-f]{40}", served) else None, served)
            self._resume()
        except EngineError as second:
            return EngineError(f"{error}; it stays paused, since going back failed too: {second}")
        return _StillServing(f"{error}; it serves the version that it had before")

    def _resume(self) -> None:
        self._engine.call("POST", "/resume")
        self._may_have_paused = False

    def catch_up(self) -> dict[str, Any]:
        """Brings the engine to what the name means now, and says which version that is."""
        manifest = self._client.manifest(self._reference)
        if not manifest["id"]:
            raise NotCommitted(f"{self._reference} is still open; commit it before serving it")
        self._known, began = manifest["id"], time.monotonic()
        wanted, served = f"{self._run}/{manifest['id']}", self._engine.weight_version()
        updates = wanted != served or (self._may_have_paused and self._engine.is_paused())
        if updates:
            self._update(wanted, served)
        self._may_have_paused = False
        outcome = {"updated": updates, "seconds": round(time.monotonic() - began, 3)}
        return {key: manifest[key] for key in ("run", "version", "id")} | outcome

    def _wait(self, seconds: float) -> None:
        """Ends early if the name moves."""
        began = time.monotonic()
        with contextlib.suppress(Error):
            if self._client.wait(self._reference, self._known, seconds):
                return
        time.sleep(max(0.0, began + seconds - time.monotonic()))

    def run(self, report: Callable[[dict[str, Any]], None]) -> NoReturn:
        """Reports each update and failure. It ends only if the server refuses the name or token."""
        pause = _FIRST_PAUSE
        while True:
            try:
                if (served := self.catch_up())["updated"]:
                    report(served)
                seconds, pause = _LOOK_EVERY, _FIRST_PAUSE
            except Error as error:
                if isinstance(error, ServerError) and error.status != 404 and not is_passing(error):
                    raise
                report({"code": error.code, "detail": str(error)})
                longest = _LONGEST_PAUSE if isinstance(error, _StillServing) else _LOOK_EVERY
                seconds = min(pause, longest)
                pause = seconds * 2
            self._wait(seconds)
