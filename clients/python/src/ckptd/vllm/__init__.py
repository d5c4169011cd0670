"""The plug-in for vLLM, and the follower that drives a running engine. Only the plug-in's modules
import vLLM."""

import logging

NAME = "ckptd"  # Of the load format and of the weight transfer back end.


def register() -> None:
    """vLLM calls this in each of its processes, through the package's entry point. An exception
    would end every start, also of an engine that has no use for ckptd."""
    try:
        from vllm.distributed.weight_transfer import WeightTransferEngineFactory
        from vllm.model_executor.model_loader import register_model_loader

        from ckptd.vllm import arguments, loader

        WeightTransferEngineFactory.register_engine(NAME, "ckptd.vllm.updates", "UpdateEngine")
        arguments.pin_at_start()
        # Last, so that the load format never exists without the rest.
        register_model_loader(NAME)(loader.Loader)
    except Exception as error:
        logging.getLogger("vllm.ckptd").warning(
            "The load format ckptd is not available, since it needs the interfaces of "
            "vLLM 0.35: %r",
            error,
        )
