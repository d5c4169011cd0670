"""Every format that was ever released still opens, whole."""

import json
import subprocess

import pytest

from support import backends, blobs, sample_store
from support.server import ROOT

FIXTURES = ROOT / "tests/fixtures/format"


@pytest.mark.parametrize("archive", sorted(path.name for path in FIXTURES.glob("*.tar.gz")))
def test_an_old_data_folder_opens_whole(launch, tmp_path, archive):
    subprocess.run(["tar", "-C", tmp_path, "-xf", FIXTURES / archive], check=True)
    # The folder's open version must not expire, however old the fixture gets.
    server = launch("--open-ttl", "876000h", home=tmp_path, backend=backends.LOCAL)
    assert sample_store.ids(server) == json.loads((tmp_path / "ids.json").read_text())
    sample_store.check(server)
    blobs.assert_sound(server)


def test_this_build_s_format_has_a_fixture(local_server):
    number = (local_server.data / "FORMAT").read_text().split()[-1]
    assert (FIXTURES / f"{number}.tar.gz").exists()
