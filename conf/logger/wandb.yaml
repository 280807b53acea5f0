name: wandb
project: ktsim
entity: null
group: null  # the jobs of a sweep share the name of its folder
