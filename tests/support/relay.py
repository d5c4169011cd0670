"""A TCP relay in front of a test server, which breaks connections or changes bytes on cue."""

import contextlib
import socket
from functools import partial

from support.listeners import TcpProxy


class Relay(TcpProxy):
    """`faults[direction]` lists (offset, "cut" or "flip"). Each strikes once, on the first
    connection that carries that many bytes. The directions are "up" and "down"."""

    def __init__(self, port):
        self.faults, self.carried = {"up": [], "down": []}, {"up": 0, "down": 0}
        super().__init__(port, self._pumps)
        self.url = f"http://127.0.0.1:{self.port}"

    def _pumps(self, near, far):
        return partial(self._pump, near, far, "up"), partial(self._pump, far, near, "down")

    def _pump(self, source, sink, direction):
        faults, position = self.faults[direction], 0
        with contextlib.suppress(OSError):
            while block := bytearray(source.recv(1 << 16)):
                if faults and position <= faults[0][0] < position + len(block):
                    offset, fault = faults.pop(0)
                    if fault == "cut":
                        break
                    block[offset - position] ^= 1
                sink.sendall(block)
                position += len(block)
                self.carried[direction] += len(block)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()
