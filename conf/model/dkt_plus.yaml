defaults: [/model/training/gradient@training, _self_]
name: dkt_plus
_target_: ktsim.models.dkt.DKTPlus
embedding: joint  # or question, skill
cell: lstm        # or gru, tanh
embedding_size: 100
hidden_size: 200
dropout: 0.5
training:
  learning_rate: 0.005  # a higher rate learns no more, and simulates less realistic learners
  decay: 0.03
