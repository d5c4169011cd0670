"""The plug-in for vLLM, and the follower that drives a running engine. Only the plug-in's modules
import vLLM."""

NAME = "ckptd"  # Of the load format and of the weight transfer back end.


def register() -> None:
    """vLLM calls this in each of its processes, through the package's entry point."""
    from vllm.distributed.weight_transfer import WeightTransferEngineFactory
    from vllm.model_executor.model_loader import register_model_loader

    from ckptd.vllm import arguments, loader

    register_model_loader(NAME)(loader.Loader)
    WeightTransferEngineFactory.register_engine(NAME, "ckptd.vllm.updates", "UpdateEngine")
    arguments.pin_at_start()
