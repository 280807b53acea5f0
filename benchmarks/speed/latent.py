"""`latent` beside `hybrid`, on the same requests and with the default settings; and beside FSRS."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from benchmarks import anki as flashcards
from benchmarks.common import SPANISH_37, prepare, race, timed
from benchmarks.speed.jobs import Row, briefly_fitted, course_log, job, rate, times, warm_up
from benchmarks.speed.simulating import SINGLE_ANSWERS, one_learner, request
from ktsim.data import downloads
from ktsim.simulation.simulator import Simulator
from ktsim.training.fit import train

PAIR = ("latent", "hybrid")
BANKS = ((20, 400), (400, 50_000))  # skills and questions
LEARNERS, SAMPLES = 2000, 10
DATASETS = ("statics", "assistments09", "assistments15", SPANISH_37, "cloze")


@job
def latent_simulate() -> Iterator[Row]:
    for skills, questions in BANKS:
        yield from _on_bank(course_log(LEARNERS, 60, skills, questions))


def _on_bank(log: pd.DataFrame) -> Iterator[Row]:
    models = [briefly_fitted(log, name) for name in PAIR]
    (pretest, asked), bank = request(log, LEARNERS), models[0].questions

    def row(what: str, count: int, job_of: Callable[[Simulator], Callable[[], object]]) -> Row:
        ours, theirs = race(3, *map(job_of, models))
        what, against = f"{what}, latent, {len(bank):,} questions", f"hybrid: {rate(count, theirs)}"
        return Row(what, rate(count, ours), against, times(theirs / ours))

    yield row(
        f"simulate, {LEARNERS * SAMPLES:,} rollouts",
        len(asked) * SAMPLES,
        lambda model: partial(model.simulate, pretest, asked, SAMPLES),
    )
    yield row("answer, one learner", SINGLE_ANSWERS, one_learner)


@job
def latent_fit() -> Iterator[Row]:
    warm_up(*PAIR)
    for dataset in DATASETS:
        (ours, auc), (theirs, their_auc) = (_fit(dataset, name) for name in PAIR)
        yield Row(
            f"fit latent, {dataset} (validation AUC {auc:.3f})",
            f"{ours:.1f} s",
            f"hybrid: {theirs:.1f} s ({their_auc:.3f})",
            f"{times(ours / theirs)} its time",
        )


def _fit(dataset: str, name: str) -> tuple[float, float]:
    seconds, fitted = timed(partial(train, *prepare(dataset, name)))
    return seconds, fitted.history[fitted.best_epoch]["val/next/auc"]


@job
def anki() -> Iterator[Row]:
    path, what = downloads.data_folder() / flashcards.USUAL_LOG, "fit latent, one person's Anki log"
    if not path.is_file() or not importlib.util.find_spec("fsrs"):
        yield Row(what, f"skipped: it needs {flashcards.USUAL_LOG} and the package fsrs")
        return
    warm_up("latent")
    reviews = flashcards.read_reviews(path)
    ours, tested = flashcards.by_ktsim(path, "latent", reviews)
    theirs, _ = flashcards.by_fsrs(reviews, len(reviews) - len(tested))
    yield Row(what, f"{ours:.1f} s", f"FSRS's optimiser: {theirs:.1f} s", times(theirs / ours))
