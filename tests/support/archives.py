"""Data folders that are kept as fixtures."""

import contextlib
import subprocess
import tarfile
import tempfile
from pathlib import Path

from support.server import Server


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def _pack(home, target):
    """Archives the data folder of a stopped server, and the JSON files beside it."""
    if target.exists():
        raise SystemExit(f"{target} exists, and the fixture of a released format must not change")
    (home / "data/ckptd-reserve").unlink()
    with tarfile.open(target, "w:gz") as archive:
        for path in (home / "data", *home.glob("*.json")):
            archive.add(path, path.name, filter=_anonymous)


@contextlib.contextmanager
def making(script, name="store.tar.gz"):
    """A server whose data folder is then archived beside the script. `{}` in the name stands for
    the number of the folder's format."""
    with tempfile.TemporaryDirectory() as home:
        server = Server(Path(home))
        try:
            yield server
        finally:
            server.stop()
        _pack(Path(home), Path(script).with_name(name.format(format_of(server))))


def format_of(server):
    return int((server.data / "FORMAT").read_text().split()[-1])


def unpack(archive, home):
    subprocess.run(["tar", "-C", home, "-xf", archive], check=True)
