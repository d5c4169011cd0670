"""ckptd and nginx on free loopback ports, and curl as their client."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from bench import measure
from bench.measure import Sample
from bench.models import BLOCK, Block

CURL = ["curl", "--silent", "--show-error", "--fail", "--fail-early", "--noproxy", "*"]


class Server:
    port: int
    process: subprocess.Popen[str]

    def pids(self) -> list[int]:
        return [self.process.pid]

    def url(self, path: str) -> str:
        return f"http://127.0.0.1:{self.port}{path}"

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def stream(self, path: str) -> Iterator[bytes]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            if reply.status != 200:
                raise RuntimeError(f"GET {path}: {reply.status} {reply.read()!r}")
            yield from iter(lambda: reply.read(BLOCK), b"")
            if reply.length:
                raise RuntimeError(f"GET {path}: the last {reply.length} bytes did not come")

    def download(self, paths: Sequence[str], into: Path | None = None, times: int = 1) -> Sample:
        """One curl for each path, all at once. Each fetches its path `times` times in a row."""
        targets = [into / str(i) if into else Path(os.devnull) for i in range(len(paths))]
        commands: list[measure.Command] = [
            [*CURL, "-w", "%{size_download} ", *["-o", str(target), self.url(path)] * times]
            for path, target in zip(paths, targets, strict=True)
        ]
        return measure.observe(
            self.pids(), lambda: sum(map(int, " ".join(measure.run_all(commands)).split()))
        )

    def first_byte(self, path: str) -> float:
        """Seconds from connecting to the first byte of the body."""
        request, received = f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode(), b""
        with socket.socket() as client:
            start = time.perf_counter()
            client.connect(("127.0.0.1", self.port))
            client.sendall(request)
            while not received.partition(b"\r\n\r\n")[2]:
                if not (more := client.recv(4096)):
                    raise RuntimeError(f"GET {path}: the connection closed")
                received += more
            seconds = time.perf_counter() - start
        if not received.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"GET {path}: {received!r}")
        return seconds


class Ckptd(Server):
    def __init__(self, binary: Path, home: Path, *flags: str) -> None:
        home.mkdir(parents=True)
        self.home, self.data = home, home / "data"
        self.command = [str(binary), "serve", "--data", str(self.data), *flags]
        self.start()

    def start(self) -> None:
        with (self.home / "log").open("a") as log:
            command = [*self.command, "--listen", "127.0.0.1:0"]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        assert self.process.stdout
        with self.process.stdout as output:
            ready = output.readline()
        if not ready.startswith("listening on"):
            raise RuntimeError(f"ckptd did not start: {(self.home / 'log').read_text()}")
        self.port = int(ready.rpartition(":")[2])

    def restart(self) -> None:
        """A new process has no blob mapped or checked, no version decoded and no spare buffer."""
        self.stop()
        self.start()

    def call(
        self, method: str, path: str, body: bytes | Iterable[Block] | None = None, size: int = 0
    ) -> Any:
        """Returns the reply's JSON, if any. With a `size`, the body's blocks are not copied."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, {"Content-Length": str(size)} if size else {})
            reply = connection.getresponse()
            text = reply.read()
        if reply.status >= 300:
            raise RuntimeError(f"{method} {path}: {reply.status} {text!r}")
        return json.loads(text) if text else None

    def upload(self, files: dict[str, Path], commit: str = "") -> Sample:
        """One curl for each file, all at once, and then the commit if there is one."""

        def work() -> int:
            measure.run_all([*CURL, "-T", file, self.url(path)] for path, file in files.items())
            if commit:
                self.call("POST", commit)
            return sum(file.stat().st_size for file in files.values())

        return measure.observe(self.pids(), work)

    def settle(self, version: str) -> None:
        """Waits for the statistics that follow a commit, so that they slow no later sample."""
        self.call("GET", f"{version}/stats")

    def metric(self, name: str) -> int:
        lines = b"".join(self.stream("/metrics")).decode().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name} "))

    def forget(self, run: str) -> None:
        """Deletes a run and frees its blobs, so that the same bytes are new again."""
        self.call("DELETE", f"/v1/checkpoints/{run}")
        self.call("POST", "/v1/admin/gc")
        os.sync()


NGINX_CONFIG = """
daemon off;
{user}
worker_processes auto;
pid {home}/pid;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    sendfile on;
    tcp_nopush on;
    client_body_temp_path {home}; proxy_temp_path {home}; fastcgi_temp_path {home};
    uwsgi_temp_path {home}; scgi_temp_path {home};
    server {{ listen 127.0.0.1:{port} reuseport; root {root}; }}
}}
"""


class Nginx(Server):
    """Debian's settings for static files, with each worker accepting its own connections."""

    def __init__(self, home: Path, root: Path) -> None:
        program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
        if not program:
            raise RuntimeError("the peer is missing: apt-get install nginx-light")
        home.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        user = "user root;" if os.geteuid() == 0 else ""
        config = home / "nginx.conf"
        config.write_text(NGINX_CONFIG.format(user=user, home=home, root=root, port=self.port))
        command = [program, "-e", str(home / "log"), "-c", str(config)]
        self.process = subprocess.Popen(command, text=True)
        while not (home / "pid").exists():
            if self.process.poll() is not None:
                raise RuntimeError(f"nginx did not start: {(home / 'log').read_text()}")
            time.sleep(0.05)

    def pids(self) -> list[int]:
        return measure.family(self.process.pid)
