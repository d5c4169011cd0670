"""A store with every kind of view, and what a reply to each request must stay.

Resumed downloads, hub caches and stored digests all rely on a view keeping its ETag and its bytes
from one release to the next. `fill` made tests/fixtures/views/store.tar.gz under format 1, and
pins.json beside it holds the replies of that release.
"""

import hashlib
import json
from pathlib import Path

import numpy as np

from support import cipher, ckpt, llms, st, strategy, tar
from support.tensors import patterned, patterned_model

TINY = {"hidden_size": 8, "head_dim": 4, "intermediate_size": 12, "num_hidden_layers": 2}
TINY |= {"num_attention_heads": 4, "vocab_size": 21}
LLAMA = llms.CONFIGS["llama"] | TINY
MIXTRAL = llms.CONFIGS["mixtral-tied"] | TINY
NET = patterned_model({"embed.weight": (10, 4), "fc.weight": (12, 8), "fc.bias": (12,)})
STATE = patterned_model({"adam_m.fc.weight": (12, 8)})
VALUES = {"step_num": np.array(7, "<i8"), "note": "größe", "scale": np.array([0.1], "<f4")}
STRATEGY = {"embed.weight": strategy.Cut((2,), (0, -1)), "fc.weight": strategy.Cut((2,), (-1, 0))}
RULES = {
    "mesh": [["tp", 4]],
    "rules": [
        {"match": "*embed.weight", "split": ["tp"], "uneven": "pad", "size": 10},
        {"match": "*fc.weight", "split": ["tp"], "parts": [8, 4]},
    ],
}
STAGES = {
    "mesh": [["tp", 2]],
    "stages": 2,
    "layers": {"match": "model.layers.*.", "per_stage": [1, 1], "local_numbers": True},
    "rules": [{"match": "*_proj.weight", "split": [None, "tp"]}],
}


def _indexed(tensors, folder=""):
    names = sorted(tensors)
    places = {n: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, n in enumerate(names)}
    files = {
        file: st.dumps({n: tensors[n] for n in names if places[n] == file}, {"format": "pt"})
        for file in sorted(set(places.values()))
    }
    index = {"metadata": {"total_size": 1}, "weight_map": places}
    files["model.safetensors.index.json"] = json.dumps(index).encode()
    return {folder + path: content for path, content in files.items()}


def _pytorch_shard(rank):
    rows = {name: np.split(array, 2)[rank] for name, array in NET.items()}
    info = {n: {"saved_offsets": [rank * len(a)] + [0] * (a.ndim - 1)} for n, a in rows.items()}
    return st.dumps(rows, {"format": "pt", "DCP_SHARDING_INFO": json.dumps(info)})


def fill(server):
    server.put_layout("rules", RULES)
    server.put_layout("stages", STAGES)
    server.put_layout("strategy", strategy.as_protobuf(STRATEGY))
    server.put("/v1/name-maps/prefixed", json={"*": "net.*"})
    side = {"config.json": json.dumps(LLAMA).encode(), "tokenizer.json": b"{}"}
    server.put("llama/v", tar.dumps(_indexed(llms.weights(LLAMA)) | side))
    server.put("mixtral/v", tar.dumps(llms.folder(MIXTRAL)))
    llms.upload_as_ranks(server, "ranks/v", LLAMA, 2)
    server.put("net/v", ckpt.dumps(NET | VALUES))
    server.put("state/v", ckpt.dumps(NET | STATE))
    server.put("secret/v", cipher.encrypt(ckpt.dumps(NET)), headers=cipher.KEY_HEADER)

    server.put_ranks("job/v", [part | VALUES for part in strategy.shares(NET, STRATEGY)])
    server.put("job/v/files/strategy.ckpt", strategy.as_protobuf(STRATEGY))
    server.post("job/v/commit?ranks=2")
    server.put_ranks("apart/v", [{"w": patterned(f"w{rank}", (2, 4))} for rank in range(2)])
    server.post("apart/v/commit?ranks=2")
    shards = {
        f"shard-0000{r + 1}-model-00001-of-00001.safetensors": _pytorch_shard(r) for r in (0, 1)
    }
    server.put("pytorch/v?ranks=2", tar.dumps(shards))

    # Folders that a commit now reads otherwise. Once stored, they keep their reading.
    early = patterned_model({"a": (2, 3), "b": (4,)}, step="early")
    trainer = {"model.safetensors": st.dumps(NET)} | _indexed(early, "checkpoint-5/")
    server.put("trainer/v", tar.dumps(trainer))
    parts = {"unet/model.safetensors": st.dumps(NET), "vae/model.safetensors": st.dumps(early)}
    server.put("pipeline/v", tar.dumps(parts))
    server.put("pickles/v", tar.dumps({"config.json": b"{}", "pytorch_model.bin": b"\x80\x02}."}))


