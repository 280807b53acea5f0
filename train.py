"""Train and test a model. See --help."""

from ktsim.cli.main import train

if __name__ == "__main__":
    train()
