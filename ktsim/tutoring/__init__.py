"""Question recommenders: an environment to train them in, and a table to judge them by."""
