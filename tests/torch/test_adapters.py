"""PEFT loads, through /hub, the LoRA adapters of a folder that Trainer saved."""

import json

from support import llms, tar
from support.hub import run_client
from support.server import ROOT

CONFIG = llms.CONFIGS["llama-tied"] | {"num_hidden_layers": 2}
FINE_TUNE = """if True:
    import json, sys, torch
    from ckptd import Client
    from peft import LoraConfig, PeftModel, get_peft_model
    from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

    url, output = sys.argv[1:]
    tokens = torch.arange(3, 20)

    def base():
        return AutoModelForCausalLM.from_pretrained("team/base", dtype=torch.float32)

    def logits(model):
        with torch.no_grad():
            return model.eval()(tokens[None]).logits

    model = get_peft_model(base(), LoraConfig(task_type="CAUSAL_LM", r=2))
    arguments = TrainingArguments(
        output, max_steps=5, save_steps=2, learning_rate=0.01, use_cpu=True, report_to=[]
    )
    trainer = Trainer(model, arguments, train_dataset=[{"input_ids": tokens, "labels": tokens}])
    trainer.train()
    trainer.save_model()

    with Client(url) as client:
        client.push(output, "team/lora/all")
        client.push(output, "team/lora/chosen", files="checkpoint-2/*")
    saved = {
        name: logits(PeftModel.from_pretrained(base(), f"{output}/{name}"))
        for name in ("", "checkpoint-2", "checkpoint-4")
    }

    def source(**options):
        served = logits(PeftModel.from_pretrained(base(), "team/lora", **options))
        return [name for name in saved if torch.equal(served, saved[name])]

    print(json.dumps([
        source(revision="all"),
        source(revision="all", subfolder="checkpoint-4"),
        source(revision="chosen"),
    ]))
"""


def test_peft_loads_the_final_adapter_and_the_chosen_ones(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "clients/python/src"))
    server.put("team~base/v", tar.dumps(llms.folder(CONFIG)))
    found = run_client(server, tmp_path / "hf", "-c", FINE_TUNE, server.url, tmp_path / "output")
    assert json.loads(found) == [[""], ["checkpoint-4"], ["checkpoint-2"]]
