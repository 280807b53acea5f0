"""Tutors: `teach` and `generate` against a fixed list, and `compare` against a plain loop."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import ktsim
from benchmarks.common import race, timed
from benchmarks.speed.fitting import training_log
from benchmarks.speed.jobs import Row, briefly_fitted, course_log, job, rate, times
from ktsim.tutoring import rules
from ktsim.tutoring.comparison import compare

MODEL = "latent"
CLASS = 30_000  # generated learners, whose histories are shorter than taught ones
LEARNERS, SKILLS, MOST, POSTTEST = 10_000, 20, 30, 20


def _models() -> tuple[ktsim.Simulator, ktsim.Simulator, pd.DataFrame]:
    log = course_log(300, 150, SKILLS, 400)
    return ktsim.fit(log, MODEL), briefly_fitted(log, "bkt"), log


@job
def teach() -> Iterator[Row]:
    model, bkt, _ = _models()
    for name, rule in {
        "three in a row": rules.in_a_row(3),
        "BKT at .95": rules.mastery(0.95, bkt),
    }.items():
        yield _against_a_list(
            f"teach, {model.name}, {name}", model, partial(model.teach, rule), LEARNERS
        )


@job
def generate() -> Iterator[Row]:
    for dataset in ("assistments15", "assistments09"):  # a small bank and a large one
        model = briefly_fitted(training_log(dataset), MODEL)
        yield _against_a_list(f"generate, {model.name}, {dataset}", model, model.generate, CLASS)


def _against_a_list(
    what: str, model: ktsim.Simulator, log_of: Callable[[int], Any], count: int
) -> Row:
    """As many learners answer one list, of the log's mean length: a stretch of the log itself."""
    log = log_of(count)
    questions = log["question"][: len(log) // count].tolist()
    taught, listed = race(2, partial(log_of, count), partial(model.simulate, count, questions))
    ours, theirs = len(log) / taught, count * len(questions) / listed
    against = f"simulate on a fixed list: {rate(theirs, 1)}"
    return Row(f"{what}, {count:,} learners", rate(ours, 1), against, f"{ours / theirs:.0%}")


@job
def comparison() -> Iterator[Row]:
    model, bkt, log = _models()
    five: dict[str, tuple[rules.Rule, dict[str, Any]]] = {
        "3 in a row": (rules.in_a_row(3), {"streak": 3}),
        "5 in a row": (rules.in_a_row(5), {"streak": 5}),
        "BKT at .9": (rules.mastery(0.9, bkt), {"threshold": 0.9}),
        "BKT at .95": (rules.mastery(0.95, bkt), {"threshold": 0.95}),
        "fixed 8": (rules.fixed(8), {"most": 8}),
    }
    policies = {name: rule for name, (rule, _) in five.items()}
    compare(model, policies=policies, pretest=0, episodes=8)
    ours, result = timed(lambda: compare(model, policies=policies, pretest=0, episodes=LEARNERS))
    theirs, by_hand = timed(
        lambda: [plain_loop(model, bkt, log, **own) for _, own in five.values()]
    )
    np.testing.assert_allclose(result.policies["questions"], np.array(by_hand)[:, 0], rtol=0.05)
    yield Row(
        f"compare, {model.name}, five rules, {LEARNERS:,} learners, {SKILLS} skills",
        f"{ours:.1f} s",
        f"a plain loop over Learners: {theirs:.1f} s",
        times(theirs / ours),
    )


def plain_loop(
    model: ktsim.Simulator,
    bkt: ktsim.Simulator,
    log: pd.DataFrame,
    streak: float = np.inf,
    threshold: float | None = None,
    most: int = MOST,
) -> tuple[float, float]:
    """The mean questions and post-test score of one rule, vectorised over learners.

    A class answers as one, so those who have finished go on with the rest. That spoils their
    score, which is taken only for its cost.
    """
    rng, everyone = np.random.default_rng(0), np.arange(LEARNERS)
    pairs = log[["question", "skill"]].drop_duplicates().astype(str)
    pairs = pairs.assign(skill=pairs["skill"].str.split("~~")).explode("skill").sort_values("skill")
    ids, sizes = pairs["question"].to_numpy(object), pairs.groupby("skill").size().to_numpy()

    def deal(skills: np.ndarray, cards: np.ndarray) -> np.ndarray:
        return ids[(sizes.cumsum() - sizes)[skills] + cards % sizes[skills]]

    learners, tutor = model.start(LEARNERS), bkt.start(LEARNERS)
    place, tries, run, asked = np.zeros((4, LEARNERS), int)
    cut = rng.integers(1 << 30, size=LEARNERS)  # where each starts in a skill's pile
    while (going := place < SKILLS).any():
        right = learners.answer(
            questions := deal(skill := np.minimum(place, SKILLS - 1), cut + tries)
        )
        asked, tries, run = asked + going, tries + 1, (run + 1) * right
        done = (run >= streak) | (tries == most)
        if threshold:
            tutor.observe(questions, right)
            done |= tutor.mastery().to_numpy()[everyone, skill] >= threshold
        place, tries, run = place + done, tries * ~done, run * ~done
    exam = rng.integers(SKILLS, size=(POSTTEST, LEARNERS))
    return asked.mean(), float(
        np.mean([learners.p_correct(deal(skills, cut + at)) for at, skills in enumerate(exam)])
    )
