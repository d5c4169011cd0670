"""A MindSpore callback that saves to ckptd in place of ModelCheckpoint, and resumes from it."""

import hashlib
import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

import mindspore
import numpy
from mindspore import communication

from ckptd import launch, replicas
from ckptd.client import Client, Json, PathLike
from ckptd.errors import Error, SaveError
from ckptd.mindspore.parameters import (
    STATISTICS,
    is_epoch_counter,
    is_trained,
    own_parameters,
    running_statistics,
)
from ckptd.mindspore.progress import Resumed, progress_of
from ckptd.mindspore.sharding import StrategyFinder
from ckptd.payload import MemoryPayload, Payload, tensors_payload
from ckptd.retention import Retention
from ckptd.saver import PendingSave, Saver, log
from ckptd.snapshot import Snapshots
from ckptd.spool import SaveInfo
from ckptd.strategy import Strategy

_MOST_PATTERNS = 64  # That one request may give a parameter.


def _has_cluster() -> bool:
    return bool(communication.GlobalComm.INITED) and communication.get_group_size() > 1


def _sum_over_ranks(values: Sequence[float]) -> list[float]:
    """Every rank must call it, so it is also a barrier."""
    tensor = mindspore.Tensor(numpy.array(values, numpy.float32))
    return list(mindspore.ops.AllReduce()(tensor).asnumpy().tolist())


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    value = value.asnumpy() if isinstance(value, mindspore.Tensor) else value
    value = value.tolist() if isinstance(value, numpy.ndarray | numpy.generic) else value
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


