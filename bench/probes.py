"""Measures how quickly probes and lists answer while curl clients upload and download flat out,
and what stalled downloads cost in memory.

    python bench/probes.py [--binary build/ckptd] [--clients 64] [--seconds 15]
"""

import argparse
import contextlib
import http.client
import json
import os
import resource
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

PROBES = ["/healthz", "/readyz", "/v1/checkpoints", "/v1/checkpoints/model", "/metrics"]
CUT = "/v1/checkpoints/model/v/tensors/w?slice=:,0:4096"
COLUMNS = 8192
STALLED = 512


def write_weights(path: Path, rows: int) -> None:
    size = rows * COLUMNS * 2
    entry = {"dtype": "BF16", "shape": [rows, COLUMNS], "data_offsets": [0, size]}
    header = json.dumps({"w": entry}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + os.urandom(size))


def curl(port: int, path: str, *options: str | Path) -> None:
    url = f"http://127.0.0.1:{port}{path}"
    subprocess.run(["curl", "-fsS", "-o", os.devnull, *options, url], check=True)


@contextlib.contextmanager
def serving(binary: Path, folder: Path) -> Iterator[tuple[int, int]]:
    """Yields the server's process id and port."""
    command = [str(binary), "serve", "--data", str(folder / "data"), "--listen", "127.0.0.1:0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            assert process.stdout
            yield process.pid, int(process.stdout.readline().rpartition(b":")[2])
        finally:
            process.terminate()


def anonymous_mib(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) // 1024


def time_probe(port: int, path: str) -> float:
    """Milliseconds, on a new connection as a prober's would be."""
    began = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path)
        reply = connection.getresponse()
        reply.read()
    if reply.status != 200:
        raise RuntimeError(f"{path} answered {reply.status}")
    return (time.perf_counter() - began) * 1000


def keep_busy(number: int, port: int, folder: Path, end: float) -> int:
    """Even clients download and odd ones upload new bytes. Returns the transfers made."""
    weights, count = folder / f"{number}.safetensors", 0
    while time.monotonic() < end:
        if number % 2 == 0:
            curl(port, CUT)
        else:
            with weights.open("r+b") as file:
                for offset in range(1 << 20, weights.stat().st_size, 1 << 20):
                    file.seek(offset)
                    file.write(os.urandom(8))
            curl(port, f"/v1/checkpoints/job-{number}/v{count}", "-T", weights)
        count += 1
    return count


def make_load(clients: int, port: int, folder: Path, end: float) -> list[int]:
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(lambda number: keep_busy(number, port, folder, end), range(clients)))


def measure_probes(pid: int, port: int, folder: Path, clients: int, seconds: float) -> None:
    for number in range(1, clients, 2):
        write_weights(folder / f"{number}.safetensors", 1024)
    times: dict[str, list[float]] = {path: [] for path in PROBES}
    end, peak = time.monotonic() + seconds, 0
    # Linux shares the processors between sessions first, so the prober, the load and the server
    # each get one: the figures should show the server's delay, not the prober's.
    with ProcessPoolExecutor(1, initializer=os.setsid) as pool:
        load = pool.submit(make_load, clients, port, folder, end)
        while time.monotonic() < end:
            for path in PROBES:
                times[path].append(time_probe(port, path))
                time.sleep(0.01)
            peak = max(peak, anonymous_mib(pid))
        counts = load.result()
    print(f"{clients} clients made {sum(counts[::2])} downloads and {sum(counts[1::2])} uploads")
    print(f"anonymous memory at its peak: {peak} MiB")
    print(f"{'milliseconds':24}{'count':>8}{'median':>8}{'99%':>8}{'worst':>8}")
    for path, samples in times.items():
        samples.sort()
        figures = (samples[len(samples) // 2], samples[len(samples) * 99 // 100], samples[-1])
        print(f"{path:24}{len(samples):8}" + "".join(f"{figure:8.1f}" for figure in figures))


def measure_stalled(pid: int, port: int) -> None:
    with contextlib.ExitStack() as stack:
        for _ in range(STALLED):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.sendall(f"GET {CUT} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            if client.recv(12) != b"HTTP/1.1 200":
                raise RuntimeError("a download was refused")
        time.sleep(1)
        print(f"anonymous memory under {STALLED} stalled downloads: {anonymous_mib(pid)} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[1] / "build/ckptd")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=15)
    arguments = parser.parse_args()
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_weights(folder / "model.safetensors", 8192)
        with serving(arguments.binary, folder) as (pid, port):
            curl(port, "/v1/checkpoints/model/v", "-T", folder / "model.safetensors")
            measure_probes(pid, port, folder, arguments.clients, arguments.seconds)
        with serving(arguments.binary, folder) as (pid, port):
            measure_stalled(pid, port)


if __name__ == "__main__":
    main()
