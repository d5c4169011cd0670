"""Trains a tiny language model with Trainer, saving to ckptd. Kill it and run it again: it goes on.

CKPTD_URL=http://127.0.0.1:8570 python train_transformers.py [RUN]
"""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

from ckptd.transformers import Checkpoint


def main(run: str = "example-transformers") -> None:
    set_seed(1)
    config = LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        attention_dropout=0.1,
    )
    counting = (torch.arange(48)[:, None] + torch.arange(8)) % config.vocab_size
    texts = [{"input_ids": tokens, "labels": tokens} for tokens in counting]
    args = TrainingArguments(
        "output",
        max_steps=12,
        per_device_train_batch_size=4,
        learning_rate=0.01,
        save_steps=3,
        save_total_limit=1,
        eval_strategy="steps",
        eval_steps=3,
        use_cpu=True,
    )
    checkpoint = Checkpoint(run, keep_last=2, keep_best={"score": "eval_loss", "mode": "min"})
    trainer = Trainer(
        LlamaForCausalLM(config),
        args,
        train_dataset=texts[:40],
        eval_dataset=texts[40:],
        callbacks=[checkpoint],
    )
    trainer.train(resume_from_checkpoint=checkpoint.resume(args.output_dir))
    checkpoint.wait()
    print(f"the result is {run}/latest")


if __name__ == "__main__":
    main(*sys.argv[1:])
