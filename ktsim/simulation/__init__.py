"""Running a fitted model as a class of learners."""
