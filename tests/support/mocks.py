"""A loopback HTTP server whose answers a test writes: a credential service, or an object store
with another's habits."""

import contextlib
import dataclasses
import http.client
import http.server
import urllib.parse

from support.listeners import HttpListener


@dataclasses.dataclass
class Request:
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(self.target.partition("?")[2]))

    @property
    def is_listing(self):
        return "prefix" in self.query

    def forward(self, port):
        """The answer of the test's own server on that port."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as far:
            far.request(self.method, self.target, self.body, dict(self.headers))
            reply = far.getresponse()
            return reply.status, reply.read(), dict(reply.getheaders())


def refusal(status, code, message="", headers=None):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return status, body.encode(), headers or {}


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.seen.append(request)
        status, content, headers = self.server.answer(request)
        with contextlib.suppress(OSError):
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = _answer


class Mock(HttpListener):
    """`answer(request)` returns a status, a body and headers. A test may replace it."""

    def __init__(self, answer):
        self.answer, self.seen = answer, []
        super().__init__(_Handler)
