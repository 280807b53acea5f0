name: sakt
_target_: ktsim.models.attention.SAKT
size: 64
heads: 4
window: 64  # past answers that a step can see
dropout: 0.1
training:
  _target_: ktsim.training.modules.GradientDescent
  learning_rate: 0.008
  decay: 0.06
  batch_answers: 2048
  chunk: 64
  averaging: 1.5
  window_share: 0.0
  window: 60
