"""Loads each job's model twice: from its folder by vLLM's own loader, and from the server."""

import pickle
from unittest import mock

import engine
import torch

import ckptd
from ckptd.transport import Transport


def start(rank, job):
    """The config is made once and sent to the ranks, as in an engine."""
    try:
        configs = [pickle.dumps(engine.plugin_config(job)) if rank == 0 else None]
    except ckptd.Error as error:
        configs = [error]
    if rank == 0 and "then_tag" in job:
        for reference, tag in job["then_tag"]:
            ckptd.Client().tag(reference, tag)
    torch.distributed.broadcast_object_list(configs)
    if isinstance(configs[0], ckptd.Error):
        raise configs[0]
    return pickle.loads(configs[0])


def compare(rank, job):
    config, replies, send = start(rank, job), [], Transport.open

    def counted(self, method, path, *args):
        reply = send(self, method, path, *args)
        if path.endswith("/slices"):
            replies.append(reply.length_remaining)
        return reply

    with mock.patch.object(Transport, "open", counted):
        model = engine.load(config, engine.build(config))
    stock = engine.stock_config(job)
    expected = engine.digests(engine.load(stock, engine.build(stock)))
    return {
        "digests": engine.digests(model),
        "expected": expected,
        "held": sum(parameter.nbytes for parameter in model.parameters()),
        "fetched": sum(replies),
        "requests": len(replies),
        "names": {
            key: str(getattr(config.model_config, key))
            for key in ("model", "revision", "tokenizer", "tokenizer_revision", "served_model_name")
        },
    }


if __name__ == "__main__":
    engine.main(compare)
