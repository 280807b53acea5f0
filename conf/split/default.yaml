seed: 0              # apart from the run's seed, so that all runs share their test learners
test: 0.2            # share of the learners, unless the dataset has its own test file
validation: 0.1      # share of the rest
folds: 5
fold: null           # 0 to folds - 1 cross-validates: that part of all learners is the test set
min_answers: 10      # learners with fewer are dropped
require_skill: true  # questions with no skill are dropped, if others have one
