task2: {pretest: 20, simulated: 40, window: 60}
