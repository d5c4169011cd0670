"""HTTP requests with retries. Every request of the API may be repeated safely."""

import base64
import hashlib
import json
import os
import random
import re
import ssl
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import urllib3

from ckptd.errors import Error, ServerError, Unreachable

T = TypeVar("T")
Params = Mapping[str, Any]
Response = urllib3.BaseHTTPResponse

DEFAULT_URL = "http://127.0.0.1:8570"
_PASSING_STATUSES = {429, 502, 503, 504}
_LONGEST_PAUSE = 10.0
_MOST_DOUBLINGS = 7


def is_passing(error: Exception) -> bool:
    """Whether the same request may work later."""
    if isinstance(error, ServerError):
        return error.status in _PASSING_STATUSES
    return isinstance(error, Unreachable)


def digest_field(sha256: bytes) -> str:
    """The value of a Content-Digest or Repr-Digest header."""
    return f"sha-256=:{base64.b64encode(sha256).decode()}:"


def segment(name: str) -> str:
    """urllib3 would resolve a name of dots, and so address another resource."""
    return name.replace(".", "%2E") if name in (".", "..") else quote(name, safe="")


def _spell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def query(params: Params) -> str:
    """Lists repeat their parameter, None leaves it out, and `from_` stands for `from`."""
    pairs = [
        (key.rstrip("_"), _spell(item))
        for key, value in params.items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None
    ]
    return "?" + urlencode(pairs, quote_via=quote) if pairs else ""


def _server_address(url: str) -> str:
    """Drops a user and a password, which are never sent, so that no message can show them."""
    scheme, rest = url.split("://", 1) if re.match(r"\w+://", url) else ("http", url)
    # An @ may also stand in the path of a proxy, and a slash in a password.
    if not re.match(r"(\[[^/@]*\]|[^/@:]*)(:\d+)?(/|$)", rest):
        rest = rest.rpartition("@")[2]
    address = f"{scheme}://{rest}".rstrip("/")
    if route := re.search(r"/(v1|hub|v1/checkpoints(/.*)?)$", f"{scheme}:{rest}".rstrip("/")):
        raise Error(
            f"{address} is a route of the server; set CKPTD_URL to the server's own address, "
            f"{address.removesuffix(route[0])}"
        )
    return address


class Backoff:
    """Pauses between tries, and gives up after `retries` failures with no progress.

    A busy server is serving others, so waiting for it is no failure. With no retries at all, the
    caller has asked not to wait.
    """

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._failures = self._pauses = 0

    def progressed(self) -> None:
        self._failures = self._pauses = 0

    def _is_busy(self, error: Error) -> bool:
        return error.code == "busy" and self._retries > 0

    def gives_up(self, error: Error) -> bool:
        is_spent = self._failures >= self._retries and not self._is_busy(error)
        return is_spent or not is_passing(error)

    def pause_or_raise(self, error: Error) -> None:
        if self.gives_up(error):
            try:
                raise error
            finally:
                del error  # Its traceback has this frame, and a cycle would keep tensors alive.
        pause = 0.1 * 2.0 ** min(self._pauses, _MOST_DOUBLINGS)
        if isinstance(error, ServerError):
            pause = max(pause, error.problem.get("retry_after", 0))
        self._pauses += 1
        if not self._is_busy(error):
            self._failures += 1
        # The jitter keeps the ranks of a job from returning all at once.
        time.sleep(min(pause, _LONGEST_PAUSE) * random.uniform(1.0, 1.5))


class Transport:
    def __init__(
        self, url: str | None, token: str | None, ca_file: str | None, timeout: float, retries: int
    ) -> None:
        token = (token or os.environ.get("CKPTD_TOKEN") or "").strip()
        self.url = _server_address((url or os.environ.get("CKPTD_URL") or DEFAULT_URL).strip())
        self.retries = retries
        self._headers = {"Want-Content-Digest": "sha-256=1"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._ca_file = ca_file or os.environ.get("CKPTD_CA_FILE")
        self._timeout = urllib3.Timeout(connect=min(timeout, 10.0), read=timeout)
        self._pools: dict[int, urllib3.PoolManager] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pools": {}}

    def _pool(self) -> urllib3.PoolManager:
        """A forked process must not share its parent's connections."""
        if os.getpid() not in self._pools:
            pool = urllib3.PoolManager(maxsize=16, ca_certs=self._ca_file)
            self._pools.setdefault(os.getpid(), pool)
        return self._pools[os.getpid()]

    def close(self) -> None:
        self._pool().clear()

    def failure(self, cause: Exception) -> Error:
        if any(isinstance(arg, ssl.SSLCertVerificationError) for arg in cause.args):
            return Error(f"{self.url} is not trusted; set CKPTD_CA_FILE to its CA: {cause}")
        return Unreachable(f"no reply from {self.url}: {cause}")

    def open(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | Iterable[bytes] | None = None,
    ) -> Response:
        """One try. The caller reads the reply to its end, or closes it."""
        try:
            reply = self._pool().request(
                method,
                self.url + path + query(params or {}),
                headers={**self._headers, **(headers or {})},
                body=body,
                timeout=self._timeout,
                retries=False,
                preload_content=False,
                decode_content=False,
            )
        except urllib3.exceptions.HTTPError as cause:
            raise self.failure(cause) from cause
        if reply.status >= 300:
            raise self._refusal(reply)
        return reply

    def read(self, reply: Response, size: int | None = None) -> bytes:
        """Without a size it reads all, and checks that against the reply's Content-Digest."""
        try:
            data = reply.read(size)
        except urllib3.exceptions.HTTPError as cause:
            raise self.failure(cause) from cause
        stated = reply.headers.get("Content-Digest") if size is None else None
        if stated and stated != digest_field(hashlib.sha256(data).digest()):
            raise Unreachable(f"the reply of {self.url} was changed on its way")
        return data

    def _refusal(self, reply: Response) -> ServerError:
        text = self.read(reply).decode(errors="replace")
        problem: dict[str, Any] = {"detail": text[:200].strip() or reply.reason}
        if reply.headers.get("Content-Type", "").startswith("application/problem+json") and text:
            problem = self.decode(text.encode())
        if reply.status == 404 and "request_id" not in problem:
            # Only ckptd can say that something does not exist, and a proxy's code may read alike.
            problem = {"detail": f"{self.url} does not lead to ckptd: {text[:200].strip()}"}
        if reply.headers.get("Retry-After", "").isdigit():
            problem["retry_after"] = int(reply.headers["Retry-After"])
        return ServerError(reply.status, problem)

    def retry(self, action: Callable[[], T]) -> T:
        backoff = Backoff(self.retries)
        while True:
            try:
                return action()
            except Error as error:
                backoff.pause_or_raise(error)

    def fetch(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> bytes:
        return self.retry(lambda: self.read(self.open(method, path, params, headers, body)))

    def json(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        headers: Mapping[str, str] | None = None,
        body: object = None,
    ) -> dict[str, Any]:
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body, allow_nan=False).encode()
        return self.decode(self.fetch(method, path, params, headers, body))

    def decode(self, text: bytes) -> dict[str, Any]:
        try:
            return dict(json.loads(text or b"{}"))
        except (TypeError, ValueError) as cause:
            raise Error(f"{self.url} does not answer as ckptd does: {text[:80]!r}") from cause
