"""The native fit of BKT: accelerated EM from several starts, shrunk toward pooled values."""

from typing import NamedTuple

import numpy as np

from ktsim.data.sequences import Sequences
from ktsim.models.bayesian import hmm
from ktsim.models.bayesian.hmm import FORGET, GUESS, LEARN, SLIP, Tree
from ktsim.models.compiled import kernel
from ktsim.threads import in_threads

MARGIN = 1e-4  # every parameter stays this far from 0 and 1
POOLED_ANSWERS = 20_000
SCREENING_ANSWERS = 20_000  # the starts compete on a sample of this size
SCREENING_ROUNDS = 5  # a round is three EM steps
MOST_ROUNDS = 100
TOLERANCE = 1e-6  # of the log-likelihood, as a share
NEUTRAL = np.array([0.5, 0.1, 0.05, 0.3, 0.1])
START_RANGES = np.array([[0.1, 0.9], [0.01, 0.4], [0.001, 0.2], [0.1, 0.6], [0.02, 0.35]])


def fit_skills(
    train: Sequences, skills: int, forgets: bool, starts: int, shrinkage: float, seed: int
) -> np.ndarray:
    """[skills + 1, 5]. Row 0 is for an unknown skill: one model of all skills pooled."""
    rng = np.random.default_rng(seed)
    runs = hmm.answers_by_skill(train, skills)
    low, high = START_RANGES.T[:, :, None]
    # A Latin hypercube: every parameter starts once in each part of its range.
    places = rng.permuted(np.tile(np.arange(starts), (5, 1)), axis=1) + rng.random((5, starts))
    lanes = low + (high - low) * places / starts

    share = POOLED_ANSWERS / len(train.items)
    sizes = [int(np.ceil(share * len(learners))) for learners, _ in runs]
    learners = [
        who[:size] + np.int64(skill * len(train))
        for skill, ((who, _), size) in enumerate(zip(runs, sizes, strict=True))
    ]
    answers = [given[:size] for (_, given), size in zip(runs, sizes, strict=True)]
    pooled = _fit(np.concatenate(learners), np.concatenate(answers), lanes, NEUTRAL, 1.0, forgets)

    lanes[:, 0] = pooled
    largest_first = np.argsort([-len(who) for who, _ in runs[1:]]) + 1
    parameters = np.tile(pooled, (skills + 1, 1))
    parameters[largest_first] = in_threads(
        lambda skill: _fit(runs[skill][0], runs[skill][1], lanes, pooled, shrinkage, forgets),
        largest_first.tolist(),
    )
    return parameters


def _fit(
    learners: np.ndarray,
    answers: np.ndarray,
    starts: np.ndarray,
    centre: np.ndarray,
    shrinkage: float,
    forgets: bool,
) -> np.ndarray:
    def climb(tree: Tree, lanes: np.ndarray, rounds: int) -> np.ndarray:
        """The lanes after climbing, best first."""
        stops = tree.stops[:, None].repeat(lanes.shape[1], axis=1)
        work = _Work(
            tree.parent,
            tree.answer,
            stops,
            tree.stops,
            np.empty_like(stops),
            np.zeros((*stops.shape, 2)),
            centre,
            float(shrinkage),
            forgets,
        )
        lanes, scores = _climb(work, constrain(lanes.copy(), forgets), rounds)
        return lanes[:, np.argsort(-scores)]

    sample = Tree.of(learners[:SCREENING_ANSWERS], answers[:SCREENING_ANSWERS])
    best = climb(sample, climb(sample, starts, SCREENING_ROUNDS)[:, :2], MOST_ROUNDS)
    if len(answers) > SCREENING_ANSWERS:
        best = climb(Tree.of(learners, answers), best[:, :1], MOST_ROUNDS)
    return best[:, 0]


class _Work(NamedTuple):
    parent: np.ndarray
    answer: np.ndarray
    stops: np.ndarray
    passing: np.ndarray  # the runs through each node, once `_climb` has summed them
    known: np.ndarray
    onward: np.ndarray
    centre: np.ndarray
    shrinkage: float
    forgets: bool


# The kernels are written as plain loops, which compile many times faster than array expressions.


