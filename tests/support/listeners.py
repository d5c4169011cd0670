"""Servers of a test's own on a free loopback port. Each answers from threads until it is closed."""

import contextlib
import http.server
import socket
import threading


class HttpListener(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class TcpProxy:
    """Connects each client to `port`. `pumps(near, far)` gives the functions that move bytes."""

    def __init__(self, port, pumps):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=(port, pumps), daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, port, pumps):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                for pump in pumps(near, socket.create_connection(("127.0.0.1", port))):
                    threading.Thread(target=pump, daemon=True).start()
