defaults: [/model/training/gradient@training, _self_]
name: latent
_target_: ktsim.models.latent.model.Latent
traits: 8            # general ones: ability, and the rest, which drift
prerequisites: null  # a file with the columns prerequisite and skill
training:
  learning_rate: 0.06
  decay: 0.0         # the model has priors of its own
  batch_answers: 8192
  chunk: 32
  averaging: 2.0
  settling_steps: 150  # validation scores level off well before the effects of practice do
