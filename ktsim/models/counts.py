"""Running counts and recency features of a learner's answers: overall, by question and by skill.

One kernel serves whole sequences and single steps. A learner keeps a fixed number of tallies for
questions and for skills, so that memory does not grow with the bank: ids share a slot once there
are more ids than slots, and the one answered last holds it.
"""

import math

import numpy as np
import torch
from torch import nn

from ktsim.data.sequences import Sequences
from ktsim.models.base import State
from ktsim.models.compiled import Asked, inlined, kernel

MOST_SKILL_SLOTS = 1024
FEWEST_QUESTION_SLOTS, MOST_QUESTION_SLOTS = 64, 512
COOLING = 0.05  # of the heat, at each step
DECAYS = (0.5, 0.8, 0.95)

# Scopes, on the second axis of the features. Unless pooled, each skill of a question has its own.
OVERALL, QUESTION, SKILL = range(3)
# Features. The heat counts recent attempts. A surprise is an answer less its expected value: the
# level is their sum for each unit of variance, and the recent ones are sums that decay.
RIGHTS, WRONGS, STREAK, GAP, HEAT, LEVEL, RECENT = range(7)
FEATURES = RECENT + len(DECAYS)
# A tally keeps the features in their places, but the step of its last answer for the gap, the sum
# of surprises for the level, and these besides.
_VARIANCE, _CLOCK, _OWNER = range(FEATURES, FEATURES + 3)
_COOLED = ((1 - COOLING) ** np.arange(256)).astype(np.float32)
_PRIOR_PRECISION = np.float32(1.5)


class Tallies(nn.Module):
    def __init__(self, skills: int, pooled: bool) -> None:
        super().__init__()
        self.skill_slots, self.pooled = min(skills + 1, MOST_SKILL_SLOTS), pooled
        self.question_slots = 1
        self.drill_heat = math.inf  # the overall tally leaves out answers to hotter questions

    def make_room(self, train: Sequences) -> None:
        """Few question slots suffice where questions seldom come again, but for a retry."""
        sample = train.head(200_000)
        asked = sample.owners.astype(np.int64) << 32 | sample.bank.question[sample.items]
        later_repeats = np.count_nonzero(np.diff(asked)) + 1 - len(np.unique(asked))
        most = MOST_QUESTION_SLOTS if later_repeats > 0.04 * len(asked) else FEWEST_QUESTION_SLOTS
        self.question_slots = min(int(train.bank.question.max()) + 1, most)

    def find_drills(self, train: Sequences, share: float) -> None:
        """A drill is a question asked more insistently than all but this share of real ones."""
        heats = self.of(train.head(100_000))[:, QUESTION, HEAT]
        self.drill_heat = max(1.0, float(np.quantile(heats, 1 - share)))

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor([self.question_slots, self.drill_heat], dtype=torch.float64)

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.question_slots, self.drill_heat = int(state[0]), float(state[1])

    def start(self, count: int) -> State:
        shape = count, 1 + self.question_slots + self.skill_slots, _OWNER + 1
        return {"tallies": torch.from_numpy(np.zeros(shape, np.float32))}

    def trace(
        self, state: State, asked: Asked, expected: np.ndarray | None = None, reads: bool = True
    ) -> np.ndarray:
        """[rows, scopes, features] before each row. The answers, if there are any, are counted."""
        rows = len(asked.items)
        scopes = SKILL + (1 if self.pooled else asked.skills.shape[1])
        features = np.zeros((rows * reads, scopes, FEATURES), np.float32)
        expected = np.zeros(rows, np.float32) if expected is None else expected
        _trace(
            state["tallies"].numpy(),
            self.question_slots,
            self.drill_heat,
            asked,
            expected,
            features,
        )
        return features

    def of(self, sequences: Sequences, expected: np.ndarray | None = None) -> np.ndarray:
        """The features of whole sequences, which use one learner's tallies over and over."""
        return self.trace(self.start(1), Asked.of(sequences), expected)


@kernel
def _trace(
    tallies: np.ndarray,
    question_slots: int,
    drill_heat: float,
    asked: Asked,
    expected: np.ndarray,
    features: np.ndarray,
) -> None:
    question, skills, skill_counts, items, answers, offsets, _ = asked
    skill_slots, pooled = tallies.shape[1] - 1 - question_slots, features.shape[1] == SKILL + 1
    for learner in range(len(offsets) - 1):
        if learner >= len(tallies):
            tallies.fill(0)
        own = tallies[min(learner, len(tallies) - 1)]
        for row in range(offsets[learner], offsets[learner + 1]):
            item, step, drilled = items[row], own[0, _CLOCK], False
            for scope in range(SKILL + skill_counts[item] - 1, -1, -1):  # the overall one last
                owner, slot, into, share, heat = 0, 0, scope, np.float32(1), np.float32(0)
                if scope == QUESTION:
                    owner = question[item]
                    slot = 1 + owner % question_slots
                    if owner == 0:  # unseen questions cannot be told apart
                        continue
                elif scope >= SKILL:
                    owner = skills[item, scope - SKILL]
                    slot = 1 + question_slots + owner % skill_slots
                    if pooled:
                        into, share = SKILL, np.float32(1 / skill_counts[item])
                if own[slot, _OWNER] == owner and own[slot, STREAK]:
                    gap = step - own[slot, GAP]
                    heat = own[slot, HEAT] * _COOLED[min(int(gap), len(_COOLED) - 1)]
                    drilled |= scope == QUESTION and heat > drill_heat
                    for at in range(FEATURES if len(features) else 0):
                        value = gap if at == GAP else heat if at == HEAT else own[slot, at]
                        if at == LEVEL:
                            value /= own[slot, _VARIANCE] + _PRIOR_PRECISION
                        features[row, into, at] += share * value
                if len(answers) and not (scope == OVERALL and drilled):
                    _count(own, slot, owner, answers[row], expected[row])
                    own[slot, GAP], own[slot, HEAT] = step, heat + 1
            own[0, _CLOCK] += len(answers) > 0


@inlined
def _count(tallies: np.ndarray, slot: int, owner: int, right: int, expected: float) -> None:
    if tallies[slot, _OWNER] != owner:
        for field in range(_OWNER):
            tallies[slot, field] = 0
        tallies[slot, _OWNER] = owner
    streak = tallies[slot, STREAK]
    tallies[slot, RIGHTS if right else WRONGS] += 1
    tallies[slot, STREAK] = max(streak, 0) + 1 if right else min(streak, 0) - 1
    tallies[slot, LEVEL] += right - expected
    tallies[slot, _VARIANCE] += expected * (1 - expected)
    for at in range(len(DECAYS)):
        tallies[slot, RECENT + at] = DECAYS[at] * tallies[slot, RECENT + at] + right - expected
