"""The workers' side of `ckptctl follow --vllm`: vLLM's weight transfer back end `ckptd`.

    init_transfer_engine   checks that a version fits, while the engine serves
    receive_weights        loads it, and keeps any failure to itself
    finish_weight_update   fails unless every rank holds all of one version

vLLM reads its workers' replies in the order of their ranks, and stops at the first failure. The
replies that it leaves unread would answer later calls. So the ranks tell each other how they fared,
and only the last one raises.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from vllm.distributed import get_pcp_group, get_pp_group, get_tp_group
from vllm.distributed.weight_transfer.base import (
    WeightTransferEngine,
    WeightTransferInitInfo,
    WeightTransferUpdateInfo,
)

from ckptd.configs import Settings, changed_setting, read_settings
from ckptd.errors import DoesNotFit, Error
from ckptd.lazy import Source
from ckptd.vllm.loader import Loader, Sources, logger


@dataclass
class InitInfo(WeightTransferInitInfo):  # type: ignore[misc]
    version: str | None = None  # RUN/ID, or None for the version that the engine started from.


@dataclass
class UpdateInfo(WeightTransferUpdateInfo):  # type: ignore[misc]
    version: str | None = None


def _raise_on_last_rank(failure: str | None) -> None:
    groups = get_tp_group(), get_pcp_group(), get_pp_group()
    for group in groups:
        if group.world_size > 1:
            failures = [None] * group.world_size
            torch.distributed.all_gather_object(failures, failure, group.cpu_group)
            failure = next(filter(None, failures), None)
    if failure and all(group.is_last_rank for group in groups):
        raise RuntimeError(failure)


def _failure_of(work: Callable[[], object]) -> str | None:
    try:
        work()
    except Exception as error:
        logger.exception("The update of the weights failed")
        return str(error) or repr(error)
    return None


def _form(entry: dict[str, Any] | None) -> str:
    return f"{entry['dtype']} {entry['shape']}" if entry else "absent"


class UpdateEngine(WeightTransferEngine):  # type: ignore[misc]
    init_info_cls, update_info_cls = InitInfo, UpdateInfo
    supports_draft_weight_update = False

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._loader = Loader(self.vllm_config.load_config)
        if not self._loader.options.weights:
            raise Error("the weight transfer back end ckptd needs --load-format ckptd")
        self._first = self._loader.options.weights
        self._held: str | None = self._first  # None while the model is part old and part new.
        self._failure: str | None = None
        # Retention may delete the first version, so what later ones must match is kept here.
        self._tensors = self._open(self._first)[0][1].tensors
        self._settings = self._settings_of(self._first)

    def _open(self, reference: str) -> Sources:
        self._loader.options = replace(self._loader.options, weights=reference)
        return self._loader.open_sources(self.model, self.model_config)

    def _settings_of(self, reference: str) -> Settings | None:
        client, view = self._loader.client, self._loader.options.view
        return None if "config" in view else read_settings(client, reference, view.get("model"))

    def _check_fit(self, source: Source) -> None:
        for name in sorted(self._tensors.keys() | source.tensors.keys()):
            old, new = _form(self._tensors.get(name)), _form(source.tensors.get(name))
            if old != new:
                raise DoesNotFit(
                    f"the tensor {name} is {new} in {source.reference}, but {old} in the version "
                    "that the engine started from; start a new engine for it"
                )
        if key := changed_setting(self._settings, self._settings_of(source.reference)):
            raise DoesNotFit(
                f"the config.json of {source.reference} changes {key}; start a new engine for it"
            )

    def _load(self, reference: str) -> None:
        if reference == self._held:
            return
        sources = self._open(reference)
        self._check_fit(sources[0][1])
        self._held = None
        self._loader.update(self.model, self.model_config, self.device, sources)
        torch.get_device_module(self.device).synchronize(self.device)
        self._held = sources[0][1].reference
        # Waking from deep sleep loads what this names.
        self.vllm_config.load_config.model_loader_extra_config["weights"] = self._held

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        reference = init_info.version or self._first
        _raise_on_last_rank(_failure_of(lambda: self._check_fit(self._open(reference)[0][1])))

    def start_weight_update(self) -> None:
        """The model is left as it is until the weights arrive."""
        self._failure = "no weights were received"

    def update_weights(self, update_info: dict[str, Any]) -> None:
        self._failure = _failure_of(
            lambda: self.receive_weights(self.parse_update_info(update_info))
        )

    def receive_weights(self, update_info: UpdateInfo) -> None:
        self._load(update_info.version or self._first)

    def finish_weight_update(self) -> None:
        _raise_on_last_rank(self._failure)

    def shutdown(self) -> None:
        self._loader.client.close()
