"""The real binary on a free loopback port, and requests to it."""

import os
import selectors
import signal
import subprocess
import time
from pathlib import Path

import requests

from support import backends, ckpt, st

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("CKPTD_TEST_BINARY", ROOT / "build/ckptd")).resolve()
FORMATS = {"ckpt": ckpt, "safetensors": st}
SUCCESS = range(200, 300)


def wait_until(condition, seconds=30):
    """Returns the condition's first true result."""
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)
    return result


def warning_codes(manifest):
    return {warning["code"] for warning in manifest["warnings"]}


class Server:
    """A path that begins with a slash is taken as it is; any other is under /v1/checkpoints/."""

    def __init__(self, home, *flags, env=None, backend=backends.LOCAL):
        home.mkdir(parents=True, exist_ok=True)
        self.data, self.log_path = home / "data", home / "server.log"
        self.store_flags = ["--data", str(self.data), *backend.flags]
        self.flags = [str(flag) for flag in flags]
        self.env = {**os.environ, **backend.env, **(env or {})}
        self.backend, self.killed = backend, False
        self.start()

    def start(self, port=0):
        command = [BINARY, "serve", *self.store_flags, "--listen", f"127.0.0.1:{port}", *self.flags]
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, env=self.env
            )
        with self.process.stdout as output, selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            words = output.readline().decode().split() if selector.select(60) else []
        if words[:2] != ["listening", "on"]:
            self.kill()
            raise RuntimeError(f"no ready line:\n{self.log()}")
        self.url, self.killed = words[2], False
        self.port = int(self.url.rpartition(":")[2])

    def stop(self):
        """Ends the server, which must exit cleanly: a sanitizer's finding shows here."""
        self.process.send_signal(signal.SIGTERM)
        try:
            status = self.process.wait(60)
        finally:
            self.process.kill()
        assert self.killed or status == 0, f"exit status {status}:\n{self.log()[-6000:]}"

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.killed = True

    def restart(self):
        self.stop()
        self.start()

    def command(self, name, *args):
        """Runs another ckptd command, such as fsck, on this server's store."""
        command = [BINARY, name, *self.store_flags, *args]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, check=False)

    def memory(self, field):
        """In bytes, one of the kernel's figures for the process, such as RssAnon."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) << 10

    def log(self):
        return self.log_path.read_text(errors="replace")

    def address(self, path):
        return self.url + (path if path.startswith("/") else f"/v1/checkpoints/{path}")

    def request(self, method, path, status=SUCCESS, **options):
        """`status` is a number, several, or None for any. An error must be a problem body."""
        reply = requests.request(method, self.address(path), **{"timeout": 120, **options})
        wanted = [status] if isinstance(status, int) else status
        if wanted is not None and reply.status_code not in wanted:
            raise AssertionError(f"{method} {path} gave {reply.status_code}: {reply.text[:600]}")
        if not reply.ok and method != "HEAD" and not path.startswith("/hub/"):
            assert reply.headers["Content-Type"] == "application/problem+json"
            assert {"status", "code", "detail"} <= set(reply.json())
        return reply

    def get(self, path, status=200, **options):
        return self.request("GET", path, status, **options)

    def head(self, path, status=200, **options):
        return self.request("HEAD", path, status, **options)

    def put(self, path, data=None, status=SUCCESS, **options):
        return self.request("PUT", path, status, data=data, **options)

    def post(self, path, status=SUCCESS, **options):
        return self.request("POST", path, status, **options)

    def delete(self, path, status=204, **options):
        return self.request("DELETE", path, status, **options)

    def put_layout(self, name, layout):
        """Takes rules as a dict, or any layout's bytes."""
        body = {"json": layout} if isinstance(layout, dict) else {"data": layout}
        return self.put(f"/v1/layouts/{name}", **body)

    def put_ranks(self, version, ranks, form="ckpt", query=""):
        """Uploads one file per rank, from a list of tensor dicts or a dict of them by rank."""
        for rank, tensors in ranks.items() if isinstance(ranks, dict) else enumerate(ranks):
            path = f"{version}/files/rank_{rank}/model.{form}"
            self.put(f"{path}?{query}" if query else path, FORMATS[form].dumps(tensors))

    def weights(self, version, query="", form="safetensors", **options):
        """A view, decoded by an independent reader."""
        path = f"{version}/weights.{form}"
        return FORMATS[form].loads(
            self.get(f"{path}?{query}" if query else path, **options).content
        )

    def stored_bytes(self):
        return self.get("/v1/status").json()["stored_bytes"]

    def committed(self, run):
        """The names of the run's commits, the newest first."""
        versions = self.get(run).json()["versions"]
        return [version["name"] for version in versions if version["state"] == "committed"]
