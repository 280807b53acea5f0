"""Room for what a learner did overall, on each question and on each skill.

A learner meets few of a large bank's ids, so ids share slots, and the one answered last holds its
slot. There are as many slots as it takes for that to cost the training learners next to nothing.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ktsim.arrays import on_device
from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.models.compiled import inlined, kernel

# The scopes of an answer. A question with several skills has one scope for each, from SKILL on.
OVERALL, QUESTION, SKILL = range(3)
NO_SLOT = -1

FEWEST_SKILL_SLOTS = 1024
FEWEST_QUESTION_SLOTS, FEWEST_IF_REPEATED = 64, 512
REPEATED = 0.04  # the share of answers that return to a question, other than as a retry
MOST_LOST = 0.01  # the share of answers whose earlier ones may have been pushed out


class Layout(NamedTuple):
    """The overall slot comes first, then these."""

    questions: int
    skills: int


class Scopes(NamedTuple):
    """For a device: each is [items, scopes]. A scope that an item lacks repeats the overall one."""

    slots: Tensor
    owners: Tensor
    shares: Tensor  # in what a model reads; 0 for a scope that the item lacks
    # Two skills of one item may share a slot. Then the later finds it taken, and keeps it.
    is_taken: Tensor
    keepers: Tensor

    @classmethod
    def of(cls, layout: Layout, bank: Bank, device: torch.device) -> "Scopes":
        arrays = _scopes(layout, bank.question, bank.skills, bank.skill_counts)
        return cls(*(on_device(array, device) for array in arrays))

    def cells(self) -> tuple[Tensor, Tensor]:
        """With a row for each learner: the index of their slots in a state."""
        return torch.arange(len(self.slots), device=self.slots.device)[:, None], self.slots

    def averaged(self, values: Tensor, is_held: Tensor) -> Tensor:
        """From [learners, scopes, values] to [learners, OVERALL to SKILL, values]."""
        weighted = values * (self.shares * is_held)[..., None]
        return torch.cat([weighted[:, :SKILL], weighted[:, SKILL:].sum(1, keepdim=True)], 1)

    def write(self, target: Tensor, values: Tensor) -> None:
        learners, slots = self.cells()
        target[learners, slots] = values[learners, self.keepers]


class Slots(nn.Module):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.ids = Layout(len(vocabulary.questions) + 1, len(vocabulary.skills) + 1)
        self.layout = Layout(1, min(self.ids.skills, FEWEST_SKILL_SLOTS))

    def __len__(self) -> int:
        return 1 + sum(self.layout)

    def make_room(self, train: Sequences, for_questions: bool = True) -> None:
        sample = train.head(200_000)
        learners = sample.owners.astype(np.int64) << 32
        questions, skills = sample.bank.question[sample.items], sample.bank.skills[sample.items]
        returns = np.count_nonzero(np.diff(learners | questions)) + 1
        returns -= len(np.unique(learners | questions))
        fewest = FEWEST_IF_REPEATED if returns > REPEATED * len(learners) else FEWEST_QUESTION_SLOTS
        rows, places = np.nonzero(skills)
        self.layout = Layout(
            _enough(learners, questions, fewest, self.ids.questions) if for_questions else 1,
            _enough(learners[rows], skills[rows, places], FEWEST_SKILL_SLOTS, self.ids.skills),
        )

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor(self.layout)

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.layout = Layout(*state.tolist())


def _enough(learners: np.ndarray, ids: np.ndarray, slots: int, most: int) -> int:
    def remembered(slots: int) -> int:
        order = np.argsort(learners | ids % slots, kind="stable")
        return int(np.count_nonzero(np.diff((learners | ids)[order]) == 0))

    needed = remembered(most) - MOST_LOST * len(ids) if slots < most else 0
    while slots < most and remembered(slots) < needed:
        slots *= 2
    return min(slots, most)


@inlined
def find_slot(layout: Layout, scope: int, question: int, skill: int) -> tuple[int, int]:
    """The slot, and the id that would hold it. Unseen questions cannot be told apart."""
    slot, owner = 0, 0
    if scope == QUESTION:
        slot, owner = 1 + _wrapped(question, layout.questions) if question else NO_SLOT, question
    elif scope >= SKILL:
        slot, owner = 1 + layout.questions + _wrapped(skill, layout.skills), skill
    return slot, owner


@kernel
def _scopes(
    layout: Layout, questions: np.ndarray, skills: np.ndarray, skill_counts: np.ndarray
) -> tuple[np.ndarray, ...]:
    shape = len(questions), SKILL + skills.shape[1]
    slots, keepers = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    owners, shares = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    is_taken = np.zeros(shape, np.bool_)
    for item, count in enumerate(skill_counts):
        for scope in range(SKILL + count):
            skill = skills[item, max(scope - SKILL, 0)]
            slot, owner = find_slot(layout, scope, questions[item], skill)
            if slot == NO_SLOT:
                continue
            slots[item, scope], owners[item, scope], keepers[item, scope] = slot, owner, scope
            shares[item, scope] = 1 if scope < SKILL else 1 / count
            for earlier in range(SKILL, scope):
                if slots[item, earlier] == slot:
                    is_taken[item, scope], keepers[item, earlier] = True, scope
    return slots, owners, shares, is_taken, keepers


@inlined
def _wrapped(number: int, slots: int) -> int:
    return number if number < slots else number % slots  # a division is slow, and seldom needed
