pretest: 20
budget: 20           # the most questions that may be recommended
posttest: 20
target_skills: null  # by default, the skills of each learner's pre-test
reward: raw          # or normalised
cost: 0.0            # of each recommended question
