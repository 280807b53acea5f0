accelerator: auto
devices: 1
max_epochs: 40
