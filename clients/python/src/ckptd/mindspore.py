"""A MindSpore callback that saves to ckptd in place of ModelCheckpoint, and resumes from it."""

import hashlib
import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mindspore
import numpy
from mindspore import communication

from ckptd import launch
from ckptd.arrays import to_raw
from ckptd.client import Client, PathLike
from ckptd.errors import Error, SaveError, ServerError
from ckptd.payload import MemoryPayload, Payload, tensors_payload
from ckptd.saver import PendingSave, Saver, log
from ckptd.spool import SaveInfo
from ckptd.strategy import Strategy, choose

__all__ = ["Checkpoint", "PendingSave", "Resumed"]

_LEFTOVER_TIMEOUT = 600


@dataclass(frozen=True)
class Resumed:
    """Pass `epoch` to Model.train as `initial_epoch`, and skip `step_in_epoch` batches of it."""

    version: str
    step: int
    epoch: int  # Epochs that were finished.
    step_in_epoch: int
    info: dict[str, Any]  # What `append_info` held.


def _has_cluster() -> bool:
    return bool(communication.GlobalComm.INITED) and communication.get_group_size() > 1


def _sum_over_ranks(values: Sequence[float]) -> list[float]:
    """Every rank must call it, so it is also a barrier."""
    tensor = mindspore.Tensor(numpy.array(values, numpy.float32))
    return list(mindspore.ops.AllReduce()(tensor).asnumpy().tolist())


def _own_parameters(*networks: Any) -> dict[str, Any]:
    """Without those that other pipeline stages hold, which are never initialised here."""
    own: dict[str, Any] = {}
    for network in networks:
        if not network.parameter_layout_dict:
            network.init_parameters_data()
        for parameter in network.get_parameters():
            if parameter.param_info.is_pipeline_shared_param or parameter.has_init:
                continue
            if own.setdefault(parameter.name, parameter) is not parameter:
                raise ValueError(
                    f"two parameters are named {parameter.name}; "
                    "tell their networks apart with update_parameters_name(prefix)"
                )
    return own


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    value = value.asnumpy() if isinstance(value, mindspore.Tensor) else value
    value = value.tolist() if isinstance(value, numpy.ndarray | numpy.generic) else value
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


