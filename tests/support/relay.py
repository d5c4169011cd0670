"""A TCP relay in front of a test server, which breaks connections or changes bytes on cue."""

import contextlib
import socket
import threading


class Relay:
    """`faults[direction]` lists (offset, "cut" or "flip"). Each strikes once, on the first
    connection that carries that many bytes. The directions are "up" and "down"."""

    def __init__(self, port):
        self.faults, self.carried = {"up": [], "down": []}, {"up": 0, "down": 0}
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self._port))
                for args in ((near, far, "up"), (far, near, "down")):
                    threading.Thread(target=self._pump, args=args, daemon=True).start()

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
