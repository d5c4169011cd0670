"""Uploads that stop halfway, sent over a bare socket."""

import json
import socket

from support import wire


class PartialPut:
    """A PUT that states `length` and sends only what it is given."""

    def __init__(self, server, path, length, start=b"", headers=None):
        fields = {"Content-Length": length, **(headers or {})}
        self.socket = wire.begin(server, "PUT", path, fields, start)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def first_status(self):
        """Looks at the first status line, which may be 100 Continue, without taking it."""
        line = self.socket.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL)
        return int(line.split()[1])

    def finish(self, rest=b""):
        """Sends the rest, and returns the reply's status and JSON body."""
        self.socket.sendall(rest)
        with wire.reply(self.socket) as reply:
            return reply.status, json.loads(reply.read())


def unfinished(server, version):
    """The version's unfinished uploads by path; empty if there is no such version."""
    manifest = server.get(version, (200, 404)).json()
    return {upload["path"]: upload for upload in manifest.get("uploads", [])}
