"""`from_pretrained`, with each rank fetching only the slices that Transformers asks for."""

import copy
import tempfile
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
import transformers

from ckptd.client import Client
from ckptd.configs import CONFIG, files_beside_config
from ckptd.errors import DoesNotFit, Error
from ckptd.lazy import LazyTensor, Source, lazy_tensors
from ckptd.output import brief

_GENERATION_CONFIG = "generation_config.json"


class _Sliceable:
    """Has the methods of what `safe_open(...).get_slice` returns."""

    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor, self.dtype = tensor, tensor.dtype

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        return str(self._tensor.source.tensors[self._tensor.stored_name]["dtype"])

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._tensor[index].fetch().contiguous()


def _read_configs(source: Source) -> tuple[Any, Any]:
    """Those beside the model's weights, or nearest above. There may be none for generation."""
    reference = source.view.get("config") or source.reference
    chosen = None if source.view.get("config") else source.view.get("model")
    if not (files := files_beside_config(source.client, reference, chosen)):
        raise Error(f'{reference} has no {CONFIG}; borrow one with config="RUN/VERSION"')
    with tempfile.TemporaryDirectory() as home:
        for name in files.keys() & {CONFIG, _GENERATION_CONFIG}:
            Path(home, name).write_bytes(source.client.read_file(reference, files[name]))
        config = transformers.AutoConfig.from_pretrained(home, trust_remote_code=False)
        if _GENERATION_CONFIG not in files:
            return config, None
        return config, transformers.GenerationConfig.from_pretrained(home)


def _chosen_class(auto_class: Any, config: Any) -> tuple[Any, Any]:
    """An auto class needs a folder to load from, so it is asked which class it stands for."""
    with torch.device("meta"):
        chosen = type(auto_class.from_config(copy.deepcopy(config), trust_remote_code=False))
    if chosen.config_class is config.sub_configs.get("text_config"):
        whole, config = config, copy.deepcopy(config.get_text_config())
        if quantization := getattr(whole, "quantization_config", None):
            config.quantization_config = quantization
    return chosen, config


def _of_all_ranks(value: Any) -> list[Any]:
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def _check_fit(reference: str, info: dict[str, Any], allowed: Sequence[str]) -> None:
    def counts(name: str) -> bool:
        return not any(fnmatchcase(name, glob) for glob in allowed)

    for name, stored, wanted in sorted(info["mismatched_keys"]):
        if counts(name):
            raise DoesNotFit(
                f"{reference} gives {name} the shape {list(stored)}, and the model needs "
                f"{list(wanted)}; check the config"
            )
    if missing := sorted(filter(counts, info["missing_keys"])):
        raise DoesNotFit(
            f"{reference} has no weights for {brief(missing)}; check the version and its name "
            "map, or list those that are to start anew in allow_missing"
        )


def from_pretrained(
    model_class: Any,
    reference: str,
    *,
    config: Any = None,
    view: Mapping[str, Any] | None = None,
    allow_missing: Sequence[str] = (),
    client: Client | None = None,
    **options: Any,
) -> Any:
    """Returns `model_class.from_pretrained(..., **options)` for a version, with no file between.

    `config` is a RUN/VERSION to borrow one from, or a config object. `view` holds view parameters,
    such as `name_map`. `allow_missing` lists globs of the parameters that may start anew. With
    `distributed_config=`, every rank of the job must make the call.
    """
    client, view = client or Client(), dict(view or {})
    if isinstance(config, str):
        view["config"], config = config, None
    is_shared = options.get("distributed_config") is not None
    if is_shared and torch.distributed.is_initialized():
        pins = client.pin(reference), view.get("config") and client.pin(view["config"])
        reference, view["config"] = _of_all_ranks(pins)[0]
    source = Source(client, reference, **view)
    if config is None:
        config, generation = _read_configs(source)
        options.setdefault("generation_config", generation)
    if not issubclass(model_class, transformers.PreTrainedModel):
        model_class, config = _chosen_class(model_class, config)
    wants_info = options.pop("output_loading_info", False)
    if options.pop("ignore_mismatched_sizes", False):
        raise ValueError("in place of ignore_mismatched_sizes, list those weights in allow_missing")
    model, info = model_class.from_pretrained(
        None,
        config=config,
        state_dict={name: _Sliceable(tensor) for name, tensor in lazy_tensors(source)},
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # Its own error would not name them.
        **options,
    )
    if is_shared and torch.distributed.is_initialized():
        # Transformers may have made the process group only now.
        read = _of_all_ranks((source.reference, source.view.get("config")))
        if len(set(read)) > 1:
            raise Error(f"{reference} moved while the ranks started; start again, or give an id")
    _check_fit(source.reference, info, allow_missing)
    model.name_or_path = model.config.name_or_path = source.reference
    return (model, info) if wants_info else model
