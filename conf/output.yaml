defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null  # with no files of Hydra's own, no earlier run can be overwritten
  run:
    dir: runs/${oc.env:KTSIM_RUN}
  sweep:
    dir: runs/${oc.env:KTSIM_SWEEP}
  callbacks:
    sweep:
      _target_: ktsim.cli.sweeps.NoteFolder
