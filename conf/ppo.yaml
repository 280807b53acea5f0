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
  steps: 400000  # much longer, and the agent learns to exploit its simulator
  learning_rate: 0.002
  entropy: 0.005
