name: hybrid
_target_: ktsim.models.hybrid.Hybrid
members: 2
embedding_size: 32
hidden_size: 64
question_dropout: 0.2
common_question: 60  # training answers that earn a question its own vector
drill_share: 0.05    # an answer repeated more than all but this share teaches only its own skills
training:
  _target_: ktsim.training.modules.GradientDescent
  learning_rate: 0.012
  decay: 0.25           # of the weights, over one pass through the data
  batch_answers: 2048
  chunk: 60             # steps of backpropagation
  averaging: 2.0        # epochs over which the weights are averaged
  window_share: 0.4     # of the learners, cut into windows that start from an empty state
  window: 60
