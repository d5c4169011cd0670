"""Data folders that are kept as fixtures."""

import subprocess
import tarfile


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def pack(home, target):
    """Archives the data folder of a stopped server, and the JSON files beside it."""
    if target.exists():
        raise SystemExit(f"{target} exists, and the fixture of a released format must not change")
    (home / "data/ckptd-reserve").unlink()
    with tarfile.open(target, "w:gz") as archive:
        for path in (home / "data", *home.glob("*.json")):
            archive.add(path, path.name, filter=_anonymous)


def unpack(archive, home):
    subprocess.run(["tar", "-C", home, "-xf", archive], check=True)
