"""Python programs that a test runs as a user would, with the client on their path."""

import os
import socket
import subprocess
import sys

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


def finish(processes, status=0):
    """Returns what each printed."""
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    for process, output in zip(processes, outputs, strict=True):
        assert process.returncode == status, output[-3000:]
    return outputs


def run(server, folder, *args, status=0, **env):
    return finish([start(server, folder, *args, **env)], status)[0]


def run_gloo_ranks(server, folder, count, *args, status=0):
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    group |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    ranks = [start(server, folder, *args, RANK=r, LOCAL_RANK=r, **group) for r in range(count)]
    return finish(ranks, status)
