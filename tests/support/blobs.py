"""The blob files of a server on a data folder, and ways to harm them."""


def files(server):
    return sorted(path for path in (server.data / "blobs").glob("*/*"))


def holding(server, array):
    """The one file that starts with the array's bytes."""
    start = array.tobytes()[:64]
    [path] = [path for path in files(server) if path.read_bytes().startswith(start)]
    return path


def flip_bit(path, offset=1000):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x10]))


def cut_short(path):
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size // 2)


def assert_sound(server):
    """Stops the server and runs fsck."""
    server.stop()
    result = server.command("fsck")
    assert result.returncode == 0, result.stdout + result.stderr
