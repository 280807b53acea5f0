name: demo
seed: 0
learners: 500
answers: 120
