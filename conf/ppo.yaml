defaults:
  - _self_
  - dataset: null  # the checkpoint's own
  - environment: default
  - logger: wandb
  - output

checkpoint: null
seed: 0
num_envs: 256
ppo:
  steps: 1000000
  learning_rate: 0.002
  entropy: 0.005
