"""Requests written byte by byte, for clients that stall, leave early or break the rules."""

import base64
import hashlib
import http.client
import json
import re
import socket

from support.server import wait_until


def connect(server, receive_buffer=None):
    """A small `receive_buffer` keeps the kernel from taking a whole reply for the reader."""
    client = socket.socket()
    if receive_buffer:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    client.settimeout(60)
    client.connect(("127.0.0.1", server.port))
    return client


def head(method, path, headers=None):
    path = path if path.startswith("/") else f"/v1/checkpoints/{path}"
    lines = [f"{name}: {value}" for name, value in {"Host": "localhost", **(headers or {})}.items()]
    return "\r\n".join([f"{method} {path} HTTP/1.1", *lines, "", ""]).encode()


def digest_field(data):
    """The value of a Content-Digest or Repr-Digest header."""
    return f"sha-256=:{base64.b64encode(hashlib.sha256(data).digest()).decode()}:"


def begin(server, method, path, headers=None, body=b"", receive_buffer=None):
    """Sends a request's head and the start of its body, and returns the socket."""
    client = connect(server, receive_buffer)
    client.sendall(head(method, path, headers) + body)
    return client


def begin_upload(server, path, data, sent):
    return begin(server, "PUT", path, {"Content-Length": len(data)}, data[:sent])


def begin_download(server, path):
    """Returns the socket and its reply, of which only the head has been read."""
    client = begin(server, "GET", path, receive_buffer=16384)
    return client, reply(client)


def reply(client, method="GET"):
    response = http.client.HTTPResponse(client, method=method)
    response.begin()
    return response


def problem(client):
    """Reads a reply that must be a problem body, and returns its status and code."""
    response = reply(client)
    assert response.headers["Content-Type"] == "application/problem+json"
    return response.status, json.load(response)["code"]


def wait_for_close(client):
    try:
        while client.recv(1 << 20):
            pass
    except ConnectionResetError:
        pass


def metrics(server, **options):
    """Every sample, by its name and labels as they are written."""
    text = server.get("/metrics", **options).text
    return {name: float(value) for name, value in re.findall(r"^([^#].*) (\S+)$", text, re.M)}


def wait_for_active(server, kind, count):
    """Waits until exactly that many downloads, uploads or work requests are under way."""
    wait_until(lambda: metrics(server)[f'ckptd_http_active_requests{{kind="{kind}"}}'] == count)


def waiting(server, kind):
    return metrics(server)[f'ckptd_http_waiting_requests{{kind="{kind}"}}']


def wait_for_waiting(server, kind, count):
    """Waits until exactly that many stand in the line for that kind of place."""
    wait_until(lambda: waiting(server, kind) == count)
