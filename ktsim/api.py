"""The ways to get a `Simulator`: fit one, load one, or take one over from pyBKT."""

import os
from typing import Any

import numpy as np
import pandas as pd
import torch

from ktsim.checkpoint import Checkpoint
from ktsim.config import override, training_defaults
from ktsim.data.datasets import Dataset
from ktsim.data.reading.cells import split_skills
from ktsim.data.reading.log import OPTIONS, read
from ktsim.data.reading.tables import Source
from ktsim.data.splits import show_summary
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import KtsimError, listing
from ktsim.files import StrPath
from ktsim.models.base import Tracer
from ktsim.registry import build_tracer, find_model
from ktsim.simulation.simulator import Simulator

_RUN_SETTINGS = ("seed", "split", "early_stopping", "closed_loop", "trainer", "task")


def fit(
    log: Source,
    model: str | type[Tracer] | None = None,
    *,
    start_from: Simulator | StrPath | None = None,
    **settings: Any,
) -> Simulator:
    """Fit a model to a log, with the defaults of train.py, but with no learners kept for a test.

    `model` is a name or a class. Keywords change the model's settings (`embedding="skill"`,
    `training={"chunk": 50}`), the run's (`seed=1`, `trainer="cpu"`, `split={"by": "time"}`) or how
    the log is read (`pass_mark=0.5`). `start_from` is an earlier model or its file, whose settings
    and parameters the fit goes on from.
    """
    from ktsim.training.fit import train
    from ktsim.training.hardware import check_trainer
    from ktsim.training.warm_start import split_after, warm_settings

    named = [group for group in ("task", "trainer") if isinstance(settings.get(group), str)]
    choices = {group: settings.pop(group) for group in named}
    if choices.get("trainer") == "ddp":
        raise KtsimError("trainer='ddp' starts copies of a command. Use train.py for it.")
    config = training_defaults(**choices)
    family, config["model"] = find_model(model)
    if earlier := _checkpoint_of(start_from):
        warm = warm_settings(earlier, family if model else None, config["model"]["name"])
        config["model"] = warm["model"]
        config["early_stopping"] |= warm["early_stopping"]
    reading = {name: settings.pop(name) for name in OPTIONS if name in settings}
    config["dataset"], config["split"]["test"] = None, 0.0
    override(config, {name: settings.pop(name) for name in _RUN_SETTINGS if name in settings})
    override(config["model"], settings)
    check_trainer(config["trainer"])
    table = read(log, **reading)
    table.report_changes()
    split = split_after(earlier, Dataset(table), **config["split"])
    show_summary(split.summary)
    fitted = train(split, config, family=family, earlier=earlier.tracer if earlier else None)
    return Simulator(fitted.checkpoint, split.summary, pd.DataFrame(fitted.history))


def _checkpoint_of(model: Simulator | StrPath | None) -> Checkpoint | None:
    if isinstance(model, str | os.PathLike):
        return Checkpoint.load(model)
    if not isinstance(model, Simulator | None):
        raise KtsimError(f"Give start_from a Simulator or a checkpoint's path, not {model!r:.60}.")
    return model.checkpoint if model else None


def load(path: StrPath, device: str = "cpu") -> Simulator:
    """Open a checkpoint. Nothing in it is run as code."""
    checkpoint = Checkpoint.load(path)
    checkpoint.tracer.move_to(device)
    return Simulator(checkpoint)


def from_pybkt(model: Any, questions: Source | None = None) -> Simulator:
    """Take over a fitted pyBKT model. `questions` gives each question's skills, as a log does;
    without it, the skills' names serve as the questions."""
    from ktsim.models.bayesian.pybkt import read_parameters

    parameters = read_parameters(model)
    table = read(
        pd.DataFrame({"skill": parameters.index}) if questions is None else questions, answers=False
    ).frame
    if "skill" not in table:
        raise KtsimError("The questions need a skill column, with the names that pyBKT knows.")
    table = table[table["skill"] != ""]
    named = {skill for label in table["skill"].unique() for skill in split_skills(label)}
    if unknown := sorted(named - set(parameters.index)):
        raise KtsimError(
            f"pyBKT's model has no skill {listing(unknown)}. Its skills are "
            f"{listing(parameters.index)}: name them alike, or leave those questions out."
        )
    vocabulary = Vocabulary.build(table, np.zeros(len(table), bool))
    family, settings = find_model("bkt_f")
    config = training_defaults() | {"model": settings, "dataset": None}
    tracer = build_tracer(family, settings, vocabulary).eval()
    rows = np.vstack([parameters.median(), parameters.loc[vocabulary.skills]])
    tracer.get_buffer("by_skill").copy_(torch.from_numpy(rows.clip(1e-9, 1 - 1e-9)))
    return Simulator(Checkpoint(tracer, config))
