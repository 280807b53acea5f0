"""The native fit of BKT: accelerated EM from several starts, shrunk toward pooled values."""

import numpy as np

from ktsim.data.sequences import Sequences
from ktsim.models.bayesian import hmm
from ktsim.models.bayesian.hmm import FORGET, GUESS, LEARN, SLIP, Tree
from ktsim.models.compiled import in_threads, kernel

MARGIN = 1e-4  # every parameter stays this far from 0 and 1
POOLED_ANSWERS = 20_000
SCREENING_ANSWERS = 20_000  # the starts compete on a sample of this size
SCREENING_ROUNDS = 5  # a round is three EM steps
MOST_ROUNDS = 100
TOLERANCE = 1e-6  # of the log-likelihood, as a share
NEUTRAL = np.array([0.5, 0.1, 0.05, 0.3, 0.1])
START_RANGES = np.array([[0.1, 0.9], [0.01, 0.4], [0.001, 0.2], [0.1, 0.6], [0.02, 0.35]])


def fit_skills(train: Sequences, skills: int, forgets: bool, starts: int, shrinkage: float, seed: int) -> np.ndarray:
    """[skills + 1, 5]. Row 0 is for an unknown skill: one model of all skills pooled."""
    rng = np.random.default_rng(seed)
    runs = hmm.answers_by_skill(train, skills)
    low, high = START_RANGES.T[:, :, None]
    # A Latin hypercube: every parameter starts once in each part of its range.
    places = rng.permuted(np.tile(np.arange(starts), (5, 1)), axis=1) + rng.random((5, starts))
    lanes = low + (high - low) * places / starts

    share = min(1.0, POOLED_ANSWERS / len(train.items))
    samples = [(who + skill * len(train), answers, int(np.ceil(share * len(who)))) for skill, (who, answers) in enumerate(runs)]
    pool = (np.concatenate([sample[at][: sample[2]] for sample in samples]) for at in (0, 1))
    pooled = _fit(next(pool), next(pool), lanes, NEUTRAL, 1.0, forgets)

    lanes[:, 0] = pooled
    largest_first = np.argsort([-len(who) for who, _ in runs[1:]]) + 1
    parameters = np.tile(pooled, (skills + 1, 1))
    parameters[largest_first] = in_threads(
        lambda skill: _fit(*runs[skill], lanes, pooled, shrinkage, forgets), largest_first
    )
    return parameters


def _fit(learners: np.ndarray, answers: np.ndarray, starts: np.ndarray, centre: np.ndarray, shrinkage: float, forgets: bool) -> np.ndarray:
    def climb(tree: Tree, lanes: np.ndarray, rounds: int) -> np.ndarray:
        """The lanes after climbing, best first."""
        lanes, scores = _climb(tree.parent, tree.answer, tree.stops, lanes.copy(), centre, shrinkage, forgets, rounds)
        return lanes[:, np.argsort(-scores)]

    sample = Tree.of(learners[:SCREENING_ANSWERS], answers[:SCREENING_ANSWERS])
    best = climb(sample, climb(sample, starts, SCREENING_ROUNDS)[:, :2], MOST_ROUNDS)
    if len(answers) > SCREENING_ANSWERS:
        best = climb(Tree.of(learners, answers), best[:, :1], MOST_ROUNDS)
    return best[:, 0]


@kernel
def constrain(lanes: np.ndarray, forgets: bool) -> np.ndarray:
    """Keep guess + slip and learn + forget below 1, so that a right answer is always good news."""
    lanes = np.minimum(np.maximum(lanes, MARGIN), 1 - 2 * MARGIN)
    if not forgets:
        lanes[FORGET] = 0
    for first, second in ((GUESS, SLIP), (LEARN, FORGET)):
        for lane in range(lanes.shape[1]):
            total = (lanes[first, lane] + lanes[second, lane]) / (1 - MARGIN)
            if total > 1:
                lanes[first, lane] /= total
                lanes[second, lane] /= total
    return lanes


@kernel
def _climb(
    parent: np.ndarray, answer: np.ndarray, stops: np.ndarray, lanes: np.ndarray, centre: np.ndarray, shrinkage: float, forgets: bool, rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """SQUAREM (Varadhan and Roland 2008): extrapolate two EM steps, and keep it if it is better."""
    count = lanes.shape[1]
    known, onward = np.empty((len(parent), count)), np.zeros((len(parent), count, 2))
    weights = stops.repeat(count).reshape(-1, count)
    passing = stops.copy()
    for node in range(len(parent) - 1, 0, -1):
        passing[parent[node]] += passing[node]
    pseudo = shrinkage * centre.reshape(5, 1)

    def step(lanes: np.ndarray) -> np.ndarray:
        counts = hmm.expected_counts(parent, answer, weights, lanes, known, onward)
        return constrain((counts[0] + pseudo + 1e-9) / (counts[1] + shrinkage + 2e-9), forgets)

    def score(lanes: np.ndarray) -> np.ndarray:
        hmm.filter_tree(parent, answer, lanes, known)
        belief = pseudo * np.log(lanes + 1e-300) + (shrinkage - pseudo) * np.log(1 - lanes)
        return _log_likelihood(parent, answer, passing, lanes, known) + belief.sum(0)

    lanes = constrain(lanes, forgets)
    scores, reach = score(lanes), np.full(count, 4.0)
    for _ in range(rounds):
        once = step(lanes)
        hmm.filter_tree(parent, answer, once, known)
        twice = step(once)
        stride, bend = once - lanes, twice - 2 * once + lanes
        length = np.sqrt((stride**2).sum(0) / ((bend**2).sum(0) + 1e-30))
        length = np.minimum(np.maximum(length, 1), reach)
        leap = lanes + 2 * length * stride + length**2 * bend
        # No parameter may leap all the way to an edge, from which EM would take long to return.
        leap = constrain(np.minimum(np.maximum(leap, twice / 4), (3 + twice) / 4), forgets)
        hmm.filter_tree(parent, answer, leap, known)
        moved = step(leap)
        new_scores = score(moved)
        worse = new_scores < scores
        reach = np.where(worse, np.maximum(reach / 4, 1), reach * 2)
        if worse.any():
            for lane in np.flatnonzero(worse):
                moved[:, lane] = twice[:, lane]
            new_scores = score(moved)
        gain = (new_scores - scores).max()
        lanes, scores = moved, new_scores
        if not worse.any() and gain < TOLERANCE * (1000 - scores.max()):
            break
    return lanes, scores


@kernel
def _log_likelihood(parent: np.ndarray, answer: np.ndarray, passing: np.ndarray, lanes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Most nodes lie on one run alone. Their chances are multiplied, which saves most logarithms."""
    totals = np.zeros(lanes.shape[1])
    for lane in range(lanes.shape[1]):
        product = 1.0
        for node in range(1, len(parent)):
            chance = hmm.chance_of(answer[node], known[parent[node], lane], lanes[GUESS, lane], lanes[SLIP, lane])
            if passing[node] > 1:
                totals[lane] += passing[node] * np.log(chance)
            elif (product := product * chance) < 1e-250:
                totals[lane], product = totals[lane] + np.log(product), 1.0
        totals[lane] += np.log(product)
    return totals
