"""A Qwen3 goes from Transformers to MindFormers' rank files, and back through /hub."""

import json

from support import st, tar
from support.hub import run_client
from support.mapped_models import CONFIGS

SAVE = """if True:
    import json, sys, torch, transformers

    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(**json.loads(sys.argv[2]))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for value in model.state_dict().values():
        value.normal_(0, 0.5)
    model.save_pretrained(sys.argv[1])
"""
COMPARE = """if True:
    import json, sys, torch
    from transformers import AutoModelForCausalLM

    models = map(AutoModelForCausalLM.from_pretrained, sys.argv[1:])
    first, *rest = (model(torch.arange(20)[None]).logits for model in models)
    print(json.dumps([torch.equal(first, logits) for logits in rest]))
"""
TENSOR_PARALLEL = {
    "mesh": [["tp", 2]],
    "rules": [
        *({"match": f"*.linear_{name}.weight", "split": ["tp"]} for name in ("qkv", "fc1")),
        *({"match": f"*.linear_{name}.weight", "split": [None, "tp"]} for name in ("proj", "fc2")),
    ],
}


def test_the_round_trip_keeps_the_logits_and_the_wrong_order_does_not(server, tmp_path):
    original = tmp_path / "original"
    run_client(server, tmp_path / "hf", "-c", SAVE, original, json.dumps(CONFIGS["qwen3"]))
    server.put("base/v", tar.dumps({file.name: file.read_bytes() for file in original.iterdir()}))
    server.put_layout("tp2", TENSOR_PARALLEL)
    ranks = server.get("base/v/weights.tar?layout=tp2&name_map=builtin:hf-to-mindformers").content
    shares = [st.loads(data) for path, data in tar.loads(ranks).items() if path.endswith("tensors")]
    assert [own["decoder.layers.1.mlp.linear_fc1.weight"].shape for own in shares] == [(10, 16)] * 2
    server.put("job/v?layout=tp2", ranks)
    for run, framework in {"right": "mindformers", "wrong": "megatron"}.items():
        pack = f"job/v/weights.tar?pack=hf&config=base/v&name_map=builtin:{framework}-to-hf"
        server.put(f"{run}/v", server.get(pack).content)
    verdicts = run_client(server, tmp_path / "hf", "-c", COMPARE, original, "right", "wrong")
    assert json.loads(verdicts) == [True, False]
