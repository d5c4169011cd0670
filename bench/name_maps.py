"""Views through the built-in name maps, beside plain views of the same versions."""

from collections.abc import Iterator
from dataclasses import replace

from bench import measure, models, values
from bench.measure import Comparison, Result
from bench.models import HEAD
from bench.stage import QUICK_ROUNDS, Stage

EXPERTS = 4
HF, MINDFORMERS = "/v1/checkpoints/mapped/hf", "/v1/checkpoints/mapped/mindformers"


def _config(model: models.Model, model_type: str) -> bytes:
    experts = {"num_experts": EXPERTS, "moe_intermediate_size": models.INNER // EXPERTS}
    return models.config(model, model_type=model_type, head_dim=HEAD, **experts)


def _with_more(model: models.Model, shapes: dict[str, tuple[int, ...]]) -> models.Model:
    """Gives each layer some small tensors that a Llama lacks."""
    end = "self_attn.q_proj.weight"
    layers = [tensor for tensor in model if tensor.name.endswith(end)]
    return model + [
        replace(tensor, name=tensor.name.replace(end, name), shape=shape, axis=None)
        for tensor in layers
        for name, shape in shapes.items()
    ]


def _qwen3(model: models.Model) -> models.Model:
    return _with_more(model, {f"self_attn.{x}_norm.weight": (HEAD,) for x in "qk"})


def _with_experts(model: models.Model) -> models.Model:
    """Each MLP becomes experts that are as large together."""
    experts = [
        replace(tensor, name=tensor.name.replace(".mlp.", f".mlp.experts.{number}."))
        for tensor in models.share([t for t in model if ".mlp." in t.name], EXPERTS)
        for number in range(EXPERTS)
    ]
    rest = [tensor for tensor in model if ".mlp." not in tensor.name]
    return _with_more(rest, {"mlp.gate.weight": (EXPERTS, models.HIDDEN)}) + experts


def _both_ways(
    stage: Stage, model: models.Model, model_type: str, what: str, reach: float | None
) -> Iterator[Result]:
    there = f"{HF}/weights.safetensors?name_map=builtin:hf-to-mindformers"
    back = f"{MINDFORMERS}/weights.safetensors?name_map=builtin:mindformers-to-hf&config=mapped/hf"
    with stage.empty_ckptd() as server:
        server.call("PUT", f"{HF}/files/config.json", _config(model, model_type))
        server.call("PUT", f"{HF}/files/model.safetensors", models.safetensors(model))
        server.call("POST", f"{HF}/commit")
        file = models.write(stage.folder / "mapped.safetensors", server.stream(there))
        server.upload({MINDFORMERS: file})
        values.check(models.write(file, server.stream(back)), back, model, values.share(1, 0))
        file.unlink()
        server.settle(HF)
        server.settle(MINDFORMERS)
        for view, way in ((there, "to"), (back, "from")):
            sides = [
                lambda path=path: server.download([path]) for path in (view, view.partition("?")[0])
            ]
            measure.interleave(1, *sides)
            ours, plain = measure.interleave(stage.rounds * QUICK_ROUNDS, *sides)
            yield Comparison(f"{what} {way} MindFormers", "a plain view", reach, ours, plain)


def dense(stage: Stage) -> Iterator[Result]:
    """MindFormers' rows of gate and up alternate, which is the finest cut of any built-in map."""
    yield from _both_ways(stage, _qwen3(stage.model), "qwen3", "a Qwen3", 0.8)


def transposed(stage: Stage) -> Iterator[Result]:
    yield from _both_ways(
        stage, _with_experts(_qwen3(stage.model)), "qwen3_moe", "transposed experts", None
    )