class Checkpoint(mindspore.train.Callback):  # type: ignore[misc]
    """Saves `run` every so many steps or minutes, when training ends, and on an exception.

    `strategy` is the job's strategy file, or the folder that holds those of all its stages; by
    default, the file that AutoParallel or the auto-parallel context saves. `network` defaults to
    the training network, optimizer included. `rank` and `ranks` default to the communication
    group's.
    """

    def __init__(
        self,
        run: str,
        *,
        every_steps: int | None = None,
        every_minutes: float | None = None,
        keep_last: int | None = None,
        keep_every_minutes: int | None = None,
        keep_best: Json | None = None,
        on_exception: bool = True,
        network: Any = None,
        append_info: Mapping[str, Any] | None = None,
        strategy: PathLike | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        attempt: str | None = None,
        client: Client | None = None,
        spool_dir: PathLike | None = None,
        max_pending: int = 8,
        exit_timeout: float = 600,
    ) -> None:
        super().__init__()
        retention = Retention(keep_last, keep_every_minutes, keep_best)
        cluster = _has_cluster()
        self._rank = rank if rank is not None else communication.get_rank() if cluster else 0
        self._ranks = ranks or (communication.get_group_size() if cluster else 1)
        self._together = cluster and self._ranks > 1
        if not 0 <= self._rank < self._ranks:
            raise ValueError(f"there is no rank {self._rank} among {self._ranks}")
        if every_minutes and self._ranks > 1 and not cluster:
            raise ValueError("every_minutes needs communication.init(): ranks must agree on a step")
        self._run, self._client = run, client or Client(retries=3)
        self._every_steps, self._every_minutes = every_steps, every_minutes
        self._on_exception, self._network = on_exception, network
        self._append_info = {} if append_info is None else append_info
        self._strategies = StrategyFinder(strategy, self._rank, self._ranks)
        self._attempt = self._choose_attempt(attempt)
        self._first_step = self._saved_step = self._step = 0
        self._position, self._saved_at = (0, 0), time.monotonic()
        self._train_network: Any = None
        self._skipped = self._epoch_start = 0
        # The arguments of a step that has begun, and the outputs of the one before it.
        self._unreported: tuple[Any, Any] | None = None
        self._saver = Saver(self._client, run, spool_dir, max_pending, exit_timeout)
        self._snapshots, self._closed = Snapshots(), False
        self._saver.set_retention(retention, sends=self._rank == 0)

    def _choose_attempt(self, given: str | None) -> str:
        """A job id outlives a restart in place, so ranks that can agree on one add a salt."""
        shared = launch.as_name(given) if given else launch.shared_attempt()
        salt = os.urandom(8)
        if self._together:
            salt = bytes(int(total) % 256 for total in _sum_over_ranks(list(salt)))
        elif self._ranks > 1:
            if not shared:
                raise ValueError("set CKPTD_ATTEMPT to an id that only this launch's ranks share")
            return shared
        return launch.as_name(f"{shared}-{salt.hex()}" if shared else salt.hex())

    def resume(
        self,
        *networks: Any,
        version: str = "latest",
        replicas: str | Sequence[str] | None = None,
        steps_per_epoch: int | None = None,
    ) -> Resumed | None:
        """Loads this rank's share into the networks, such as a model and its optimizer.

        Returns None if the run has no commit yet. A sharded network must be compiled first.
        `replicas` is the view's parameter, for copies that differ under another layout or size.
        `steps_per_epoch` places a version that this callback did not save within its epoch.
        """
        if not networks and self._network is None:
            raise ValueError("resume() needs the networks to load into")
        if not (manifest := self._find_start(version)):
            return None
        pinned = f"{manifest['run']}/{manifest['id'] or version}"
        resumed = progress_of(self._client, pinned, manifest, steps_per_epoch)
        self._load(pinned, networks or (self._network,), manifest, replicas)
        self._saved_step = self._step = resumed.step
        self._attempt = launch.as_name(f"{self._attempt}-{manifest['id'][:8]}")
        return resumed

    def _find_start(self, version: str) -> Json | None:
        """The manifest that all ranks resume from, once the last launch's saves have gone out."""
        if self._ranks == 1 or self._together:
            self._finish_leftovers()
        reference = f"{self._run}/{version}"
        manifest = self._client.find(reference)
        if self._together:
            self._require_agreement(manifest["id"] if manifest else "")
        return manifest if manifest or version == "latest" else self._client.manifest(reference)

    def _finish_leftovers(self) -> None:
        self._saver.finish_leftovers(self._rank)
        if self._together:
            _sum_over_ranks([0])

    def _require_agreement(self, version_id: str) -> None:
        own = list(hashlib.sha256(version_id.encode()).digest()[:8])
        agreed = _sum_over_ranks(own) == [byte * self._ranks for byte in own]
        if _sum_over_ranks([not agreed]) != [0]:
            raise Error(f"another job committed to {self._run} while the ranks were resuming")

    def _load(
        self, pinned: str, networks: Sequence[Any], manifest: Json, settle: object = None
    ) -> None:
        parameters = own_parameters(networks, self._rank, self._ranks)
        strategy = self._strategies.find(networks, parameters)
        view: Json = {"replicas": settle}
        if "position" in manifest["metadata"]:
            # This callback saves slices only, even where all of them happen to be equal.
            view["from_"] = "source"
        paths = {file["path"] for file in manifest["files"]}
        source = manifest.get("source") or {}
        same_size = self._ranks > 1 and source.get("ranks") == self._ranks
        own_digests = replicas.digests_path(self._rank)
        if same_size and own_digests in paths:
            saved = json.loads(self._client.read_file(pinned, own_digests))
            slices = self._slices(strategy, parameters).items()
            as_saved = all(saved.get(name, {}).get("slice") == which for name, which in slices)
            if as_saved:
                # The rank sent each copy that differs, so this settles only other ranks' tensors.
                view["replicas"] = "first"
        else:
            as_saved = same_size and not strategy and source["kind"] == "replicated"
        if as_saved:
            view |= {"layout": "source", "rank": self._rank}
        else:
            if replicas.COMPARISON in paths and not settle:
                view["replicas"] = self._settle_copies(pinned, parameters)
            if strategy:
                layout = strategy.as_tar()
                name = f"job-{hashlib.sha256(layout).hexdigest()[:24]}"
                self._client.put_layout(name, layout)
                view |= {"layout": name, "rank": self._rank}
        tensors = self._client.load(pinned, "mindspore", **view)
        for name, parameter in parameters.items():
            found = tensors.setdefault(name, tensors.get(name + replicas.OWN_SUFFIX))
            if found is None or (found.shape, found.dtype) != (parameter.shape, parameter.dtype):
                has = "nothing" if found is None else f"{found.dtype} {found.shape}"
                raise Error(
                    f"{name} is {parameter.dtype} {parameter.shape}, but {pinned} has {has} for it"
                )
        for name, parameter in parameters.items():
            # Without its mark, the next compilation would cut the slice again.
            parameter.set_data(tensors.pop(name), parameter.sliced)

    def _settle_copies(self, pinned: str, parameters: Mapping[str, Any]) -> list[str]:
        """The `replicas` for a job that is not laid out like the one that saved."""
        differ = json.loads(self._client.read_file(pinned, replicas.COMPARISON))["differ"]
        for name in differ:
            wanted = parameters.get(name)
            # Counters and seeds may differ freely; weights may not, even of one element.
            if wanted is not None and (wanted.size != 1 or is_trained(wanted)):
                raise Error(
                    f"{name} differs between the ranks that saved {pinned}, and no strategy says "
                    "how it is cut; resume with that job's ranks and strategy, or pass "
                    "replicas='first' to give every rank the lowest one's copy"
                )
        # A rank that gave up waiting for digests has sent its own statistics too.
        patterns = [f"*{word}" for word in STATISTICS]
        patterns += [name for name in differ if name not in parameters and "*" not in name]
        return [f"first:{pattern}" for pattern in patterns[:_MOST_PATTERNS]]

    def _slices(self, strategy: Strategy, parameters: Mapping[str, Any]) -> dict[str, str]:
        shapes = {name: parameter.shape for name, parameter in parameters.items()}
        return {name: strategy.slice_of(self._rank, name, shapes) for name in parameters}

    def on_train_begin(self, run_context: Any) -> None:
        args = run_context.original_args()
        self._train_network = args.train_network
        self._first_step = self._step - args.cur_step_num
        if not args.dataset_sink_mode and hasattr(args.train_dataset, "get_init_step"):
            self._skipped = args.train_dataset.get_init_step() % args.batch_num
        self._saved_at = time.monotonic()

    def on_train_epoch_begin(self, run_context: Any) -> None:
        self._epoch_start = run_context.original_args().cur_step_num - self._skipped
        self._skipped = 0

    def on_train_step_begin(self, run_context: Any) -> None:
        args = run_context.original_args()
        self._unreported = args, args.get("net_outputs")

    def _count_step(self, args: Any) -> None:
        self._step, self._unreported = self._first_step + args.cur_step_num, None
        in_epoch = (args.cur_step_num - self._epoch_start) % args.batch_num
        self._position = (args.cur_epoch_num - (in_epoch > 0), in_epoch)

    def on_train_step_end(self, run_context: Any) -> None:
        is_first = self._step == self._first_step
        self._count_step(run_context.original_args())
        if is_first:
            # By now every rank has resumed, so a late commit cannot set them apart.
            self._saver.adopt_leftovers(self._rank)
            network = self._train_network if self._network is None else self._network
            self._strategies.find([network], own_parameters([network], self._rank, self._ranks))
        if self._is_due():
            self.save()

    def _is_due(self) -> bool:
        every = self._every_steps
        if every and self._step // every > self._saved_step // every:
            return True
        if not self._every_minutes:
            return False
        late = time.monotonic() - self._saved_at >= 60 * self._every_minutes
        return _sum_over_ranks([late]) != [0] if self._together else late

    def on_eval_end(self, run_context: Any) -> None:
        args = run_context.original_args()
        self.score(self._step, args.get("eval_results") or args.get("metrics") or {})

    def on_train_end(self, run_context: Any) -> None:
        self.save()

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if error is not None and self._on_exception:
            # A callback ahead of this one may have raised after the weights had taken a step.
            args, outputs_before = self._unreported or ({}, None)
            if args.get("net_outputs") is not outputs_before:
                self._count_step(args)
            try:
                self.save()
            except Exception:
                log.exception("step %d could not be saved after the exception", self._step)
        self._snapshots.close()

    def save(self, step: int | None = None, network: Any = None) -> None:
        """Copies the weights and returns. A loop of your own passes `step` and `network`."""
        if self._closed:
            raise ValueError("this Checkpoint is closed; make a new one to save again")
        self._step = self._step if step is None else step
        if self._step == self._saved_step and step is None:
            return
        known = (network, self._network, self._train_network)
        network = next((one for one in known if one is not None), None)
        if network is None:
            raise ValueError("outside Model.train, save() needs the network")
        self._saver.wait_for_room()
        parameters = own_parameters([network], self._rank, self._ranks)
        strategy = self._strategies.find([network], parameters)
        files = self._snapshot(strategy, parameters)
        info = {name: _plain(value) for name, value in self._append_info.items()}
        options: Json = {} if strategy else {"layout": "replicated"}
        named = (one for name, one in parameters.items() if strategy.names(self._rank, name))
        if strategy.confirmed and all(parameter.sliced for parameter in named):
            # They are slices even if they are equal, as experts that began as copies are.
            options["allow"] = "equal_slices"
        save = SaveInfo(
            self._step,
            self._attempt,
            self._rank,
            self._ranks,
            time.time(),
            {"position": self._position, "info": info},
            options,
            slices=self._slices(strategy, parameters) if self._ranks > 1 else None,
            statistics=running_statistics(network),
            epochs=[
                name
                for name, one in parameters.items()
                if is_epoch_counter(one) and not strategy.names(self._rank, name)
            ],
        )
        self._saver.submit(save, files)
        self._saved_step, self._saved_at = self._step, time.monotonic()

    def _snapshot(self, strategy: Strategy, parameters: Mapping[str, Any]) -> dict[str, Payload]:
        """All that the rank holds: what it may leave to others shows only later."""
        for name, parameter in parameters.items():
            if hasattr(parameter, "key_dtype"):
                raise SaveError(f"{name} is a MapParameter; save it to a .ckpt and upload that")
        tensors = self._snapshots.take({**self._counters(), **parameters})
        files: dict[str, Payload] = {replicas.weights_path(self._rank): tensors_payload(tensors)}
        if strategy.leads_stage(self._rank):
            folder = f"rank_{self._rank}"
            files |= {f"{folder}/{p}": MemoryPayload([body]) for p, body in strategy.files.items()}
        return files

    def _counters(self) -> dict[str, Any]:
        """What is saved beside the parameters."""
        return {"step_num": numpy.int64(self._step)}

    def score(self, step: int, scores: Mapping[str, SupportsFloat]) -> None:
        """Records scores for the save of that step, before or after it is made."""
        self._saver.score(self._attempt, step, scores)

    def pending(self) -> list[PendingSave]:
        """The saves that are not committed yet, the oldest first, each with the reason."""
        return self._saver.pending()

    def wait(self, timeout: float | None = None) -> None:
        """Returns once every save is committed. Raises SaveError for one refused or too late."""
        self._saver.wait(timeout)

    def close(self, timeout: float | None = None) -> None:
        """Frees the memory that is kept for the next save, and waits as `wait` does."""
        self._snapshots.close()
        if not self._closed:
            self._closed = True
            self._saver.close(timeout)