class Checkpoint(mindspore.train.Callback):  # type: ignore[misc]
    """Saves `run` every so many steps or minutes, when training ends, and on an exception.

    `strategy` is the job's strategy file, or the folder that holds those of all its stages; by
    default, the file that the auto-parallel context saves. `network` defaults to the training
    network, optimizer included. `rank` and `ranks` default to the communication group's.
    """

    def __init__(
        self,
        run: str,
        *,
        every_steps: int | None = None,
        every_minutes: float | None = None,
        keep_last: int | None = None,
        keep_every_minutes: int | None = None,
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
        self._strategy_path = strategy
        self._strategy: Strategy | None = None
        self._attempt = self._choose_attempt(attempt)
        self._first_step = self._saved_step = self._step = 0
        self._position, self._saved_at = (0, 0), time.monotonic()
        self._train_network: Any = None
        self._skipped = self._epoch_start = 0
        # The arguments of a step that has begun, and the outputs of the one before it.
        self._unreported: tuple[Any, Any] | None = None
        spool = Path(spool_dir) if spool_dir else None
        self._saver = Saver(self._client, run, spool, max_pending, exit_timeout)
        if self._rank == 0 and (keep_last or keep_every_minutes):
            self._saver.add_chore(lambda: self._set_retention(keep_last, keep_every_minutes))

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

    def _set_retention(self, keep_last: int | None, keep_every_minutes: int | None) -> None:
        try:
            self._client.set_retention(
                self._run, keep_last=keep_last, keep_every_minutes=keep_every_minutes
            )
        except ServerError as error:
            if error.status >= 500:
                raise
            log.warning("retention of %s is not set, so old saves may stay: %s", self._run, error)

    def _find_strategy(self, network: Any) -> Strategy | None:
        context = mindspore.get_auto_parallel_context
        path = self._strategy_path or context("strategy_ckpt_config")["save_file"]
        if not self._strategy and path:
            self._strategy = Strategy(Path(path))
        elif not path and (
            network.parameter_layout_dict or "auto_parallel" in context("parallel_mode")
        ):
            raise ValueError("this network is sharded: pass strategy=, the file that its job saves")
        return self._strategy

    def resume(self, *networks: Any, version: str = "latest") -> Resumed | None:
        """Loads this rank's share into the networks, such as a model and its optimizer.

        Returns None if the run has no commit yet. A sharded network must be compiled first.
        """
        if not networks and self._network is None:
            raise ValueError("resume() needs the networks to load into")
        if self._ranks == 1 or self._together:
            self._finish_leftovers()
        manifest = self._client.find(f"{self._run}/{version}")
        if self._together:
            self._require_agreement(manifest["id"] if manifest else "")
        if not manifest and version == "latest":
            return None
        manifest = manifest or self._client.manifest(f"{self._run}/{version}")
        pinned = f"{manifest['run']}/{manifest['id'] or version}"
        self._load(pinned, networks or (self._network,), manifest)
        metadata, values = manifest["metadata"], manifest["values"]
        step = int(metadata.get("step", values.get("step_num", 0)))
        self._saved_step = self._step = step
        self._attempt = launch.as_name(f"{self._attempt}-{manifest['id'][:8]}")
        position = metadata.get("position", (values.get("epoch_num", 0), 0))
        return Resumed(
            manifest["version"], step, position[0], position[1], metadata.get("info", {})
        )

    def _finish_leftovers(self) -> None:
        count = self._saver.adopt_leftovers(self._rank)
        # A save that some rank has lost can never commit, so its other ranks wait for uploads only.
        if count:
            self._saver.wait_for_uploads(_LEFTOVER_TIMEOUT)
        if self._together:
            _sum_over_ranks([0])

    def _require_agreement(self, version_id: str) -> None:
        own = list(hashlib.sha256(version_id.encode()).digest()[:8])
        agreed = _sum_over_ranks(own) == [byte * self._ranks for byte in own]
        if _sum_over_ranks([not agreed]) != [0]:
            raise Error(f"another job committed to {self._run} while the ranks were resuming")

    def _load(self, pinned: str, networks: Sequence[Any], manifest: Mapping[str, Any]) -> None:
        view: dict[str, Any] = {}
        if strategy := self._find_strategy(networks[0]):
            layout = strategy.as_tar()
            view = {"layout": f"job-{hashlib.sha256(layout).hexdigest()[:24]}", "rank": self._rank}
            self._client.put_layout(view["layout"], layout)
        if "position" in manifest["metadata"]:
            # This callback saves slices only, even where all of them happen to be equal.
            view["from_"] = "source"
        tensors = self._client.load(pinned, "mindspore", **view)
        parameters = _own_parameters(*networks)
        for name, parameter in parameters.items():
            found = tensors.get(name)
            if found is None or (found.shape, found.dtype) != (parameter.shape, parameter.dtype):
                has = "nothing" if found is None else f"{found.dtype} {found.shape}"
                raise Error(
                    f"{name} is {parameter.dtype} {parameter.shape}, but {pinned} has {has} for it"
                )
        for name, parameter in parameters.items():
            parameter.set_data(tensors.pop(name))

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
            self._find_strategy(self._network or self._train_network)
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

    def save(self, step: int | None = None, network: Any = None) -> None:
        """Copies the weights and returns. A loop of your own passes `step` and `network`."""
        self._step = self._step if step is None else step
        if self._step == self._saved_step and step is None:
            return
        known = (network, self._network, self._train_network)
        network = next((one for one in known if one is not None), None)
        if network is None:
            raise ValueError("outside Model.train, save() needs the network")
        self._saver.wait_for_room()
        files = self._snapshot(network)
        info = {name: _plain(value) for name, value in self._append_info.items()}
        save = SaveInfo(
            self._step,
            self._attempt,
            self._rank,
            self._ranks,
            time.time(),
            {"position": self._position, "info": info},
            {} if self._strategy else {"layout": "replicated"},
        )
        self._saver.submit(save, files)
        self._saved_step, self._saved_at = self._step, time.monotonic()

    def _snapshot(self, network: Any) -> dict[str, Payload]:
        strategy, parameters = self._find_strategy(network), _own_parameters(network)
        shapes = {name: parameter.shape for name, parameter in parameters.items()}
        tensors: dict[str, Any] = {"step_num": numpy.int64(self._step)}
        for name, parameter in parameters.items():
            if hasattr(parameter, "key_dtype"):
                raise SaveError(f"{name} is a MapParameter; save it to a .ckpt and upload that")
            if strategy:
                sends = strategy.sends(self._rank, name, shapes)
            else:
                sends = choose(name, range(self._ranks)) == self._rank
            # Counters and the like may differ between ranks, so each rank sends its own.
            if sends or math.prod(parameter.shape) == 1:
                tensors[name] = to_raw(name, parameter, copy=True)
        files: dict[str, Payload] = {}
        files[f"rank_{self._rank}/model.safetensors"] = tensors_payload(tensors)
        if strategy and strategy.leads_stage(self._rank):
            folder = f"rank_{self._rank}"
            files |= {f"{folder}/{p}": MemoryPayload([body]) for p, body in strategy.files.items()}
        return files

    def pending(self) -> list[PendingSave]:
        """The saves that are not committed yet, the oldest first, each with the reason."""
        return self._saver.pending()

    def wait(self, timeout: float | None = None) -> None:
        """Returns once every save is committed. Raises SaveError for one refused or too late."""
        self._saver.wait(timeout)
