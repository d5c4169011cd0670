"""SIGKILL at random moments, under writers, readers, retention, collection and compression.

CKPTD_SOAK_KILLS and CKPTD_SOAK_SEED make the run longer or different.
"""

import os
import random

import pytest

from support import blobs, steps
from support.soak import KEEP_LAST, Soak

KILLS = int(os.environ.get("CKPTD_SOAK_KILLS", "12"))
SEED = int(os.environ.get("CKPTD_SOAK_SEED", "1"))


@pytest.mark.concurrent
def test_no_kill_loses_a_commit_or_changes_a_byte(server):
    rng, soak = random.Random(SEED), Soak(server)
    soak.prepare()
    for kill in range(KILLS):
        since = max(soak.acknowledged["kept"])
        soak.run_until_killed(rng)
        if kill % 100 == 5:
            result = server.command("fsck")
            assert result.returncode == 0, result.stdout + result.stderr
        server.start()
        server.post("/v1/admin/gc")  # It would refuse an index that is not sound.
        for run in KEEP_LAST:
            soak.check(run, since if run == "kept" else 0)

    steps.compress(server)
    soak.check("kept")
    soak.assert_every_encoding_is_used()
    blobs.assert_sound(server)
    assert soak.commits() > len(KEEP_LAST) and soak.reads > 0
    print(f"{KILLS} kills, {soak.commits()} acknowledged commits, {soak.reads} reads under traffic")
