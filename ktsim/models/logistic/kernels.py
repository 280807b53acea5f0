"""The arithmetic of the logistic family: its likelihood, and its filter over ability."""

from typing import NamedTuple

import numpy as np

from ktsim.models.compiled import Asked, inlined, kernel
from ktsim.models.counts import SKILL


class Weights(NamedTuple):
    # Rows are the overall counts, the question's counts, then skills from 0. Columns are the ease,
    # the weight of right answers (or of attempts), and that of wrong ones.
    by_scope: np.ndarray
    by_question: np.ndarray
    ability: np.ndarray  # [learners]


@inlined
def _term(by_scope: np.ndarray, at: int, design: np.ndarray, row: int, scope: int) -> float:
    return (
        by_scope[at, 0]
        + by_scope[at, 1] * design[row, scope, 0]
        + by_scope[at, 2] * design[row, scope, 1]
    )


@inlined
def _chance(
    weights: Weights,
    conjunctive: bool,
    design: np.ndarray,
    asked: Asked,
    learner: int,
    row: int,
    scale: float,
    slopes: np.ndarray,
) -> tuple[float, float]:
    """P(correct), and the slope of its logarithm in the ability. `slopes` gets each skill's."""
    item = asked.items[row]
    shared = weights.ability[learner] + weights.by_question[asked.question[item]]
    for scope in range(SKILL):
        shared += _term(weights.by_scope, scope, design, row, scope)
    p, slope, count = 1.0, 0.0, asked.skill_counts[item]
    for k in range(count):
        own = _term(weights.by_scope, SKILL + asked.skills[item, k], design, row, SKILL + k)
        if conjunctive or k == count - 1:
            factor = 1 / (1 + np.exp(-min(max(scale * (shared + own), -15.0), 15.0)))
            p, slope, slopes[k] = p * factor, slope + 1 - factor, 1 - factor
        else:
            shared += own
    for k in range(0 if conjunctive else count - 1):
        slopes[k] = slope
    return p, slope


@kernel
def accumulate(
    weights: Weights,
    conjunctive: bool,
    design: np.ndarray,
    asked: Asked,
    curvature: bool,
    sums: Weights,
) -> float:
    """The log loss. Adds its gradient to `sums`, or else the diagonal of its Fisher information."""
    question, skills, skill_counts, items, answers, offsets, _ = asked
    loss, product, slopes = 0.0, 1.0, np.empty(skills.shape[1])
    for learner in range(len(offsets) - 1):
        for row in range(offsets[learner], offsets[learner + 1]):
            item = items[row]
            p, slope = _chance(weights, conjunctive, design, asked, learner, row, 1.0, slopes)
            product *= p if answers[row] else 1 - p
            if product < 1e-80:
                loss, product = loss - np.log(product), 1.0
            factor = (p if curvature else p - answers[row]) / (1 - p)
            for scope in range(SKILL + skill_counts[item]):
                if scope < SKILL and design[row, scope, 0] == design[row, scope, 1] == 0:
                    continue
                at, own = scope, slope
                if scope >= SKILL:
                    at, own = SKILL + skills[item, scope - SKILL], slopes[scope - SKILL]
                first, second = own * design[row, scope, 0], own * design[row, scope, 1]
                if curvature:
                    own, first, second = own * own, first * first, second * second
                sums.by_scope[at, 0] += factor * own * (scope >= SKILL)
                sums.by_scope[at, 1] += factor * first
                sums.by_scope[at, 2] += factor * second
            common = factor * slope * (slope if curvature else 1)
            sums.by_question[question[item]] += common
            sums.ability[learner] += common
    return loss - np.log(product)


@kernel
def trace(
    weights: Weights, variances: np.ndarray, conjunctive: bool, design: np.ndarray, asked: Asked
) -> np.ndarray:
    """Keeps a normal belief about each learner's ability, updated as in a Kalman filter."""
    predictions, slopes = np.empty(len(asked.items), np.float32), np.empty(asked.skills.shape[1])
    for learner in range(len(variances)):
        for row in range(asked.offsets[learner], asked.offsets[learner + 1]):
            variance = variances[learner]
            scale = 1 / np.sqrt(1 + np.pi * variance / 8)  # doubt about ability flattens the curve
            p, slope = _chance(weights, conjunctive, design, asked, learner, row, scale, slopes)
            predictions[row] = p
            if len(asked.cutoffs):
                asked.answers[row] = predictions[row] > asked.cutoffs[row]
            if len(asked.answers):
                surprise = (asked.answers[row] - p) / (1 - p)
                weights.ability[learner] += variance * scale * slope * surprise
                variances[learner] /= 1 + variance * (scale * slope) ** 2 * p / (1 - p)
    return predictions
