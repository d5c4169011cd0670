"""`--load-format ckptd`: hands a model's own `load_weights` lazy tensors."""

import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
from vllm.logger import init_logger
from vllm.model_executor.model_loader.base_loader import BaseModelLoader
from vllm.model_executor.model_loader.reload import finish_reload, start_reload
from vllm.model_executor.model_loader.reload.layerwise import (
    finalize_layerwise_processing,
    get_layerwise_info,
)

from ckptd import names
from ckptd.client import Client
from ckptd.errors import DoesNotFit, Error
from ckptd.lazy import CopyQueue, LazyTensor, Source, lazy_tensors
from ckptd.output import size
from ckptd.vllm.arguments import pinned
from ckptd.vllm.checks import Coverage, check_used
from ckptd.vllm.options import Options

logger = init_logger("vllm.ckptd")  # Only names under vllm reach its log.

Sources = list[tuple[str, Source]]  # Each with the prefix that its names get.


def _tensor_at_fault(error: BaseException) -> str | None:
    """A model may gather many weights before it loads one, so the stack is asked."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for value in frame.f_locals.values():
            if isinstance(value, LazyTensor):
                return value.stored_name
    return None


def _fetch_kept_tensors(model: torch.nn.Module) -> None:
    """A model may keep a weight as it is, but must not depend on the server while it runs."""
    for module in model.modules():
        for table in (module._parameters, module._buffers, vars(module)):
            for name, value in table.items():
                if isinstance(value, LazyTensor):
                    values = value.in_memory()
                    is_parameter = table is module._parameters
                    table[name] = torch.nn.Parameter(values, False) if is_parameter else values


def _forget_partial_layers(model: torch.nn.Module, model_config: Any) -> None:
    """vLLM may hold back a layer's weights until it has counted enough of them. Those of a failed
    update would count in the next one."""
    for module in model.modules():
        info = get_layerwise_info(module)
        info.loaded_weights.clear()
        info.load_numel = 0
    finalize_layerwise_processing(model, model_config)


class Loader(BaseModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        super().__init__(load_config)
        self.options = Options.parse(load_config.model_loader_extra_config)
        self.client = Client()
        self.sources: Sources = []  # Of the last load.

    def _open(self, run: str, revision: str | None, subfolder: str | None = None) -> Source:
        reference = f"{run}/{revision}"
        if reference == self.options.served and self.options.weights:
            view = self.options.view | ({"model": subfolder} if subfolder else {})
            return Source(self.client, self.options.weights, **view)
        return Source(self.client, pinned(self.client, run, revision), model=subfolder)

    def open_sources(self, model: torch.nn.Module, model_config: Any) -> Sources:
        run, revision = model_config.model, model_config.revision
        sources = [("", self._open(run, revision))]
        for other in getattr(model, "secondary_weights", ()):
            own = other.revision or (revision if other.model_or_path == run else None)
            sources.append((other.prefix, self._open(other.model_or_path, own, other.subfolder)))
        return sources

    def download_model(self, model_config: Any) -> None:
        """Nothing is kept on disk, so this only checks that the version can be read."""
        self._open(model_config.model, model_config.revision)

    def get_all_weights(
        self, model_config: Any, model: torch.nn.Module
    ) -> Iterator[tuple[str, torch.Tensor]]:
        return _named_tensors(self.open_sources(model, model_config))

    def _fill(self, model: torch.nn.Module, sources: Sources) -> Any:
        """Returns what the model reports as loaded."""
        source, last = sources[0][1], ""

        def weights() -> Iterator[tuple[str, torch.Tensor]]:
            nonlocal last
            for name, tensor in _named_tensors(sources):
                last = name
                yield name, tensor

        try:
            return model.load_weights(weights())
        except (Error, torch.OutOfMemoryError):
            raise
        except Exception as error:
            name = _tensor_at_fault(error) or last
            shape = source.tensors.get(name, {}).get("shape")
            raise DoesNotFit(
                f"vLLM could not load the tensor {name} of {source.reference}"
                f"{f', of shape {shape}' if shape else ''}: {error!r}"
            ) from error

    def _load(self, sources: Sources, work: Callable[[], Any], **watch: Any) -> Any:
        began, self.sources = time.monotonic(), sources
        with CopyQueue(self.options.connections, **watch):
            result = work()
        logger.info(
            "Fetched %s of %s in %d requests and %.2f seconds",
            size(sum(source.fetched.total() for _, source in sources)),
            sources[0][1].reference,
            sum(source.requests for _, source in sources),
            time.monotonic() - began,
        )
        return result

    def load_weights(self, model: torch.nn.Module, model_config: Any) -> None:
        sources = self.open_sources(model, model_config)
        coverage = Coverage(model, is_draft=model_config.runner_type == "draft")
        reported = self._load(sources, lambda: self._fill(model, sources), on_write=coverage.record)
        _fetch_kept_tensors(model)
        coverage.check(sources[0][1].reference, reported, self.options.allow_missing)
        for _, source in sources:
            check_used(source, model_config.is_moe, self.options.allow_unused)

    def update(
        self, model: torch.nn.Module, model_config: Any, device: torch.device, sources: Sources
    ) -> None:
        """Loads a model that is ready to run again. After a failure it must not run."""
        with torch.no_grad():
            start_reload(model)
            try:
                self._load(sources, lambda: self._fill(model, sources))
                _fetch_kept_tensors(model)
                finish_reload(model, model_config, device)
            except Exception:
                _forget_partial_layers(model, model_config)
                raise

    def reload_model(
        self,
        vllm_config: Any,
        model_config: Any,
        model: torch.nn.Module,
        *,
        is_checkpoint_format: bool = True,
    ) -> None:
        """vLLM calls this when it wakes from deep sleep. The ranks must not resolve a name anew."""
        self.options = Options.parse(vllm_config.load_config.model_loader_extra_config)
        if not is_checkpoint_format or not model_config.revision:
            run = names.split(self.options.weights)[0] if self.options.weights else "RUN"
            raise Error(
                f"to load other weights, use: ckptctl follow {run}/VERSION --vllm URL --once"
            )
        device = torch.device(self.load_config.device or vllm_config.device_config.device)
        self.update(model, model_config, device, self.open_sources(model, model_config))


def _named_tensors(sources: Sources) -> Iterator[tuple[str, torch.Tensor]]:
    for prefix, source in sources:
        for name, tensor in lazy_tensors(source):
            yield prefix + name, tensor
