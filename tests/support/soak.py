"""Writers, readers and upkeep that remember what a server acknowledged to them."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import requests

from support import ckpt, st, steps
from support.server import wait_until
from support.tensors import assert_identical, patterned, patterned_model

KEEP_LAST = {"whole": 1, "ranks": 3, "kept": None}
LAYOUT = {"mesh": [["tp", 2]], "rules": [{"match": "*", "split": ["tp"]}]}
FROZEN = patterned_model({"frozen": (200, 200)})


def model(run, step):
    """Some bytes are always shared, some come back after being collected, and some are new.

    Some change a little, so that they are compressed as differences and casts.
    """
    recurring = {"recurring": patterned(f"recurring{step % 5}", (200, 200))}
    fresh = {"trained": (200, 200), "small": (40, 100), "tiny": (4,)}
    drifting = steps.state({run: (200, 200)}, step)
    return FROZEN | recurring | drifting | patterned_model(fresh, step=f"{run}{step}")


class Soak:
    def __init__(self, server):
        self.server = server
        self.steps = {run: itertools.count() for run in KEEP_LAST}
        self.acknowledged = {run: {} for run in KEEP_LAST}  # From step to id.
        self.reads = 0

    def prepare(self):
        self.server.put_layout("two", LAYOUT)
        for run, keep_last in KEEP_LAST.items():
            self.save(run)
            if keep_last:
                self.server.put(f"/v1/retention/{run}", json={"keep_last": keep_last})

    def commits(self):
        return sum(len(steps) for steps in self.acknowledged.values())

    def save(self, run):
        step = next(self.steps[run])
        name, tensors = f"{run}/{step}", model(run, step)
        if run == "ranks":
            shares = [{k: np.split(v, 2)[rank] for k, v in tensors.items()} for rank in range(2)]
            self.server.put_ranks(name, shares)
            reply = self.server.post(f"{name}/commit?layout=two&ranks=2", 201)
        else:
            reply = self.server.put(name, (ckpt, st)[step % 2].dumps(tensors), 201)
        self.acknowledged[run][step] = reply.json()["id"]

    def read_latest(self, run):
        newest = max(self.acknowledged[run], default=None)
        reply = self.server.get(f"{run}/latest/weights.safetensors", (200, 404))
        if reply.status_code == 404:
            assert newest is None
            return
        step = int(reply.headers["Checkpoint-Version"])
        assert newest is None or step >= newest
        assert_identical(st.loads(reply.content), model(run, step))
        self.reads += 1

    def read_older(self, rng):
        step = rng.choice(list(self.acknowledged["kept"])[-8:])
        assert_identical(self.server.weights(f"kept/{step}"), model("kept", step))
        self.reads += 1

    def compress(self, rng):
        """Moving the tag has one version stored raw again, and another compressed."""
        step = rng.choice(list(self.acknowledged["kept"])[-8:])
        self.server.put("/v1/tags/kept/served", json={"version": str(step)})
        steps.compress(self.server)

    def check(self, run, since=0):
        """An acknowledged version may be gone only if enough newer ones made retention take it."""
        listed, after = {}, ""
        while after is not None:
            page = self.server.get(run, (200, 404), params={"after": after or None}).json()
            for version in page.get("versions", []):
                if version["state"] == "committed":
                    listed[int(version["name"])] = version["id"]
            after = page.get("next")

        def assert_retired(step):
            newer = sum(other > step for other in listed)
            assert KEEP_LAST[run] and newer >= KEEP_LAST[run], f"{run}/{step} is lost"

        for step, known_id in self.acknowledged[run].items():
            if step in listed:
                assert listed[step] == known_id
            else:
                assert_retired(step)
        for step in (step for step in listed if step >= since):
            # Retention that a kill interrupted goes on in the background after the start.
            reply = self.server.get(f"{run}/{step}/weights.safetensors", (200, 404))
            if reply.ok:
                assert_identical(st.loads(reply.content), model(run, step))
            else:
                assert_retired(step)

    def assert_every_encoding_is_used(self):
        """Deduplication may show as 0, since blobs that await collection count against it."""
        saved = steps.saved(self.server)
        assert saved["planes"] and saved["differences"] and saved["casts"], saved

    def run_until_killed(self, rng):
        def repeat(action):
            while True:
                try:
                    action()
                except requests.RequestException:
                    assert self.server.killed
                    return

        runs, goal = itertools.cycle(KEEP_LAST), self.commits() + rng.randrange(4)
        actions = [lambda run=run: self.save(run) for run in KEEP_LAST]
        actions.append(lambda: self.read_latest(next(runs)))
        actions.append(lambda: self.server.post("/v1/admin/gc"))
        actions += [lambda: self.read_older(rng), lambda: self.compress(rng)]
        with ThreadPoolExecutor(len(actions)) as pool:
            workers = [pool.submit(repeat, action) for action in actions]
            try:
                # Counting commits first makes a slow machine get as far as a fast one.
                wait_until(lambda: self.commits() >= goal or any(w.done() for w in workers), 120)
                time.sleep(rng.uniform(0, 0.06))
            finally:
                self.server.killed = True
                self.server.kill()
        for worker in workers:
            worker.result()
