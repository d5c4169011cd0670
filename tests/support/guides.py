"""The commands of a guide in docs/guides, run in one shell as a reader would type them."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from support.server import BINARY, ROOT

DEFAULT_ADDRESS = "127.0.0.1:8570"


def run(page, folder, address, left_out=(), **env):
    """Returns what the commands print. `left_out` has the start of each block that is not run."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guides" / page).read_text(), re.DOTALL)
    kept = [block for block in blocks if not block.startswith(left_out)]
    assert len(kept) == len(blocks) - len(left_out)
    script = "".join(kept)
    assert DEFAULT_ADDRESS in script
    script = 'ckptctl() { python -m ckptd "$@"; }\n' + script.replace(DEFAULT_ADDRESS, address)
    paths = Path(sys.executable).parent, BINARY.parent, os.environ["PATH"]
    env |= {"PATH": os.pathsep.join(map(str, paths)), "PYTHONPATH": ROOT / "clients/python/src"}
    output = folder / "guide.log"
    with output.open("w") as out:
        shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=folder,
            env=os.environ | {name: str(value) for name, value in env.items()},
            stdout=out,
            stderr=out,
            start_new_session=True,
        )
    try:
        assert shell.wait(600) == 0, output.read_text()[-3000:]
    finally:
        # A guide that fails halfway may leave its server running.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return output.read_text()
