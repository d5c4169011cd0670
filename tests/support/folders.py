"""Folders, as dicts from path to bytes, on their way into a server and out of it."""

from support import tar
from support.server import warning_codes


def inside(folder, files):
    return {f"{folder}/{path}": content for path, content in files.items()}


def publish(server, version, files, query="", **options):
    """Returns the codes of the commit's warnings."""
    return warning_codes(server.put(f"{version}?{query}", tar.dumps(files), 201, **options).json())


def refuse(server, version, files, query=""):
    """Returns the problem for which the commit is refused."""
    return server.put(f"{version}?{query}", tar.dumps(files), 409).json()


def from_hub(server, run):
    paths = [file["rfilename"] for file in server.get(f"/hub/api/models/{run}").json()["siblings"]]
    return {path: server.get(f"/hub/{run}/resolve/main/{path}").content for path in paths}