def _engine_requests():
    for run in ("llama", "mixtral", "ranks"):
        for engine in ("vllm", "transformers"):
            target = f"engine={engine}&tp=2"
            yield f"{run}/v/weights.safetensors?{target}&rank=1"
            yield f"{run}/v/weights.ckpt?{target}&pp=2&rank=2&dtype=f32"
            yield f"{run}/v/weights.tar?{target}"
            yield f"{run}/v/plan?{target}&rank=0"
    fused = "llama/v/tensors/model.layers.0.self_attn.qkv_proj.weight?engine=vllm&tp=4&rank=3"
    experts = "mixtral/v/tensors?engine=vllm&tp=2&rank=0"
    yield from (fused, f"{fused}&slice=2:9,1:5", f"{fused}&slice=5&format=npy&dtype=f32", experts)
    yield "ranks/v/weights.safetensors?engine=vllm&tp=1&rank=0&config=llama/v"


def _requests():
    for run in ("net", "job", "pytorch", "secret"):
        for form in ("safetensors", "ckpt"):
            for query in ("", "crc=true", "dtype=bf16", "name_map=prefixed&exclude=fc.bias"):
                yield f"{run}/v/weights.{form}?{query}"
            for layout in ("rules&rank=3", "strategy&rank=1", "source&rank=0", "replicated&rank=5"):
                yield f"{run}/v/weights.{form}?layout={layout}"
        yield f"{run}/v/weights.tar?pack=ranks&layout=rules&format=ckpt&prefix=r"
        yield f"{run}/v/weights.tar?pack=unified&shard_size=300"
        yield f"{run}/v/tensors?layout=rules&rank=1"
        yield f"{run}/v/plan?layout=rules&rank=3&name_map=prefixed&dtype=f16"
        for query in ("", "slice=1:7,-2:", "slice=3&format=npy", "dtype=f16&slice=:,1"):
            yield f"{run}/v/tensors/fc.weight?{query}"
        yield f"{run}/v/tensors/net.fc.weight?name_map=prefixed&layout=rules&rank=2&slice=1:,2:5"
        yield f"{run}/v/tensors/embed.weight?layout=rules&rank=3&slice=0:2"
        yield f"{run}/v/tensors/fc.weight?layout=source&rank=0&slice=2:4,1:3"
        yield f"{run}/v/diff?against=net/v"
    for run in ("llama", "ranks", "job", "secret", "pytorch", "trainer", "pickles"):
        yield f"{run}/v/files.tar"
    for query in ("format=ckpt", "dtype=f32", "name_map=prefixed&exclude=*.bias", "files=*.json"):
        yield f"llama/v/files.tar?{query}"
    for run in ("llama", "ranks", "trainer", "pipeline"):
        yield f"{run}/v/weights.safetensors"
    for run in ("llama", "ranks"):
        yield f"{run}/v/weights.tar?pack=hf"
        yield f"{run}/v/weights.tar?pack=hf&shard_size=2K"
        yield f"/hub/{run}/resolve/main/config.json"
    yield from _engine_requests()
    yield from (
        "net/v/tensors/note",
        "net/v/tensors/step_num?format=npy",
        "net/v/weights.tar?pack=hf",
        "state/v/weights.ckpt?layout=strategy&rank=1",
        "state/v/weights.tar?pack=unified",
        "job/v/files/rank_1/model.ckpt",
        "job/v/files.tar?format=safetensors&crc=true",
        "job/v/weights.ckpt?layout=source&rank=1&name_map=prefixed",
        "job/v/weights.ckpt?from=strategy",
        "pytorch/v/files.tar?dtype=f16",
        "secret/v/files/model.ckpt",
        "secret/v/files.tar?format=safetensors",
        "apart/v/weights.ckpt?replicas=first",
        "apart/v/weights.ckpt?layout=source&rank=1",
        "llama/v/weights.safetensors?layout=stages&rank=3",
        "llama/v/tensors/model.layers.0.mlp.up_proj.weight?layout=stages&rank=3",
        "ranks/v/weights.tar?pack=ranks&layout=source",
        "/hub/llama/resolve/main/model-00002-of-00002.safetensors",
        "/hub/llama/resolve/main/model.safetensors.index.json",
        "/hub/ranks/resolve/main/model.safetensors",
        "/hub/trainer/resolve/main/model.safetensors",
        "/hub/pickles/resolve/main/pytorch_model.bin",
    )


REQUESTS = list(_requests())


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


def observe(server, request):
    """A download's ETag, name and SHA-256. A report may gain fields, so each has its own digest."""
    headers = (
        cipher.KEY_HEADER if request.startswith("secret/") and "/files/" not in request else {}
    )
    reply = server.get(request, headers=headers)
    if "ETag" not in reply.headers:
        report = reply.json()
        for entry in report.get("replica_groups", []):
            if "tensor_count" in entry:
                assert entry.pop("tensor_count") == len(entry["tensors"])
        return {
            key: _sha256(json.dumps(value, sort_keys=True).encode())[:16]
            for key, value in report.items()
        }
    return {
        "etag": reply.headers["ETag"].strip('"'),
        "name": reply.headers["Content-Disposition"].split('"')[1],
        "sha256": _sha256(reply.content),
    }


def write(script, pins):
    """As pins.json beside the script, with a line for each request."""
    lines = ",\n".join(f"{json.dumps(path)}: {json.dumps(pin)}" for path, pin in pins.items())
    Path(script).with_name("pins.json").write_text(f"{{\n{lines}\n}}\n")
