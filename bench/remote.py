"""A replica on MinIO and PostgreSQL, beside the local store and beside the object store itself."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from unittest import mock

from bench import checkout, measure
from bench.measure import Comparison, Result, Sample
from bench.servers import CURL, Ckptd
from bench.stage import LLAMA, QUICK_ROUNDS, Stage, rank_view

BUCKET = "checkpoints"
STRAIGHT = "curl, one object"


class _Straight:
    """curl to the object store, by presigned URLs: an unsigned payload is its fastest."""

    def __init__(self, objects: Any, stage: Stage) -> None:
        self.objects, self.stage, self.file = objects, stage, stage.original
        self.where = {"Bucket": BUCKET, "Key": "straight"}

    def _run(self, operation: str, *words: str | Path) -> Sample:
        url = self.objects.s3.generate_presigned_url(operation, self.where)

        def work() -> int:
            measure.run_all([[*CURL, "-o", os.devnull, *words, url]])
            return self.file.stat().st_size

        return measure.observe([self.objects.process.pid], work)

    def put(self) -> Sample:
        self.objects.s3.delete_object(**self.where)
        self.stage.prepare(self.file)
        return self._run("put_object", "-T", self.file)

    def get(self) -> Sample:
        self.stage.prepare()
        return self._run("get_object")


def _compare(stage: Stage, replica: Ckptd, straight: _Straight) -> Iterator[Result]:
    def upload() -> Sample:
        if replica.call("GET", "/v1/checkpoints")["runs"]:
            replica.forget("llama")
        stage.prepare(stage.original)
        sample = replica.upload({LLAMA: stage.original})
        replica.settle(LLAMA)
        return sample

    def uncached() -> Sample:
        replica.stop()
        shutil.rmtree(replica.data / "cache")
        replica.start()
        stage.prepare()
        return replica.download([f"{LLAMA}/weights.safetensors"])

    ours, theirs = measure.interleave(stage.rounds, upload, straight.put)
    yield Comparison("an upload to S3", STRAIGHT, 0.8, ours, theirs)
    ours, theirs = measure.interleave(stage.rounds, uncached, straight.get)
    yield Comparison("an uncached whole model from S3", STRAIGHT, 0.8, ours, theirs)
    os.sync()
    sides = (
        lambda: replica.download([rank_view(4, 1)], times=4),
        lambda: stage.ckptd.download([rank_view(4, 1)], times=4),
    )
    measure.interleave(1, *sides)
    ours, theirs = measure.interleave(stage.rounds * QUICK_ROUNDS, *sides)
    yield Comparison("a cached TP 4 rank slice from S3", "the local store", 0.9, ours, theirs)


def replica(stage: Stage) -> Iterator[Result]:
    with closing(checkout.services().Services()) as services:
        backend = services.new_store().backend()
        with mock.patch.dict(os.environ, backend.env), stage.empty_ckptd(*backend.flags) as server:
            yield from _compare(stage, server, _Straight(services.objects, stage))
