"""A thousand pods with slow links read at once, from a server with default settings.

It fails unless every pod gets the right bytes. Real pods have processors of their own. These share
one machine, so they begin and end a few at a time, and none ends before all are reading.
"""

import argparse
import asyncio
import json
import math
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bench import measure, models
from bench.checkout import ENV, ROOT
from bench.servers import CURL, Ckptd

PODS, PODS_PER_PYTHON = 1000, 50
# The links stay slow until the line is older than any stock client's timeouts and retries.
SLOW_SECONDS = 75
STARTING_AT_ONCE, STARTING_SECONDS, RELEASED_PER_SECOND = 8, 120, 40
BURST, SLOW_BYTES, SLOW_PAUSE = 16 << 10, 3 << 10, 3
# The model must be far larger than the 1.5 MB that the kernel may take on behalf of a slow link.
HIDDEN, INNER, VOCABULARY = 256, 256, 2048
CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "vocab_size": VOCABULARY,
    "num_attention_heads": 8,
    "num_hidden_layers": 1,
}
PROD = "/v1/checkpoints/llama/prod"
SCRIPT = ROOT / "deploy/fetch-model.sh"
ACTIVE = 'ckptd_http_active_requests{kind="download"}'
WAITING = 'ckptd_http_waiting_requests{kind="download"}'
THREADS = """
import sys, concurrent.futures, {module}
url, *folders = sys.argv[1:]
with concurrent.futures.ThreadPoolExecutor(len(folders)) as pool:
    list(pool.map(lambda folder: {call}, folders))
"""


class SlowLinks:
    """A relay. Until it is released, a connection gets BURST bytes and then 1 KiB a second."""

    def __init__(self, upstream: int) -> None:
        self.upstream, self.release_from, self.released = upstream, math.inf, 0
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self.listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"

    def _release_one(self) -> bool:
        due = self.released < (time.monotonic() - self.release_from) * RELEASED_PER_SECOND
        self.released += due
        return due

    async def _copy(self, source: socket.socket, target: socket.socket) -> None:
        loop, copied, released = asyncio.get_running_loop(), 0, False
        with suppress(OSError):
            while True:
                released = released or (copied >= BURST and self._release_one())
                slow = copied >= BURST and not released
                if not (data := await loop.sock_recv(source, SLOW_BYTES if slow else 1 << 16)):
                    break
                await loop.sock_sendall(target, data)
                copied += len(data)
                await asyncio.sleep(SLOW_PAUSE if slow else 0)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    async def _link(self, pod: socket.socket) -> None:
        with pod, socket.socket() as server:
            # Small buffers and segments, or the kernel would take the whole file for the pod.
            server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 8192)
            server.setblocking(False)
            await asyncio.get_running_loop().sock_connect(server, ("127.0.0.1", self.upstream))
            await asyncio.gather(self._copy(pod, server), self._copy(server, pod))

    async def serve(self) -> None:
        """Ends when the listener is shut down and the pods have closed their connections."""
        links = []
        with suppress(OSError):
            while True:
                pod, _ = await asyncio.get_running_loop().sock_accept(self.listener)
                links.append(asyncio.create_task(self._link(pod)))
        await asyncio.gather(*links)


@contextmanager
def _slow_links(server: Ckptd) -> Iterator[SlowLinks]:
    links = SlowLinks(server.port)
    thread = threading.Thread(target=asyncio.run, args=(links.serve(),))
    with links.listener:
        thread.start()
        try:
            yield links
        finally:
            links.release_from = -math.inf
            links.listener.shutdown(socket.SHUT_RD)
            thread.join()


@dataclass
class Client:
    name: str
    command: Callable[[str, list[Path]], measure.Command]  # From the URL and its pods' folders.
    view: str  # What each pod must end up with.
    pods_per_process: int = 1


def _python(module: str, call: str) -> Callable[[str, list[Path]], measure.Command]:
    program = THREADS.format(module=module, call=call)
    return lambda url, folders: [sys.executable, "-c", program, url, *folders]


CLIENTS = [
    Client(
        "curl",
        lambda url, folders: [
            *CURL,
            "-o",
            folders[0] / "model.safetensors",
            f"{url}{PROD}/weights.safetensors",
        ],
        "weights.safetensors",
    ),
    Client(
        "huggingface_hub",
        _python(
            "huggingface_hub",
            "huggingface_hub.snapshot_download("
            "'llama', revision='prod', local_dir=folder, endpoint=url + '/hub')",
        ),
        "files/model.safetensors",
        PODS_PER_PYTHON,
    ),
    Client(
        "python",
        _python("ckptd", "ckptd.Client(url).download('llama/prod', folder + '/model.safetensors')"),
        "weights.safetensors",
        PODS_PER_PYTHON,
    ),
    Client(
        "script",
        lambda url, folders: ["sh", SCRIPT, url + PROD, *folders],
        "weights.safetensors?engine=vllm&tp=1&pp=1&rank=0",
    ),
]


