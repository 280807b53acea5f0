"""From a split to a fitted model: the part of training that train.py and `ktsim.fit` share."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from ktsim.checkpoint import Checkpoint
from ktsim.config import Settings
from ktsim.data.prerequisites import read_graph
from ktsim.data.splits import Split
from ktsim.errors import Seed, checked
from ktsim.evaluation.metrics import Metrics
from ktsim.evaluation.protocol import read_tasks
from ktsim.habits.kept import KeptHabits
from ktsim.models.base import Tracer
from ktsim.models.network import Network
from ktsim.registry import build_tracer, family_of
from ktsim.run_folder import MODEL
from ktsim.split_file import fitted_learners, tie_to_split
from ktsim.training.carrying import carry_over
from ktsim.training.hardware import is_first_process
from ktsim.training.validation import Validation
from ktsim.training.warm_start import graph_of, require_same_clock

logger = logging.getLogger(__name__)

SHOWN = ("train/loss", "next/log_loss", "next/auc", "sampled/auc")


@dataclass(frozen=True)
class Fitted:
    checkpoint: Checkpoint  # the best weights, on the device that trained them
    history: list[Metrics]  # one entry an epoch
    best_epoch: int


def train(
    split: Split,
    settings: Settings,
    folder: Path | None = None,
    on_epoch: Callable[[Metrics], None] = lambda _: None,
    family: type[Tracer] | None = None,
    earlier: Tracer | None = None,
) -> Fitted:
    """Fit the configured model, or this class with its settings. With a folder that holds the
    split.csv, save there as training goes, and resume from there. An `earlier` model of the same
    class is the start."""
    model, seed, learners = settings["model"], settings["seed"], fitted_learners(split.parts)
    habits = KeptHabits.of(split.vocabulary, split.train)

    def save() -> None:
        if folder and is_first_process(settings["trainer"]):
            Checkpoint(tracer, settings, learners, habits=habits).save(folder / MODEL)
            tie_to_split(folder / MODEL)

    def report(epoch: int, metrics: Metrics, seconds: float) -> None:
        on_epoch({"epoch": epoch} | metrics)
        shown = (f"{key} {value:.4f}" for key, value in metrics.items() if key.endswith(SHOWN))
        logger.info("epoch %2d  %s  (%.1f s)", epoch, "  ".join(shown), seconds)

    with _seeded(seed):
        tasks, monitor = read_tasks(settings["task"]), settings["early_stopping"]["monitor"]
        validation = Validation(split, tasks, seed, monitor, **settings["closed_loop"])
        family = type(earlier) if earlier else family or family_of(model)
        tracer = build_tracer(family, model, split.vocabulary).eval()
        if earlier:
            require_same_clock(earlier, tracer)
        if model.get("prerequisites") is not None:
            tracer.set_graph(read_graph(model["prerequisites"], split.vocabulary.skills))
        elif earlier and (edges := graph_of(earlier, split.vocabulary.skills)) is not None:
            tracer.set_graph(edges)
        tracer.prepare(split.train)
        if isinstance(tracer, Network):
            # Imported here, as Lightning takes longer to import than most other models to fit.
            from ktsim.training.descent import descend
            from ktsim.training.modules import GradientDescent

            if earlier:
                carry_over(earlier, tracer, model, split.train)
            module = GradientDescent(tracer, split.train, validation, seed, **model["training"])
            tracer = module.tracer
            history, best_epoch = descend(module, settings, folder, save, report)
        else:
            _announce_one_call(settings)
            began = time.perf_counter()
            tracer.fit(split.train, seed)
            if earlier:
                carry_over(earlier, tracer, model, split.train, as_start=False)
            history, best_epoch = [validation(tracer)], 0
            report(1, history[0], time.perf_counter() - began)
        tracer.after_fit(split.train)
    save()
    return Fitted(Checkpoint(tracer, settings, learners, habits=habits), history, best_epoch)


def _announce_one_call(settings: Settings) -> None:
    name, trainer = settings["model"]["name"], settings["trainer"]
    if trainer.get("strategy") == "ddp" or trainer["accelerator"] not in ("auto", "cpu"):
        logger.warning(
            "%s takes no gradient steps, so it is fitted in one process on the CPU.", name
        )
    logger.info("Fitting %s on %d thread(s) (cpu)", name, torch.get_num_threads())


@checked
@contextmanager
def _seeded(seed: Seed) -> Iterator[None]:
    """Seed torch, and leave the caller's generator as it was."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        yield
