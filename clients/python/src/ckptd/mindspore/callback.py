"""A MindSpore callback that saves to ckptd in place of ModelCheckpoint, and resumes from it."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import mindspore
import numpy

from ckptd import launch, replicas
from ckptd.client import Json, PathLike
from ckptd.errors import Error, SaveError
from ckptd.hook import Hook, find_start
from ckptd.mindspore.cluster import Cluster
from ckptd.mindspore.loading import Loader
from ckptd.mindspore.parameters import is_epoch_counter, own_parameters, running_statistics
from ckptd.mindspore.progress import Resumed, progress_of
from ckptd.mindspore.sharding import StrategyFinder, slices_of
from ckptd.payload import MemoryPayload, Payload, tensors_payload
from ckptd.saver import log
from ckptd.snapshot import Snapshots
from ckptd.strategy import Strategy


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    value = value.asnumpy() if isinstance(value, mindspore.Tensor) else value
    value = value.tolist() if isinstance(value, numpy.ndarray | numpy.generic) else value
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


class Checkpoint(Hook, mindspore.train.Callback):  # type: ignore[misc]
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
        on_exception: bool = True,
        network: Any = None,
        append_info: Mapping[str, Any] | None = None,
        strategy: PathLike | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        attempt: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(run, **options)
        self._cluster = Cluster(rank, ranks)
        self._rank, self._ranks = self._cluster.rank, self._cluster.ranks
        if every_minutes and self._cluster.is_blind:
            raise ValueError("every_minutes needs communication.init(): ranks must agree on a step")
        self._every_steps, self._every_minutes = every_steps, every_minutes
        self._on_exception, self._network = on_exception, network
        self._append_info = {} if append_info is None else append_info
        self._strategies = StrategyFinder(strategy, self._rank, self._ranks)
        self._start(self._cluster.choose_attempt(attempt))
        self._first_step = self._saved_step = self._step = 0
        self._position, self._saved_at = (0, 0), time.monotonic()
        self._train_network: Any = None
        self._skipped = self._epoch_start = 0
        # The arguments of a step that has begun, and the outputs of the one before it.
        self._unreported: tuple[Any, Any] | None = None
        self._snapshots, self._closed = Snapshots(), False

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
        `steps_per_epoch` places a version that was not saved under Model.train within its epoch.
        """
        if not networks and self._network is None:
            raise ValueError("resume() needs the networks to load into")
        if not (manifest := self._find_start(version)):
            return None
        pinned = f"{self._run}/{manifest['id']}"
        resumed = progress_of(self._client, pinned, manifest, steps_per_epoch)
        networks = networks or (self._network,)
        parameters = own_parameters(networks, self._rank, self._ranks)
        strategy = self._strategies.find(networks, parameters)
        Loader(self._client, manifest, self._rank, self._ranks).load(parameters, strategy, replicas)
        self._saved_step = self._step = resumed.step
        self._start(launch.as_name(f"{self._attempt}-{manifest['id'][:8]}"))
        return resumed

    def _find_start(self, version: str) -> Json | None:
        """The manifest that all ranks resume from, once the last launch's saves have gone out."""
        if not self._cluster.is_blind:
            # Each rank takes its own first. The last launch may have had other ranks here too.
            self._saver.adopt_leftovers(self._rank)
            self._cluster.barrier()
            self._saver.finish_leftovers()
            self._cluster.barrier()
            self._saver.wait_for_round()
            self._cluster.barrier()
        manifest = find_start(self._client, self._run, version)
        if not self._cluster.agrees_on(manifest["id"] if manifest else ""):
            raise Error(f"another job committed to {self._run} while the ranks were resuming")
        return manifest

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
        return self._cluster.any(late)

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
        # Saving the last step again is harmless: the server compares the bytes.
        if self._step != max(self._attempts, default=None):
            self._begin_save(self._step)
        self._submit(
            files,
            self._step,
            self._rank,
            self._ranks,
            metadata={"position": self._position, "info": info},
            options=options,
            slices=slices_of(strategy, self._rank, parameters) if self._ranks > 1 else None,
            statistics=running_statistics(network),
            epochs=[
                name
                for name, one in parameters.items()
                if is_epoch_counter(one) and not strategy.names(self._rank, name)
            ],
        )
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

    def close(self, timeout: float | None = None) -> None:
        """Frees the memory that is kept for the next save, and waits as `wait` does."""
        self._snapshots.close()
        if not self._closed:
            self._closed = True
            self._saver.close(timeout)
