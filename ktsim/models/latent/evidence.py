"""What one answer reveals, in formulas of single numbers.

An answer is right if a hidden strength is above 0, but for guesses and slips. The strength is
normal, and higher by a lift if the learner has grasped the skill, so it is a mixture of two.
"""

import math
from typing import NamedTuple

from ktsim.models.latent.elementary import Number, as_share, bell, erf, formula, inverse_root

LEAST_VARIANCE = 1e-6  # of having grasped a skill, which divides
PEAK = 2 / math.sqrt(math.pi)  # the slope of erf at 0


class Forecast(NamedTuple):
    """Strengths are in units of their deviation times √2, as erf takes them."""

    grasped: Number  # the probability of that
    spread: Number  # its variance
    without: Number  # the mean strength if not
    with_it: Number  # and if so
    erf: Number  # of the mixture
    erf_gained: Number  # how much higher it is with a grasp than without
    sharpness: Number  # from probits to those units
    tilt: Number  # how much more the traits add, with a grasp


class Lesson(NamedTuple):
    """How the belief moves. `gain` is a trait's covariance with the strength, given the grasp."""

    shift: Number  # of the probability of a grasp, for each unit of its variance
    moved: Number  # that probability's change
    widened: Number  # its variance's
    pull: Number  # of a mean, for each unit of gain
    tie: Number  # of a covariance with the grasp, likewise
    certainty: Number  # of a covariance, for each unit of both gains


@formula
def forecast(
    mean: Number, variance: Number, link: Number, grasped: Number, lift: Number
) -> Forecast:
    """From the strength without its lift: its moments, and its covariance with the grasp."""
    spread = grasped - grasped * grasped + LEAST_VARIANCE
    tilt = link / spread
    variance = variance - link * tilt
    sharpness = inverse_root(variance + variance)
    without = (mean - tilt * grasped) * sharpness
    with_it = without + (lift + tilt) * sharpness
    low = erf(without)
    gained = erf(with_it) - low
    mixed = low + grasped * gained
    return Forecast(grasped, spread, without, with_it, mixed, gained, sharpness, tilt)


@formula
def chance(seen: Forecast, guess: Number, span: Number) -> Number:
    """P(correct)"""
    return guess + span * (1 + seen.erf) / 2


@formula
def offset(answer: Number, guess: Number, span: Number) -> Number:
    """An answer as `lesson` takes it: its probability is in proportion to erf + this."""
    return 2 * (guess + answer - 1) / span + 1


@formula
def bells(seen: Forecast) -> tuple[Number, Number]:
    """The mixture's density where the strength is 0, but for a factor: each of its two parts."""
    without = bell(seen.without)
    return without - seen.grasped * without, seen.grasped * bell(seen.with_it)


def information(seen: Forecast, guess: Number, span: Number) -> Number:
    """How much an answer is expected to tell of its question's ease."""
    p, slope = chance(seen, guess, span), span * PEAK * seen.sharpness * sum(bells(seen)) / 2
    return slope * slope / (p * (1 - p))


@formula
def lesson(seen: Forecast, offset: Number) -> Lesson:
    """These give the belief the means and covariances of the exact posterior."""
    without, with_it = bells(seen)
    likelihood = seen.erf + offset
    shift, scale = seen.erf_gained / likelihood, PEAK * seen.sharpness / likelihood
    moved, pull = shift * seen.spread, (without + with_it) * scale
    after = seen.grasped + moved
    bend = (without * seen.without + with_it * seen.with_it) * seen.sharpness * scale
    widened, tie = moved - moved * (seen.grasped + after), with_it * scale - after * pull
    return Lesson(shift, moved, widened, pull, tie, pull * pull + bend + bend)


@formula
def steps(learnt: Lesson, lean: Number, gain: Number) -> tuple[Number, Number]:
    """A trait's row of the covariance moves by the first times every trait's lean, and the second
    times their gain. A lean is how much higher a trait is, given a grasp."""
    return lean * learnt.widened + gain * learnt.tie, lean * learnt.tie - gain * learnt.certainty


@formula
def grasp_after(grasped: Number, share: Number, shift: Number, missed: Number) -> Number:
    """Of one skill, after the answer and then the practice, which teaches it unless it is missed.
    A question draws on one of its skills, each with its share."""
    return 1 - missed * as_share((1 - grasped) * (1 - share * grasped * shift))


@formula
def set_aside(
    mean: Number, variance: Number, shared: Number, ability: Number, ability_variance: Number
) -> tuple[Number, Number, Number]:
    """An own trait as `intercept + slope * ability`, plus a rest of which a part is explained.
    `shared` is its covariance with ability. All zeros is a new learner's."""
    slope = shared / ability_variance
    return mean - slope * ability, slope, 1 - variance + slope * shared
