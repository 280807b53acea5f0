"""Training, beside the published recipes, pyBKT and scikit-learn."""

import json
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch

import ktsim
from benchmarks.common import prepare, run_python, timed
from benchmarks.speed import recipes
from benchmarks.speed.jobs import Row, job, times, use_peers
from ktsim.config import training_defaults
from ktsim.data import downloads
from ktsim.data.datasets import Dataset
from ktsim.data.reading.log import read
from ktsim.data.splits import split_learners
from ktsim.models.bayesian.pybkt import import_pybkt

REAL = ("statics", "assistments15")


def training_log(dataset: str) -> pd.DataFrame:
    return ktsim.read_log(downloads.fetch(dataset)[downloads.TRAIN])


def _recipe_seconds(name: str, epochs: int) -> float:
    log = read(downloads.fetch("statics")[downloads.TRAIN]).frame
    vocabulary = prepare("statics", name)[0].vocabulary
    sizes = len(vocabulary.questions), len(vocabulary.skills)
    model = recipes.PlainDKT(sizes[0]) if name == "dkt" else recipes.PlainDKTPlus(*sizes)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    sequences = vocabulary.encode(log).sequences
    seconds = sum(
        timed(lambda: recipes.run_epoch(model, optimiser, sequences))[0] for _ in range(epochs)
    )
    return seconds * recipes.EPOCHS[name] / epochs


def _against_recipe(name: str, timed_epochs: int, enough: int) -> Iterator[Row]:
    """The whole command: stopped once it matches the recipe's AUC, then with default settings."""
    recipe = _recipe_seconds(name, timed_epochs)
    against = f"the published recipe: {recipe:,.0f} s"
    for settings in ([f"model={name}", f"trainer.max_epochs={enough}"], [f"model={name}"]):
        with tempfile.TemporaryDirectory() as folder:
            seconds, gigabytes, printed = run_python(
                "train.py", "dataset=statics", *settings, f"hydra.run.dir={folder}"
            )
            auc = json.loads((Path(folder) / "metrics.json").read_text())["test/next/auc"]
        what = f"train.py {' '.join(settings)} (AUC {auc:.3f})"
        yield Row(what, f"{seconds:.1f} s", against, times(recipe / seconds), gigabytes)
    epochs = [float(taken) for taken in re.findall(r"^epoch .*\(([\d.]+) s\)$", printed, re.M)]
    what, seconds = f"its {len(epochs)} epochs alone", sum(epochs)
    yield Row(what, f"{seconds:.1f} s", against, times(recipe / seconds), gigabytes)


@job
def train_dkt_plus() -> Iterator[Row]:
    yield from _against_recipe("dkt_plus", timed_epochs=3, enough=2)


@job
def train_dkt() -> Iterator[Row]:
    yield from _against_recipe("dkt", timed_epochs=1, enough=1)


@job
def callback() -> Iterator[Row]:
    from ktsim.training.validation import Validation

    log, validate, spent = training_log("statics"), Validation.closed_loop, []
    ktsim.fit(log[:20_000], "bkt_f")  # imports and kernels would flatter the share

    def timed_validation(*arguments: Any) -> Any:
        seconds, metrics = timed(lambda: validate(*arguments))
        spent.append(seconds)
        return metrics

    with mock.patch.object(Validation, "closed_loop", timed_validation):
        for name in ("bkt_f", "dkt", "dkt_plus", "hybrid", "akt"):
            spent.clear()
            began = time.perf_counter()
            ktsim.fit(log, name, trainer={"max_epochs": 1})
            seconds = time.perf_counter() - began
            yield Row(
                f"closed-loop callback, {name}",
                f"{sum(spent):.2f} s",
                f"an epoch: {seconds:.2f} s",
                f"{sum(spent) / seconds:.0%}",
            )


def _against_pybkt(log: pd.DataFrame, what: str, build: str, parallel: bool) -> Row:
    ktsim.fit(log, "bkt_f", split={"min_answers": 1})
    seconds, ours = min(
        (timed(lambda: ktsim.fit(log, "bkt_f", split={"min_answers": 1})) for _ in range(3)),
        key=lambda run: run[0],
    )
    # pyBKT gets the learners that ktsim fitted on, and both are scored on those.
    train = split_learners(
        Dataset(read(log)), **training_defaults()["split"] | {"test": 0.0, "min_answers": 1}
    ).train
    questions, skills = train.bank.question[train.items] - 1, train.bank.skills[train.items, 0] - 1
    fitted_on = pd.DataFrame(
        {
            "user_id": train.owners,
            "question": ours.questions[questions],
            "skill_name": ours.skills[skills],
            "correct": train.answers.astype(int),
        }
    )
    peer: Any = import_pybkt().Model(seed=0, num_fits=5, parallel=parallel)
    peer_seconds, _ = timed(
        lambda: peer.fit(data=fitted_on.reset_index(names="order_id"), forgets=True)
    )

    def log_likelihood(model: ktsim.Simulator) -> float:
        p = model.predict(fitted_on)
        return float(np.log(np.where(fitted_on["correct"], p, 1 - p)).sum())

    gain = 1 - log_likelihood(ours) / log_likelihood(ktsim.from_pybkt(peer, fitted_on))
    return Row(
        f"ktsim.fit, BKT+F, {what} (likelihood {gain:+.3%})",
        f"{seconds:.3f} s",
        f"pyBKT {build}: {peer_seconds:.1f} s",
        times(peer_seconds / seconds),
    )


@job
def pybkt_as_installed() -> Iterator[Row]:
    log = training_log("statics")
    middling = log["skill"].value_counts().index[30:34]
    yield _against_pybkt(
        log[log["skill"].isin(middling)], "4 skills of statics", "as installed", parallel=False
    )


@job
def pybkt_compiled() -> Iterator[Row]:
    if not use_peers():
        yield Row("pyBKT compiled", "skipped: KTSIM_PEERS is not set")
        return
    for dataset in REAL:
        yield _against_pybkt(training_log(dataset), dataset, "compiled", parallel=True)
