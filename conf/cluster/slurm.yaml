# @package _global_
# With -m: one Slurm job for each job of the sweep. Add hydra.launcher.partition=... as needed.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    timeout_min: 120
    max_num_timeout: 10  # a job that runs out of time is requeued, and resumes
    cpus_per_task: 4
    mem_gb: 8
    nodes: ${oc.select:trainer.num_nodes,1}
    tasks_per_node: ${trainer.devices}
    gpus_per_node: ${ktsim.gpus:${trainer.accelerator},${trainer.devices}}
