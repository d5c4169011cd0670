"""Proxies in front of the test's own object store and database, which misbehave on cue."""

import contextlib
import http.client
import http.server
import socket
import threading
from functools import partial

from support.listeners import HttpListener, TcpProxy


class _S3Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    etag = None

    def log_message(self, *_):
        pass

    def _forward(self, body):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.port)) as far:
            far.request(self.command, self.path, body, dict(self.headers))
            reply = far.getresponse()
            self.etag = reply.getheader("ETag")
            return reply.status, reply.getheader("Content-Length", "0"), reply.read()

    def _relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = None
        if "/witness-of-" not in self.path:  # A timer writes it, so no test could count on it.
            proxy.seen.append((self.command, self.path, self.client_address))
            fault = proxy.before(self.command, self.path)
        if fault == "flip" and body:
            body = bytes([body[0] ^ 1]) + body[1:]
        if fault == "slow down":
            status, length, content = 503, "0", b""
        else:
            status, length, content = self._forward(body)
        if fault == "flip" and status == 200 and content:
            content = bytes([content[0] ^ 1]) + content[1:]
        if fault == "cut":
            self.close_connection = True
            if not content:
                return
            content = content[: len(content) // 2]
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", length)
            if self.etag:
                self.send_header("ETag", '"opaque"' if fault == "other etag" else self.etag)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_PUT = do_HEAD = do_DELETE = _relay


class S3Proxy(HttpListener):
    """`before(method, path)` may block, and may return "slow down", "cut", "flip" or
    "other etag"."""

    def __init__(self, port):
        self.port, self.seen, self.before = port, [], lambda method, path: None
        super().__init__(_S3Handler)


class PostgresProxy(TcpProxy):
    """Breaks the connection at a writer's commit: `before_commit()` returns "lose the reply",
    "lose the request" or None."""

    def __init__(self, port):
        self.before_commit = lambda: None
        super().__init__(port, self._pumps)

    def _pumps(self, near, far):
        ends = near, far, threading.Event()
        return partial(self._pump_requests, *ends), partial(self._pump_replies, *ends)

    def _pump_requests(self, near, far, mute):
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while block := near.recv(1 << 16):
                fault = self.before_commit() if b"INSERT INTO receipts" in block else None
                if fault == "lose the request":
                    break
                if fault:
                    mute.set()
                far.sendall(block)
        with contextlib.suppress(OSError):
            far.shutdown(socket.SHUT_RDWR)

    def _pump_replies(self, near, far, mute):
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while (block := far.recv(1 << 16)) and not mute.is_set():
                near.sendall(block)
        with contextlib.suppress(OSError):
            near.shutdown(socket.SHUT_RDWR)
