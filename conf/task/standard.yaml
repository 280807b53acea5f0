defaults: [task1, task2]
