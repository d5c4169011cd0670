"""Every format that was ever released still opens, whole."""

import itertools
import json
import subprocess
import time

import pytest

from support import archives, backends, blobs, pinned_views, sample_store
from support.server import BINARY, ROOT

FIXTURES = ROOT / "tests/fixtures/format"


@pytest.mark.parametrize("archive", sorted(path.name for path in FIXTURES.glob("*.tar.gz")))
def test_an_old_data_folder_opens_whole(launch, tmp_path, archive):
    archives.unpack(FIXTURES / archive, tmp_path)
    # The folder's open version must not expire, however old the fixture gets.
    server = launch("--open-ttl", "876000h", home=tmp_path, backend=backends.LOCAL)
    assert sample_store.ids(server) == json.loads((tmp_path / "ids.json").read_text())
    sample_store.check(server)
    if archive != "1.tar.gz":
        sample_store.check_compressed(server)
    sample_store.compress_old_versions(server)
    blobs.assert_sound(server)


def test_a_migration_reads_no_weights_and_survives_kills(launch, tmp_path):
    archives.unpack(FIXTURES / "1.tar.gz", tmp_path)
    data = tmp_path / "data"
    command = [BINARY, "serve", "--data", data, "--listen", "127.0.0.1:0", "--open-ttl", "876000h"]
    (data / "blobs").rename(tmp_path / "away")
    # Each try lives a little longer, until one has got as far as the new stamp.
    for milliseconds in itertools.count():
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            deadline = time.monotonic() + milliseconds / 1000
            while time.monotonic() < deadline and "format 1" in (data / "FORMAT").read_text():
                time.sleep(0.0002)
            assert server.poll() is None
            server.kill()
        if "format 2" in (data / "FORMAT").read_text():
            break
    (tmp_path / "away").rename(data / "blobs")
    server = launch("--open-ttl", "876000h", home=tmp_path, backend=backends.LOCAL)
    assert milliseconds > 1
    sample_store.check(server)
    blobs.assert_sound(server)


def test_this_build_s_format_has_a_fixture(local_server):
    assert (FIXTURES / f"{archives.format_of(local_server)}.tar.gz").exists()


def test_every_view_of_a_stored_version_keeps_its_etag_and_its_bytes(launch, tmp_path):
    archives.unpack(FIXTURES.with_name("views") / "store.tar.gz", tmp_path)
    server = launch(home=tmp_path, backend=backends.LOCAL)
    pins = json.loads((FIXTURES.with_name("views") / "pins.json").read_text())
    assert list(pins) == pinned_views.REQUESTS
    changed = {}
    for request, pin in pins.items():
        seen = pinned_views.observe(server, request)
        if fields := [key for key in pin if seen.get(key) != pin[key]]:
            changed[request] = fields
    assert changed == {}
