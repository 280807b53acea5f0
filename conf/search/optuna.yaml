# @package _global_
# With -m and ranges such as 'model.dropout=interval(0,0.5)': optimises early_stopping.monitor.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: minimize  # train.py negates a score for which higher is better
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0
