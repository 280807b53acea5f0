name: dkt_plus
_target_: ktsim.models.dkt.DKTPlus
embedding: joint  # or question, skill
cell: lstm        # or gru, tanh
embedding_size: 100
hidden_size: 200
dropout: 0.5
training:
  _target_: ktsim.training.modules.GradientDescent
  learning_rate: 0.005
  decay: 0.03
  batch_answers: 2048
  chunk: 60
  averaging: 1.0
  window_share: 0.0
  window: 60
