"""Durable uploads, beside dd on the same disk and beside each other."""

import os
import resource
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import measure, models, torch_file
from bench.measure import Comparison, Result, Sample, stated
from bench.stage import LLAMA, Stage

RUN = "/v1/checkpoints/up"
WRITTEN = "ckptd_blob_written_bytes_total"


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass
class Saved:
    write: Sample
    read: Sample  # The first download, straight after the write.

    @property
    def both(self) -> Sample:
        seconds, cpu = self.write.seconds + self.read.seconds, self.write.cpu + self.read.cpu
        return Sample(seconds, self.write.size, cpu, max(self.write.memory, self.read.memory))


def _dd(stage: Stage, flags: str) -> Saved:
    source, target = stage.original, stage.static / "dd"
    stage.prepare(source)
    command = ["dd", f"if={source}", f"of={target}", "bs=4M", "status=none", *flags.split()]
    cpu = _children_cpu()
    seconds = measure.timed(lambda: measure.run_all([command]))
    write = Sample(seconds, source.stat().st_size, _children_cpu() - cpu)
    read = stage.nginx.download([stage.static_path(target)])
    target.unlink()
    os.sync()
    return Saved(write, read)


def _faster(peers: dict[str, list[Sample]]) -> tuple[str, list[Sample]]:
    return max(peers.items(), key=lambda peer: statistics.median(s.rate for s in peer[1]))


def torch_upload(stage: Stage) -> Iterator[Result]:
    archive = torch_file.write(stage.folder / "model.pt", stage.model)

    with stage.empty_ckptd() as server:

        def upload(source: Path) -> Sample:
            stage.prepare(source)
            sample = server.upload({f"{RUN}/v1": source})
            if server.call("GET", f"{RUN}/v1")["tensor_count"] != len(stage.model):
                raise RuntimeError(f"the tensors of {source.name} were not read")
            server.forget("up")
            return sample

        ours, plain = measure.interleave(
            stage.rounds * 2, lambda: upload(archive), lambda: upload(stage.original)
        )
    archive.unlink()
    yield Comparison("uploading a `.pt`", "a safetensors upload", 0.9, ours, plain)


def uploads(stage: Stage) -> Iterator[Result]:
    other_format = stage.ready_made("model.ckpt", f"{LLAMA}/weights.ckpt")
    ranks = {
        f"{RUN}/v1/files/rank_{rank}/net.safetensors": file
        for rank, file in enumerate(stage.rank_files(8))
    }
    repeats: list[Sample] = []
    written: list[int] = []
    eight: list[Sample] = []
    new: list[Saved] = []
    dd: dict[str, list[Saved]] = {"conv=fsync": [], "conv=fsync oflag=direct": []}

    with stage.empty_ckptd() as server:

        def new_then_stored() -> None:
            stage.prepare(stage.original, other_format)
            write = server.upload({f"{RUN}/v1": stage.original})
            new.append(Saved(write, server.download([f"{RUN}/v1/weights.safetensors"])))
            server.settle(f"{RUN}/v1")
            before = server.metric(WRITTEN)
            repeats.append(server.upload({f"{RUN}/v2": other_format}))
            written.append(server.metric(WRITTEN) - before)
            server.forget("up")

        def eight_ranks() -> None:
            stage.prepare(*ranks.values())
            sample = server.upload(ranks, commit=f"{RUN}/v1/commit?layout=tp8&ranks=8")
            server.settle(f"{RUN}/v1")
            server.forget("up")
            eight.append(replace(sample, size=stage.original.stat().st_size))

        def copy(flags: str) -> None:
            dd[flags].append(_dd(stage, flags))

        copies = [partial(copy, flags) for flags in dd]
        measure.interleave(stage.rounds * 2, new_then_stored, eight_ranks, *copies)

    single = [saved.write for saved in new]
    peer, theirs = _faster({f"dd {flags}": [saved.write for saved in dd[flags]] for flags in dd})
    note = "the faster of dd with and without oflag=direct"
    yield Comparison("a durable upload of new bytes", peer, 0.8, single, theirs, note)
    peer, theirs = _faster({f"dd {f}, then nginx": [saved.both for saved in dd[f]] for f in dd})
    note = f"the download at {statistics.median(saved.read.rate for saved in new) / 1e9:.2f} GB/s"
    both = [saved.both for saved in new]
    yield Comparison("that upload and its first download", peer, None, both, theirs, note)
    framing = other_format.stat().st_size - models.size_of(stage.model)
    note = f"as .ckpt, with {framing:,} bytes of new framing; {max(written):,} bytes written"
    note = stated(note, max(written) <= framing)
    peer = "an upload of new bytes"
    yield Comparison("an upload of stored tensors", peer, 2, repeats, single, note)
    yield Comparison("8 ranks uploading at once", "one upload", 1.0, eight, single)
