"""What practice teaches: tallies of a learner's work on a unit, and the curves read off them.

Learning is a weighted sum of curves, with no weight below 0. Every curve starts at 0, never falls
when a practice is added, never rises with time, and knows nothing of the answers.

Time is in seconds or, without a clock, in answers. Tensors end in [units, answers].
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ktsim.data.clock import DAY, HOUR, MINUTE
from ktsim.models.latent.elementary import Number, as_share, decay, formula, root
from ktsim.models.latent.units import Units

# The tallies. From RECENT on there is a count for each lifetime, which fades at that rate.
COUNT, PREPARED, SPACED, RECENT = range(4)
HEAD_START = -1  # in place of a tally

SUDDEN_SPEED = 0.1
LASTING_SPEEDS = (2.0, 0.5, 0.15, 0.04)  # a curve is 1 - exp(-speed * tally)
FADING_SPEEDS = (1.5, 0.2)
LIFETIMES_IN_SECONDS = (2 * MINUTE, 20 * MINUTE, 4 * HOUR, 2 * DAY, 20 * DAY)
LIFETIMES_IN_ANSWERS = (4.0, 40.0)
# A memory's stability is a share of (Σ √gap)², so spaced practice outlasts massed practice.
STABILITY_SHARES = (0.1, 1.0, 10.0)
READINESS_SPEED = 0.15
WARM_UP_SPEEDS = (0.5, 0.1)  # of a learner's first answers, on whatever skills


class Curve(NamedTuple):
    kind: str
    tally: int
    constant: float  # a speed, or a share of the stability


class Practice(NamedTuple):
    """What learners have done on the units of their questions, as it stands now."""

    tallies: Tensor  # [tallies, units, answers]
    gaps: Tensor  # since they last met each unit
    answered: Tensor  # [answers] how many they have given in all
    head_start: Tensor  # how well practised its prerequisites are, from 0 to 1; 0 with none


@formula
def rise(amount: Number) -> Number:
    return 1 - decay(amount)


@formula
def readiness(count: Number) -> Number:
    """How well practised a prerequisite is."""
    return rise(READINESS_SPEED * count)


@formula
def height(tally: int, constant: float, amount: Number, speed: Number, unit: tuple) -> Number:
    """Of a curve, from the amount of its tally. `unit` has the count, gap and head start."""
    count, gap, head_start = unit
    if tally == HEAD_START:
        return head_start
    if tally == SPACED:
        stability = (amount * amount + HOUR) * constant
        return root(stability / (stability + gap)) * as_share(count)
    return rise(amount * constant * speed)


@formula
def added(tally: int, needs: Number, unit: tuple) -> Number:
    """To a tally, by one more practice. `needs` is 1 for a unit with prerequisites, else 0."""
    count, gap, head_start = unit
    if tally == SPACED:
        return root(gap) * as_share(count)
    return 1 + (head_start - needs) * (tally == PREPARED)


class Curves:
    """An item's curves: its skills', averaged; the question's own; and the warm-up. `kinds` lists
    them all, though a course may have no prerequisites, or no questions that are units.

    The first, sudden one is roughly what grasps add on average. It is no part of an answer, where
    the belief about a grasp stands for it: its weight sets how soon they come."""

    def __init__(self, has_clock: bool) -> None:
        lifetimes = LIFETIMES_IN_SECONDS if has_clock else LIFETIMES_IN_ANSWERS
        self.rates = [0.0] * RECENT + [1 / life for life in lifetimes]  # at which tallies fade
        own = [Curve("lasting", COUNT, speed) for speed in LASTING_SPEEDS]
        for speed in FADING_SPEEDS:
            for tally, life in enumerate(lifetimes, RECENT):
                own.append(Curve("fading" if life > DAY else "fleeting", tally, speed))
        own += [Curve("spaced", SPACED, share) for share in STABILITY_SHARES if has_clock]
        of_graph = [Curve("prepared", PREPARED, speed) for speed in LASTING_SPEEDS]
        of_graph.append(Curve("head start", HEAD_START, 0.0))
        of_skill = [Curve("sudden", COUNT, SUDDEN_SPEED), *own, *of_graph]
        warm_up = [Curve("warm-up", COUNT, speed) for speed in WARM_UP_SPEEDS]
        self.all, self.of_skills = of_skill + own + warm_up, len(of_skill)
        self.kinds = np.array([curve.kind for curve in self.all])
        self.fades = np.isin(self.kinds, ["fleeting", "fading", "spaced"])
        self._sizes = [1 + len(own), len(of_graph), len(own), len(warm_up)]

    def used(self, units: Units) -> np.ndarray:
        """The places in `kinds` of the curves that `read` returns."""
        return self.used_with(units.has_graph, units.has_questions)

    def used_with(self, has_graph: bool, has_questions: bool) -> np.ndarray:
        return np.flatnonzero(np.repeat([True, has_graph, has_questions, True], self._sizes))

    def kept(self, gaps: Tensor) -> Tensor:
        """The share of each tally that is left after the gaps."""
        return decay(torch.stack([gaps * rate for rate in self.rates]))

    def added(self, so_far: Practice, table: dict[str, Tensor]) -> Tensor:
        """What one more practice adds to each tally. Of those so far, it reads only the count."""
        unit = so_far.tallies[COUNT], so_far.gaps, so_far.head_start
        needs = table["before_shares"].sum(0)
        return torch.stack([added(tally, needs, unit) for tally in range(len(self.rates))])

    def read(self, so_far: Practice, speeds: Tensor, shares: Tensor, units: Units) -> Tensor:
        """[curves, answers]. Each unit has a speed of its own, and a share in its question."""
        heights, first = [], int(units.has_questions)
        parts = so_far.tallies, so_far.gaps, so_far.head_start, speeds, shares
        of_skills, of_question = (
            [p[..., of, :] for p in parts] for of in (slice(first, None), slice(1))
        )
        for at in self.used(units):
            kind, tally, constant = self.all[at]
            if kind == "warm-up":
                heights.append(rise(constant * so_far.answered))
                continue
            tallies, gaps, head_start, speed, share = (
                of_skills if at < self.of_skills else of_question
            )
            each = height(
                tally, constant, tallies[tally], speed, (tallies[COUNT], gaps, head_start)
            )
            heights.append((each * share).sum(0))
        return torch.stack(heights)
