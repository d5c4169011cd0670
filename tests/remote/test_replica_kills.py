"""The kill soak on two replicas: each is killed at random while the other goes on working.

CKPTD_SOAK_KILLS and CKPTD_SOAK_SEED make the run longer or different.
"""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from support import blobs, steps
from support.soak import KEEP_LAST, Soak

KILLS = int(os.environ.get("CKPTD_SOAK_KILLS", "10"))
SEED = int(os.environ.get("CKPTD_SOAK_SEED", "1"))


def keep_busy(soak, done):
    while not done.is_set():
        soak.server.post("/v1/admin/gc")
        steps.compress(soak.server)
        for run in KEEP_LAST:
            soak.read_latest(run)


def test_no_kill_loses_a_commit_or_changes_a_byte(replicas, store):
    rng, victim, survivor = random.Random(SEED), Soak(replicas[0]), Soak(replicas[1])
    survivor.acknowledged = victim.acknowledged
    victim.prepare()
    for _ in range(KILLS):
        victim.server, survivor.server = rng.sample(replicas, 2)
        since, done = max(victim.acknowledged["kept"]), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            busy = pool.submit(keep_busy, survivor, done)
            try:
                victim.run_until_killed(rng)
            finally:
                done.set()
        busy.result()
        # As if the dead replica's leases had run out, so that what it read is collected too.
        store.sql("UPDATE leases SET expires_at = 0")
        for run in KEEP_LAST:
            survivor.check(run, since if run == "kept" else 0)
        victim.server.start()

    steps.compress(victim.server)
    victim.check("kept")
    victim.assert_every_encoding_is_used()
    survivor.server.stop()
    blobs.assert_sound(victim.server)
    assert victim.commits() > len(KEEP_LAST) and survivor.reads > 0
    print(f"{KILLS} kills, {victim.commits()} commits, {victim.reads + survivor.reads} reads")