@kernel
def constrain(lanes: np.ndarray, forgets: bool) -> np.ndarray:
    """Keep guess + slip and learn + forget below 1, so that a right answer is always good news."""
    for lane in range(lanes.shape[1]):
        for at in range(5):
            lanes[at, lane] = min(max(lanes[at, lane], MARGIN), 1 - MARGIN) * (
                forgets or at != FORGET
            )
        for at in (LEARN, GUESS):  # each is followed by its partner
            total = max((lanes[at, lane] + lanes[at + 1, lane]) / (1 - MARGIN), 1.0)
            lanes[at, lane] /= total
            lanes[at + 1, lane] /= total
    return lanes


@kernel
def _climb(work: _Work, lanes: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """SQUAREM (Varadhan and Roland 2008): extrapolate two EM steps, and keep it if better."""
    for node in range(len(work.parent) - 1, 0, -1):
        work.passing[work.parent[node]] += work.passing[node]
    scores, reach = _score(work, lanes), np.full(lanes.shape[1], 4.0)
    for _ in range(rounds):
        once = _step(work, lanes)
        hmm.filter_tree(work.parent, work.answer, once, work.known)
        twice = _step(work, once)
        leap = constrain(_extrapolate(lanes, once, twice, reach), work.forgets)
        hmm.filter_tree(work.parent, work.answer, leap, work.known)
        lanes = _step(work, leap)
        before, scores, settled, overshot = scores, _score(work, lanes), True, False
        for lane in range(len(scores)):
            gain = scores[lane] - before[lane]
            settled &= abs(gain) < TOLERANCE * (1000 - scores[lane])
            reach[lane] = 2 * reach[lane] if gain >= 0 else max(reach[lane] / 4, 1.0)
            for at in range(5 if gain < 0 else 0):
                lanes[at, lane], overshot = twice[at, lane], True
        if overshot:
            scores = _score(work, lanes)
        if settled:
            break
    return lanes, scores


@kernel
def _extrapolate(
    start: np.ndarray, once: np.ndarray, twice: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    leap = np.empty(start.shape)
    for lane in range(len(reach)):
        strides, bends = 0.0, 1e-30
        for at in range(5):
            strides += (once[at, lane] - start[at, lane]) ** 2
            bends += (twice[at, lane] - 2 * once[at, lane] + start[at, lane]) ** 2
        length = min(max(np.sqrt(strides / bends), 1.0), reach[lane])
        for at in range(5):
            a, b, c = start[at, lane], once[at, lane], twice[at, lane]
            # Never all the way to an edge, from which EM would take long to return.
            leap[at, lane] = min(
                max(a + 2 * length * (b - a) + length**2 * (c - 2 * b + a), c / 4), (3 + c) / 4
            )
    return leap


@kernel
def _step(work: _Work, lanes: np.ndarray) -> np.ndarray:
    """One step of EM, on a tree that has been filtered with these lanes."""
    counts = hmm.expected_counts(
        work.parent, work.answer, work.stops, lanes, work.known, work.onward
    )
    moved, pseudo = np.empty(lanes.shape), work.shrinkage + 1e-9
    for at in range(5):
        for lane in range(lanes.shape[1]):
            moved[at, lane] = (counts[0, at, lane] + pseudo * work.centre[at]) / (
                counts[1, at, lane] + pseudo
            )
    return constrain(moved, work.forgets)


@kernel
def _score(work: _Work, lanes: np.ndarray) -> np.ndarray:
    """Filter the tree, and return the log posterior.

    Most nodes lie on one run alone. Their chances are multiplied, which saves most logarithms.
    """
    hmm.filter_tree(work.parent, work.answer, lanes, work.known)
    totals = np.zeros(lanes.shape[1])
    for lane in range(lanes.shape[1]):
        product = 1.0
        for node in range(1, len(work.parent)):
            chance = hmm.chance_of(
                work.answer[node],
                work.known[work.parent[node], lane],
                lanes[GUESS, lane],
                lanes[SLIP, lane],
            )
            if work.passing[node] > 1:
                totals[lane] += work.passing[node] * np.log(chance)
            else:
                product *= chance
            if product < 1e-250:
                totals[lane], product = totals[lane] + np.log(product), 1.0
        totals[lane] += np.log(product)
        for at in range(5):
            value, centre = max(lanes[at, lane], 1e-300), work.centre[at]
            totals[lane] += work.shrinkage * (
                centre * np.log(value) + (1 - centre) * np.log(1 - value)
            )
    return totals
