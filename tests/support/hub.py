"""Stock Hugging Face clients, pointed at a server. They read HF_ENDPOINT once, at import, so each
runs in a process of its own."""

import os
import subprocess
import sys


def run_client(server, home, *arguments, token=None):
    """Runs Python with those arguments and returns the last line that it prints."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    env |= {
        "HF_ENDPOINT": f"{server.url}/hub",
        "HF_HOME": str(home),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    }
    if token:
        env["HF_TOKEN"] = token
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-3000:]
    return done.stdout.rstrip().rpartition("\n")[2]
