"""The built-in name maps on models of seeded random sizes, compared with numpy."""

import random

import numpy as np
import pytest

from support.mapped_models import query, upload
from support.tensors import assert_identical, patterned


class Model:
    """One model in Hugging Face's form, and in MindFormers' and Megatron's."""

    def __init__(self, chance):
        groups = chance.choice([1, 2, 3])
        self.config = {
            "model_type": chance.choice(["qwen3", "qwen3_moe"]),
            "hidden_size": chance.choice([3, 8]),
            "intermediate_size": chance.choice([1, 5, 6]),
            "moe_intermediate_size": chance.choice([1, 3]),
            "num_hidden_layers": chance.choice([1, 12]),
            "num_key_value_heads": groups,
            "num_attention_heads": groups * chance.choice([1, 2, 5]),
            "head_dim": chance.choice([2, 7]),
            "vocab_size": 13,
            "num_local_experts": chance.choice([1, 11]),
            "decoder_sparse_step": chance.choice([1, 2]),
            "mlp_only_layers": [3],
            "attention_bias": chance.random() < 0.5,
            "tie_word_embeddings": chance.random() < 0.5,
        }
        self.hf, self.mindformers, self.megatron = {}, {}, {}
        self.hidden = hidden = self.config["hidden_size"]
        self.renamed("model.embed_tokens.weight", "embedding.word_embeddings.weight", 13, hidden)
        self.renamed("model.norm.weight", "decoder.final_layernorm.weight", hidden)
        if not self.config["tie_word_embeddings"]:
            self.renamed("lm_head.weight", "output_layer.weight", 13, hidden)
        for layer in range(self.config["num_hidden_layers"]):
            self.add_layer(layer)

    def new(self, name, *shape):
        self.hf[name] = patterned(name, shape)
        return self.hf[name]

    def renamed(self, name, other, *shape):
        self.mindformers[other] = self.megatron[other] = self.new(name, *shape)

    def add_layer(self, layer):
        config, hidden = self.config, self.hidden
        old, new = f"model.layers.{layer}.", f"decoder.layers.{layer}."
        self.renamed(f"{old}input_layernorm.weight", f"{new}input_layernorm.weight", hidden)
        self.renamed(
            f"{old}post_attention_layernorm.weight", f"{new}pre_mlp_layernorm.weight", hidden
        )
        self.add_attention(f"{old}self_attn.", f"{new}self_attention.")
        sparse = config["model_type"] == "qwen3_moe" and layer != 3
        if sparse and (layer + 1) % config["decoder_sparse_step"] == 0:
            self.add_experts(f"{old}mlp.", f"{new}mlp.")
            return
        width = config["intermediate_size"]
        pair = [self.new(f"{old}mlp.{x}_proj.weight", width, hidden) for x in ("gate", "up")]
        self.mindformers[f"{new}mlp.linear_fc1.weight"] = np.stack(pair, 1).reshape(-1, hidden)
        self.megatron[f"{new}mlp.linear_fc1.weight"] = np.concatenate(pair)
        self.renamed(f"{old}mlp.down_proj.weight", f"{new}mlp.linear_fc2.weight", hidden, width)

    def add_attention(self, old, new):
        config, hidden = self.config, self.hidden
        groups, head = config["num_key_value_heads"], config["head_dim"]
        rows = {"q": config["num_attention_heads"] * head, "k": groups * head, "v": groups * head}
        kinds = {"weight": [hidden]} | ({"bias": []} if config["attention_bias"] else {})
        for kind, rest in kinds.items():
            parts = [self.new(f"{old}{x}_proj.{kind}", rows[x], *rest) for x in "qkv"]
            fused = np.concatenate([p.reshape(groups, -1) for p in parts], 1).reshape(-1, *rest)
            self.mindformers[f"{new}linear_qkv.{kind}"] = fused
            self.megatron[f"{new}linear_qkv.{kind}"] = fused
            shape = [hidden, rows["q"]] if rest else [hidden]
            self.renamed(f"{old}o_proj.{kind}", f"{new}linear_proj.{kind}", *shape)
        for x in "qk":
            self.renamed(f"{old}{x}_norm.weight", f"{new}{x}_layernorm.weight", head)

    def add_experts(self, old, new):
        count, width = self.config["num_local_experts"], self.config["moe_intermediate_size"]
        self.renamed(f"{old}gate.weight", f"{new}router.weight", count, self.hidden)
        first, second = [], []
        for i in range(count):
            names = [f"{old}experts.{i}.{x}_proj.weight" for x in ("gate", "up", "down")]
            first.append(np.concatenate([self.new(name, width, self.hidden) for name in names[:2]]))
            second.append(self.new(names[2], self.hidden, width))
            self.megatron[f"{new}experts.local_experts.{i}.linear_fc1.weight"] = first[-1]
            self.megatron[f"{new}experts.local_experts.{i}.linear_fc2.weight"] = second[-1]
        self.mindformers[f"{new}experts.weight1"] = np.concatenate([w.T for w in first])
        self.mindformers[f"{new}experts.weight2"] = np.concatenate([w.T for w in second])


def cut(ranks, axis):
    rule = {"match": "*", "split": [None] * axis + ["tp"], "uneven": "balanced"}
    whole = [{"match": "*norm*"}, {"match": "*.bias"}]
    return {"mesh": [["tp", ranks]], "rules": [*whole, rule]}


def share(tensors, ranks, axis, rank):
    return {
        name: np.array_split(value, ranks, axis)[rank] if value.ndim == 2 else value
        for name, value in tensors.items()
    }


@pytest.mark.parametrize("seed", range(16))
def test_uneven_cuts_on_both_sides_and_a_cast_give_what_numpy_does(shared_server, seed):
    server, chance = shared_server, random.Random(seed)
    model = Model(chance)
    source, target = chance.sample(["hf", chance.choice(["mindformers", "megatron"])], 2)
    stored, wanted = getattr(model, source), getattr(model, target)
    cuts = [(chance.choice([2, 3]), chance.choice([0, 1])) for _ in range(2)]
    for name, (ranks, axis) in zip(("in", "out"), cuts, strict=True):
        layout = cut(ranks, axis)
        if not model.config["attention_bias"]:
            del layout["rules"][1]
        server.put_layout(f"{name}{seed}", layout)
    config = upload(server, f"config/v{seed}", model.config, {"x": patterned("x", [1])})
    shares = [share(stored, *cuts[0], rank) for rank in range(cuts[0][0])]
    server.put_ranks(f"r/v{seed}", shares, "safetensors")
    server.post(f"r/v{seed}/commit?layout=in{seed}")
    mapping = f"{query(f'{source}-to-{target}')}&config={config}"
    assert_identical(server.weights(f"r/v{seed}", mapping), wanted)
    halved = {name: value.astype("f2") for name, value in wanted.items()}
    for rank in range(cuts[1][0]):
        served = server.weights(f"r/v{seed}", f"{mapping}&layout=out{seed}&rank={rank}&dtype=f16")
        assert_identical(served, share(halved, *cuts[1], rank))
    path = f"r/v{seed}/weights.safetensors?{mapping}&layout=out{seed}&rank=1"
    whole = server.get(path).content
    for _ in range(5):
        first, last = sorted(chance.choices(range(len(whole)), k=2))
        reply = server.get(path, 206, headers={"Range": f"bytes={first}-{last}"})
        assert reply.content == whole[first : last + 1]
