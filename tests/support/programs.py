"""Python programs that a test runs as a user would, with the client on their path."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed

from support.server import ROOT


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start(server, folder, *args, **env):
    paths = os.pathsep.join(str(ROOT / path) for path in ("clients/python/src", "tests"))
    env = {"PYTHONPATH": paths, "CKPTD_URL": server.url, "OMP_NUM_THREADS": "1", **env}
    return subprocess.Popen(
        [sys.executable, *map(str, args)],
        cwd=folder,
        env=os.environ | {name: str(value) for name, value in env.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def _read(process):
    """Returns the status, which is None if the time ran out, and the output."""
    try:
        output, _ = process.communicate(timeout=600)
    except subprocess.TimeoutExpired as expired:
        return None, (expired.output or b"").decode(errors="replace")
    return process.returncode, output


def finish(processes, status=0):
    """Returns what each printed.

    The programs of a job wait for one another. So all are read at once, or one with a full pipe
    would stop the rest, and the first to fail ends them all.
    """
    with ThreadPoolExecutor(len(processes)) as pool:
        readers = [pool.submit(_read, process) for process in processes]
        try:
            passed = all(reader.result()[0] == status for reader in as_completed(readers))
        finally:
            for process in processes:
                process.kill()
    ends = [reader.result() for reader in readers]
    assert passed, "\n".join(
        f"Program {number} has status {code}:\n{output[-3000:]}"
        for number, (code, output) in enumerate(ends)
    )
    return [output for _, output in ends]


def run(server, folder, *args, status=0, **env):
    return finish([start(server, folder, *args, **env)], status)[0]


def run_gloo_ranks(server, folder, count, *args, status=0):
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    group |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    ranks = [start(server, folder, *args, RANK=r, LOCAL_RANK=r, **group) for r in range(count)]
    return finish(ranks, status)
