defaults: [/model/training/gradient@training, _self_]
name: dkt
_target_: ktsim.models.dkt.DKT
embedding: ${oc.select:dataset.dkt_embedding,skill}  # question, skill or joint
cell: lstm             # or gru, tanh
hidden_size: 200
dropout: 0.5
compressed_size: null  # inputs as fixed random vectors of this size
# Yeung and Yeung's regularisers; they use 0.1, 0.003 and 3.
reconstruction: 0.0
waviness_l1: 0.0
waviness_l2: 0.0
training:
  learning_rate: 0.03
  decay: 0.2
  chunk: 40
