"""Stock from_pretrained, through /hub, on models that the server has only as rank files."""

import json

from support import llms
from support.hub import run_client

MODELS = "llama-tied", "mixtral"
COMPARE = """if True:
    import json, sys, torch
    from transformers import AutoModelForCausalLM

    def logits(source):
        with torch.no_grad():
            return AutoModelForCausalLM.from_pretrained(source)(torch.arange(3, 20)[None]).logits

    verdicts = {}
    for name in sys.argv[2:]:
        served, original = logits(f"team/{name}"), logits(f"{sys.argv[1]}/{name}")
        verdicts[name] = torch.equal(served, original) and bool(original.std() > 0)
    print(json.dumps(verdicts))
"""


def test_rank_files_give_the_logits_of_the_original(server, tmp_path):
    for name in MODELS:
        llms.upload_as_ranks(server, f"team~{name}/step-1", llms.CONFIGS[name], 3)
        (tmp_path / name).mkdir()
        for path, content in llms.folder(llms.CONFIGS[name]).items():
            (tmp_path / name / path).write_bytes(content)
    verdicts = run_client(server, tmp_path / "hf", "-c", COMPARE, tmp_path, *MODELS)
    assert json.loads(verdicts) == dict.fromkeys(MODELS, True)


PACK = """if True:
    import io, json, pathlib, sys, tarfile, requests, torch, transformers

    url, home = sys.argv[1], pathlib.Path(sys.argv[2])
    verdicts = {}
    for name, (kind, config) in json.loads(sys.argv[3]).items():
        loader = getattr(transformers, kind)
        original = loader.from_config(transformers.AutoConfig.for_model(**config))
        original.save_pretrained(home / name, save_original_format=name != "stacked")
        version = f"{url}/v1/checkpoints/{name}/v"
        for file in (home / name).iterdir():
            requests.put(f"{version}/files/{file.name}", file.read_bytes()).raise_for_status()
        requests.post(f"{version}/commit").raise_for_status()
        reply = requests.get(f"{version}/weights.tar?pack=hf&dtype=f16&shard_size=200K")
        assert reply.ok, reply.text
        tarfile.open(fileobj=io.BytesIO(reply.content)).extractall(home / "packs" / name)
        loaded = loader.from_pretrained(home / "packs" / name).state_dict()
        verdicts[name] = all(
            loaded[key].dtype == torch.float16 and torch.equal(loaded[key], value.half())
            for key, value in original.state_dict().items()
        )
    print(json.dumps(verdicts))
"""


def test_a_cast_pack_of_what_transformers_saved_loads_with_every_weight(server, tmp_path):
    plain = [name for name, config in llms.CONFIGS.items() if "quantization_config" not in config]
    cases = {name: ("AutoModelForCausalLM", llms.CONFIGS[name]) for name in plain}
    cases["stacked"] = cases["mixtral"]
    for kind in ("", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"):
        cases[f"qwen3{kind}-body"] = f"AutoModel{kind}", llms.CONFIGS["qwen3"]
    verdicts = run_client(
        server, tmp_path / "hf", "-c", PACK, server.url, tmp_path, json.dumps(cases)
    )
    assert json.loads(verdicts) == dict.fromkeys(cases, True)
