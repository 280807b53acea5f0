"""Running counts and recency features of a learner's answers: overall, by question and by skill.

One kernel serves whole sequences and single steps. A learner keeps a fixed number of tallies for
questions and for skills, so that memory does not grow with the bank: ids share a slot once there
are more ids than slots, and the one answered last holds it.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from ktsim.data.sequences import Bank, Sequences
from ktsim.models.base import State
from ktsim.models.compiled import inlined, kernel

MOST_SLOTS = 1024
FEWEST_QUESTION_SLOTS = 64
COOLING = 0.05  # a step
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
_PRIOR_PRECISION = 1.5


def question_slots(train: Sequences) -> int:
    """Few slots suffice where questions seldom come again, except as an immediate retry."""
    sample = train.select(slice(1000))
    asked = sample.owners.astype(np.int64) << 32 | sample.bank.question[sample.items]
    later_repeats = np.count_nonzero(np.diff(asked)) + 1 - len(np.unique(asked))
    if later_repeats < 0.04 * len(asked):
        return FEWEST_QUESTION_SLOTS
    return min(int(train.bank.question.max()) + 1, MOST_SLOTS)


@dataclass(frozen=True)
class Tallies:
    question_slots: int
    skills: int
    pooled: bool  # whether the features of a question's skills are averaged
    drill_heat: float = math.inf  # an answer to a hotter question is left out of the overall tally

    def start(self, count: int) -> State:
        slots = 1 + self.question_slots + min(self.skills + 1, MOST_SLOTS)
        return {"tallies": torch.from_numpy(np.zeros((count, slots, _OWNER + 1), np.float32))}

    def trace(
        self,
        state: State,
        bank: Bank,
        items: np.ndarray,
        answers: np.ndarray,
        expected: np.ndarray,
        offsets: np.ndarray,
        reads: bool = True,
    ) -> np.ndarray:
        """[items, scopes, features] before each item. The answers, if there are any, are counted."""
        scopes = SKILL + (1 if self.pooled else bank.skills.shape[1])
        features = np.zeros((len(items) * reads, scopes, FEATURES), np.float32)
        _trace(
            state["tallies"].numpy(),
            self.question_slots,
            self.drill_heat,
            bank.question,
            bank.skills,
            bank.skill_counts,
            items,
            answers,
            expected,
            offsets,
            features,
        )
        return features

    def of(self, sequences: Sequences, expected: np.ndarray) -> np.ndarray:
        """The features of whole sequences, for which one learner's tallies are used over and over."""
        return self.trace(
            self.start(1),
            sequences.bank,
            sequences.items,
            sequences.answers,
            expected,
            sequences.offsets,
        )


@kernel
def _trace(
    tallies: np.ndarray,
    question_slots: int,
    drill_heat: float,
    question: np.ndarray,
    skills: np.ndarray,
    counts: np.ndarray,
    items: np.ndarray,
    answers: np.ndarray,
    expected: np.ndarray,
    offsets: np.ndarray,
    features: np.ndarray,
) -> None:
    skill_slots = tallies.shape[1] - 1 - question_slots
    pooled = features.shape[1] == SKILL + 1
    for learner in range(len(offsets) - 1):
        if learner >= len(tallies):
            tallies.fill(0)
        own = tallies[min(learner, len(tallies) - 1)]
        for row in range(offsets[learner], offsets[learner + 1]):
            item, step, drilled = items[row], own[0, _CLOCK], False
            for scope in range(SKILL + counts[item] - 1, -1, -1):  # the question before the overall
                owner, slot, into, share = 0, 0, scope, np.float32(1)
                if scope == QUESTION:
                    owner = question[item]
                    slot = 1 + owner % question_slots
                    if owner == 0:  # unseen questions cannot be told apart
                        continue
                elif scope >= SKILL:
                    owner = skills[item, scope - SKILL]
                    slot = 1 + question_slots + owner % skill_slots
                    if pooled:
                        into, share = SKILL, np.float32(1 / counts[item])
                heat = np.float32(0)
                if own[slot, _OWNER] == owner and own[slot, STREAK]:
                    heat = (
                        own[slot, HEAT] * _COOLED[min(int(step - own[slot, GAP]), len(_COOLED) - 1)]
                    )
                    drilled |= scope == QUESTION and heat > drill_heat
                    for feature in range(FEATURES if len(features) else 0):
                        features[row, into, feature] += share * (
                            heat if feature == HEAT else _read(own, slot, feature, step)
                        )
                if len(answers) and not (scope == OVERALL and drilled):
                    _count(own, slot, owner, answers[row], expected[row], step)
                    own[slot, HEAT] = heat + 1
            own[0, _CLOCK] += len(answers) > 0


@inlined
def _read(tallies: np.ndarray, slot: int, feature: int, step: float) -> float:
    if feature == GAP:
        return step - tallies[slot, GAP]
    if feature == LEVEL:
        return tallies[slot, LEVEL] / (tallies[slot, _VARIANCE] + np.float32(_PRIOR_PRECISION))
    return tallies[slot, feature]


@inlined
def _count(
    tallies: np.ndarray, slot: int, owner: int, right: int, expected: float, step: float
) -> None:
    if tallies[slot, _OWNER] != owner:
        for field in range(_OWNER):
            tallies[slot, field] = 0
        tallies[slot, _OWNER] = owner
    streak = tallies[slot, STREAK]
    tallies[slot, RIGHTS if right else WRONGS] += 1
    tallies[slot, STREAK] = max(streak, 0) + 1 if right else min(streak, 0) - 1
    tallies[slot, GAP] = step
    tallies[slot, LEVEL] += right - expected
    tallies[slot, _VARIANCE] += expected * (1 - expected)
    for at in range(len(DECAYS)):
        tallies[slot, RECENT + at] = DECAYS[at] * tallies[slot, RECENT + at] + right - expected
