import runpy

import pytest

from support.server import ROOT


@pytest.fixture
def enter(server, tmp_path, monkeypatch):
    """Moves this process into a folder, as a launch on another machine would start in."""
    monkeypatch.setenv("CKPTD_URL", server.url)

    def enter(name):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        return tmp_path / name

    return enter


@pytest.fixture
def example():
    """Runs an example in this process, which has already paid for the imports."""
    return lambda name, *args: runpy.run_path(str(ROOT / "examples" / name))["main"](*args)
