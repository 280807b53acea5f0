task1: {pretest: 10, simulated: 20, window: 60}
