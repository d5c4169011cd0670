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
