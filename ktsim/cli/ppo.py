"""ktsim-ppo: train a recommender against a checkpoint."""

import logging
from pathlib import Path

import pandas as pd
import yaml

from ktsim.api import load
from ktsim.cli.judge import dataset_settings
from ktsim.config import Settings
from ktsim.data.datasets import load_dataset
from ktsim.data.splits import sort_learners
from ktsim.errors import KtsimError
from ktsim.files import write_table, write_text
from ktsim.run_folder import CONFIG
from ktsim.training.tracking import tracking
from ktsim.tutoring.environment import TutoringVectorEnv
from ktsim.tutoring.ppo import train_ppo

logger = logging.getLogger(__name__)

POLICY = "policy.pt"


def run(settings: Settings, folder: Path, sweep: str | None) -> None:
    if not settings["checkpoint"]:
        raise KtsimError("Name a simulator, as in checkpoint=RUN/model.ckpt. train.py makes one.")
    if any((folder / name).exists() for name in (POLICY, CONFIG, "history.csv")):
        raise KtsimError(
            f"{folder} holds another run. Choose a new folder with hydra.run.dir=NAME."
        )
    path = str(settings["checkpoint"])
    simulator = load(path)
    settings = settings | {"dataset": dataset_settings(settings, {path: simulator})}
    # Only the simulator's own training learners, so that the test learners stay held out.
    fitted_on, _, _ = sort_learners(
        load_dataset(settings["dataset"]),
        simulator.vocabulary,
        simulator.checkpoint.seen,
        simulator.checkpoint.settings["split"],
    )
    log = fitted_on if len(fitted_on) else None
    env = TutoringVectorEnv(
        settings["num_envs"],
        checkpoint=simulator,
        log=log,
        actions="skill",
        **settings["environment"],
    )

    history = []
    with tracking(
        settings, folder, f"ppo-{simulator.name}-{settings['dataset']['name']}", sweep
    ) as tracker:

        def on_update(values: dict[str, float]) -> None:
            logger.info("%9d steps  mean reward %+.4f", *values.values())
            tracker.log(values)
            history.append(values)

        train_ppo(env, seed=settings["seed"], on_update=on_update, **settings["ppo"]).save(
            folder / POLICY
        )
    write_table(folder / "history.csv", [pd.DataFrame(history)])
    write_text(folder / CONFIG, yaml.safe_dump(settings, sort_keys=False))
    logger.info("Policy: %s", folder / POLICY)
