"""Simulate learners with a checkpoint. See --help."""

from ktsim.cli.main import simulate

if __name__ == "__main__":
    simulate()
