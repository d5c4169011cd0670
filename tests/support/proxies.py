"""Proxies in front of the test's own object store and database, which misbehave on cue."""

import contextlib
import http.client
import http.server
import socket
import threading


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


class S3Proxy(http.server.ThreadingHTTPServer):
    """`before(method, path)` may block, and may return "slow down", "cut", "flip" or
    "other etag"."""

    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _S3Handler)
        self.port, self.url = port, f"http://127.0.0.1:{self.server_port}"
        self.seen, self.before = [], lambda method, path: None
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class PostgresProxy:
    """Breaks the connection at a writer's commit: `before_commit()` returns "lose the reply",
    "lose the request" or None."""

    def __init__(self, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port, self.before_commit = self._listener.getsockname()[1], lambda: None
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far, mute = socket.create_connection(("127.0.0.1", self._port)), threading.Event()
                for pump in (self._pump_requests, self._pump_replies):
                    threading.Thread(target=pump, args=(near, far, mute), daemon=True).start()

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
