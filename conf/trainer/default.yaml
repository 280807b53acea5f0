accelerator: auto  # the CPU; in several processes, CUDA if there is any
devices: 1
max_epochs: 40
