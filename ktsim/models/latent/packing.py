"""The arrays that the kernel takes, and those that it works in."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ktsim.models.latent.practice import Curves


class Learners(NamedTuple):
    """The state's arrays."""

    belief: np.ndarray
    memory: np.ndarray
    held: np.ndarray
    last: np.ndarray
    at_hand: np.ndarray
    now: np.ndarray
    asked_at: np.ndarray
    answered: np.ndarray
    world: np.ndarray


class Table(NamedTuple):
    """The arrays of `describe`."""

    units: np.ndarray
    shares: np.ndarray
    grasp_shares: np.ndarray
    before: np.ndarray
    before_shares: np.ndarray
    ease: np.ndarray
    noise: np.ndarray
    guess: np.ndarray
    span: np.ndarray
    loadings: np.ndarray
    speeds: np.ndarray
    lift: np.ndarray
    grasp_speeds: np.ndarray
    gain: np.ndarray
    usual: np.ndarray
    doubt_row: np.ndarray
    skill_gains: np.ndarray
    learning: np.ndarray
    sudden: np.ndarray
    rates: np.ndarray
    own_rates: np.ndarray
    at_first: np.ndarray
    grasp_rate: np.ndarray


class Layout(NamedTuple):
    pace: float
    first_skill: int  # its place among an item's units: after the question, if that is one
    skill_curves: int  # how many. The question's follow them, and then the warm-up's
    warm_up: int  # where they begin
    tallies: np.ndarray  # of each curve
    constants: np.ndarray  # of each curve
    tally_rates: np.ndarray


@cache
def layout_of(has_clock: bool, has_graph: bool, has_questions: bool, pace: float) -> Layout:
    curves = Curves(has_clock)
    used = curves.used_with(has_graph, has_questions)
    kinds, tallies, constants = (np.array(each)[used] for each in zip(*curves.all, strict=True))
    ends = int((used < curves.of_skills).sum()), int((kinds != "warm-up").sum())
    return Layout(pace, int(has_questions), *ends, tallies, constants, np.array(curves.rates))


class Work(NamedTuple):
    """What the forecast of an answer leaves for the update: by trait, and from `slots` by unit."""

    # A trait is now `kept` of itself, plus a slope on ability, an intercept and a fresh variance.
    kept: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray
    fresh: np.ndarray
    back: np.ndarray  # the loadings on the traits as they stood after the last answer
    product: np.ndarray  # of the belief with those
    shared: np.ndarray  # with ability
    link: np.ndarray  # the covariance with the grasp
    lean: np.ndarray
    gain: np.ndarray
    slots: np.ndarray
    gaps: np.ndarray
    grasps: np.ndarray
    missed: np.ndarray
    head_starts: np.ndarray
    tallies: np.ndarray
