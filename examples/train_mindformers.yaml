# The job of train_mindformers.py. Only the last entry concerns ckptd.
seed: 1
output_dir: ./output
run_mode: train
use_parallel: false
context: {mode: 1, device_target: CPU}
trainer: {type: CausalLanguageModelingTrainer, model_name: example}
model: {model_config: {type: LlamaConfig, seq_length: 8}, arch: {type: LlamaForCausalLM}}
train_dataset: {data_loader: {type: GeneratorDataset}, input_columns: [inputs]}
runner_config: {epochs: 3, batch_size: 16, sink_mode: false}
runner_wrapper: {type: StepOnCpu}
optimizer: {type: AdamWeightDecay}
lr_schedule: {type: CosineWithWarmUpLR, learning_rate: 0.01, total_steps: -1, warmup_steps: 0}
callbacks:
  - type: MFLossMonitor
  - type: CkptdCheckpoint
    run: example-mindformers
    every_steps: 3
    keep_last: 3