def _publish(server: Ckptd) -> None:
    layer: dict[str, tuple[int, ...]] = {
        **{f"self_attn.{x}_proj": (HIDDEN, HIDDEN) for x in "qkvo"},
        **{f"mlp.{x}_proj": (INNER, HIDDEN) for x in ("gate", "up")},
        "mlp.down_proj": (HIDDEN, INNER),
        **{f"{x}_layernorm": (HIDDEN,) for x in ("input", "post_attention")},
    }
    shapes = {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    shapes |= dict.fromkeys(("model.embed_tokens", "lm_head"), (VOCABULARY, HIDDEN))
    shapes["model.norm"] = (HIDDEN,)
    model = [models.Tensor(f"{name}.weight", shape, None, "BF16") for name, shape in shapes.items()]
    version = "/v1/checkpoints/llama/v1"
    server.call("PUT", f"{version}/files/model.safetensors", b"".join(models.safetensors(model)))
    server.call("PUT", f"{version}/files/config.json", json.dumps(CONFIG).encode())
    server.call("POST", f"{version}/commit")
    server.call("PUT", "/v1/tags/llama/prod", b'{"version": "v1"}')


def _end(pod: subprocess.Popen[bytes]) -> None:
    if pod.poll() is None:
        os.killpg(pod.pid, signal.SIGKILL)
        pod.wait()


def _readers(server: Ckptd) -> int:
    return server.metric(ACTIVE) + server.metric(WAITING)


def _await_readers(server: Ckptd, count: int) -> None:
    give_up = time.monotonic() + STARTING_SECONDS
    while (readers := _readers(server)) < count:
        if time.monotonic() > give_up:
            raise RuntimeError(f"only {readers} of {count} pods began to read")
        time.sleep(0.25)


def _read_together(server: Ckptd, client: Client, folders: list[Path]) -> tuple[int, float]:
    """Returns the longest line and the slowest probe. A pod that fails ends the benchmark."""
    env = {**ENV, "HF_HOME": str(folders[0].parent / "hf"), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    pods, line_from, worst_probe = [], math.inf, 0.0
    with _slow_links(server) as links, ExitStack() as cleanup:
        for started in range(0, len(folders), client.pods_per_process):
            _await_readers(server, started - STARTING_AT_ONCE)
            if line_from == math.inf and server.metric(WAITING):
                line_from = time.monotonic()
            command = client.command(links.url, folders[started:][: client.pods_per_process])
            pods.append(
                subprocess.Popen(
                    ["nice", "-n", "19", *command],
                    env=env,
                    stdout=subprocess.DEVNULL,
                    process_group=0,
                )
            )
            cleanup.callback(_end, pods[-1])
        _await_readers(server, len(folders))
        longest, now = server.metric(WAITING), time.monotonic()
        links.release_from = max(now, min(now, line_from) + SLOW_SECONDS) if longest else now
        while any(pod.poll() is None for pod in pods):
            worst_probe = max(worst_probe, measure.timed(lambda: server.call("GET", "/readyz")))
            time.sleep(1)
    if failed := sum(pod.returncode != 0 for pod in pods):
        raise RuntimeError(f"{failed} processes of {client.name} failed")
    return longest, worst_probe


def _row(binary: Path, client: Client, count: int) -> str:
    with ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pods-")))
        folders = [home / str(number) for number in range(count)]
        for folder in folders:
            folder.mkdir()
        server = Ckptd(binary, home / "ckptd")
        cleanup.callback(server.stop)
        _publish(server)
        expected = b"".join(server.stream(f"{PROD}/{client.view}"))
        seen = []

        def work() -> int:
            seen.append(_read_together(server, client, folders))
            return len(expected) * count

        sample = measure.observe(server.pids(), work)
        for folder in folders:
            [weights] = folder.glob("*.safetensors")
            if weights.read_bytes() != expected:
                raise RuntimeError(f"a pod of {client.name} got wrong bytes")
    [(longest, probe)] = seen
    return (
        f"| {client.name} | {count:,} | {longest} | {probe:.2f} s | {sample.memory >> 20} MiB "
        f"| {sample.cpu:.1f} s |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.pods", description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "build/ckptd")
    parser.add_argument("--pods", type=int, default=PODS)
    parser.add_argument("--client", choices=[client.name for client in CLIENTS])
    options = parser.parse_args()
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    print("| client | pods with the right bytes | longest line | slowest /readyz | memory | CPU |")
    print("|---|---|---|---|---|---|")
    for client in CLIENTS:
        if options.client in (None, client.name):
            print(_row(options.binary.resolve(), client, options.pods), flush=True)


if __name__ == "__main__":
    main()
