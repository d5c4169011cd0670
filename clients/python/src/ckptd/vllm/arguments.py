"""Puts ids in place of names in vLLM's arguments, before vLLM reads anything.

vLLM reads the config before it makes a loader, and offers no hook between parsing its arguments and
using them. So the one method that uses them is wrapped. Other load formats pass through unchanged.
"""

import functools
from typing import Any

from huggingface_hub import constants
from vllm.engine.arg_utils import EngineArgs

from ckptd import names
from ckptd.client import Client
from ckptd.configs import changed_setting, read_settings
from ckptd.errors import DoesNotFit, Error, NotCommitted
from ckptd.vllm import NAME
from ckptd.vllm.options import Options


def pinned(client: Client, run: str, revision: str | None) -> str:
    """RUN/ID for a repository and a revision of the hub."""
    version = getattr(revision, "resolved", revision)
    return _committed(client, f"{run}/{'latest' if version in (None, 'main') else version}")


def _committed(client: Client, reference: str) -> str:
    manifest = client.manifest(reference)
    if not manifest["id"]:
        raise NotCommitted(f"{reference} is still open; commit it before serving it")
    return f"{names.split(reference)[0]}/{manifest['id']}"


def _check_config(client: Client, reference: str, model: str) -> None:
    """The hub gives vLLM the main model's config, whichever model the weights come from."""
    own, main = (read_settings(client, reference, name) for name in (model, None))
    if key := changed_setting(own, main):
        raise DoesNotFit(
            f"the model {model} of {reference} has another {key} than the config.json that vLLM "
            "reads; push that model's folder as a version of its own"
        )


def _pin(args: Any) -> None:
    options = Options.parse(args.model_loader_extra_config)
    if options.served:
        return
    with Client() as client:
        if constants.HF_HUB_OFFLINE or not constants.ENDPOINT.rstrip("/").endswith("/hub"):
            raise Error(
                "vLLM reads the config and the tokenizer through the hub protocol; set "
                f"HF_ENDPOINT={client.url}/hub and leave HF_HUB_OFFLINE unset"
            )
        if args.model.startswith(("/", ".")):
            raise Error(f"the load format ckptd takes the name of a run, not the path {args.model}")
        weights = served = pinned(client, args.model, args.revision)
        extra = {**args.model_loader_extra_config, "weights": weights}
        if "config" in options.view:
            extra["config"] = served = _committed(client, options.view["config"])
        elif "model" in options.view:
            _check_config(client, weights, options.view["model"])
    run, version = names.split(served)
    if args.tokenizer in (None, args.model) and args.tokenizer_revision in (None, args.revision):
        args.tokenizer, args.tokenizer_revision = run, version
    else:
        # Left alone, they would inherit the id, which no other repository has.
        args.tokenizer = args.tokenizer or args.model
        args.tokenizer_revision = args.tokenizer_revision or args.revision or "main"
    draft = args.speculative_config or {}
    has_draft = draft or args.spec_method or args.spec_model or args.spec_tokens
    # A draft model inside the served one, as for multi-token prediction, would be read at `main`.
    if has_draft and (draft.get("model") or args.spec_model) in (None, run):
        args.speculative_config = {**draft, "revision": draft.get("revision") or version}
    args.served_model_name = args.served_model_name or args.model
    args.model, args.revision = run, version
    args.model_loader_extra_config = {**extra, "served": served}


def pin_at_start() -> None:
    create = EngineArgs.create_engine_config

    @functools.wraps(create)
    def create_pinned(self: Any, *args: Any, **kwargs: Any) -> Any:
        if str(self.load_format).lower() == NAME:
            _pin(self)
        return create(self, *args, **kwargs)

    EngineArgs.create_engine_config = create_pinned
