"""What the benchmark takes from the checkout that it lies in."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[1]
CLIENT_SOURCE = ROOT / "clients/python/src"
PYTHONPATH = f"{CLIENT_SOURCE}:{ROOT}"
ENV = {**os.environ, "PYTHONPATH": PYTHONPATH}


def services() -> ModuleType:
    """The tests' own MinIO and PostgreSQL. They need boto3, and minio on the PATH."""
    sys.path.append(str(ROOT / "tests"))
    return importlib.import_module("support.services")
