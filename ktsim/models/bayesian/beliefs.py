"""A belief for each skill that a learner has met, exactly, in a state that never grows.

With few skills each has its own slot. With many, a learner has a hash table of those met so far.
"""

import copy
from abc import abstractmethod
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ktsim.data.sequences import Sequences, blocks
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import KtsimError
from ktsim.models.base import Questions, State, count_learners, select
from ktsim.models.compiled import Asked, Compiled, inlined, kernel

FEW_SKILLS = 512  # no hash table would be quicker
BELIEFS_PER_BLOCK = 1 << 18
_FULL = -1


class SkillBeliefs(Compiled):
    """Kernels find the belief of `asked.skills[item, k]` at `beliefs[learner, slots[item, k]]`."""

    beliefs = "known"  # their name in the state
    # Skills that have a slot even while unmet, since answers on others move them. In rising order.
    pinned = np.empty(0, np.int64)

    def __init__(self, vocabulary: Vocabulary, room: int) -> None:
        super().__init__(vocabulary)
        self.room = room  # for this many skills of a learner, besides the pinned

    @abstractmethod
    def unmet(self, skills: np.ndarray) -> np.ndarray:
        """[skills, ...]: the beliefs before any answer."""

    @abstractmethod
    def p_known(self, state: State, beliefs: np.ndarray) -> np.ndarray:
        """From [learners, skills, ...] to [learners, skills]."""

    @property
    def is_dense(self) -> bool:
        return len(self.vocabulary.skills) < max(FEW_SKILLS, len(self.pinned) + self.room)

    def make_room(self, runs_per_learner: np.ndarray) -> None:
        self._resize(max(self.room, 2 * int(runs_per_learner.max())))

    def sized_for(self, *stages: Sequences) -> Self:
        if len(self.vocabulary.skills) < FEW_SKILLS:
            return self
        sized = copy.copy(self)
        met = sum(part.lengths.max(initial=0) * part.bank.skills.shape[1] for part in stages)
        sized._resize(2 * int(met) + 1)
        return sized

    def forward(self, sequences: Sequences) -> Tensor:
        if len(self.vocabulary.skills) < FEW_SKILLS:
            return super().forward(sequences)
        p, owners = np.empty(len(sequences.items), np.float32), sequences.owners
        for is_in in by_length(sequences):
            part = sequences.select(np.flatnonzero(is_in))
            p[is_in[owners]] = Compiled.forward(self.sized_for(part), part).numpy()
        return torch.from_numpy(p)

    def start(self, count: int, rng: np.random.Generator) -> State:
        if self.is_dense:
            every = self.unmet(np.arange(len(self.vocabulary.skills) + 1))
            return {self.beliefs: torch.from_numpy(every[None].repeat(count, axis=0))}
        pinned = self.unmet(self.pinned)
        beliefs = np.zeros((count, len(pinned) + self.room, *pinned.shape[1:]))
        beliefs[:, : len(pinned)] = pinned
        holders = np.zeros((count, self.room), np.int32)  # each slot's skill plus 1
        return {self.beliefs: torch.from_numpy(beliefs), "holders": torch.from_numpy(holders)}

    def to_write(self, state: State, asked: Asked) -> tuple[np.ndarray, np.ndarray, Asked]:
        """The beliefs, slots and questions for a kernel, once every skill asked has a slot."""
        beliefs = state[self.beliefs].numpy()
        if "holders" not in state:
            return beliefs, asked.skills, asked
        asked, holders = _row_by_row(asked), state["holders"].numpy()
        slots, newcomers = _seat(holders, self.pinned, asked)
        rows, places = np.nonzero(newcomers)
        learners = asked.offsets.searchsorted(rows, side="right") - 1
        beliefs[learners, slots[rows, places]] = self.unmet(asked.skills[rows, places])
        if (slots == _FULL).any():
            raise KtsimError(
                f"A learner has met more than the {holders.shape[1]:,} skills that this model has "
                "room for. Fit it with a larger `room`, or use predict or simulate, which have no "
                "such limit."
            )
        return beliefs, slots, asked

    def to_read(self, state: State, asked: Asked) -> tuple[np.ndarray, np.ndarray, Asked]:
        """The same for one question a learner, with no change to the state."""
        if "holders" not in state:
            return state[self.beliefs].numpy(), asked.skills, asked
        asked = _row_by_row(asked)
        return self._look_up(state, asked.skills), np.indices(asked.skills.shape)[1], asked

    def mastery_of(self, state: State, typical: Questions) -> Tensor:
        beliefs = self._look_up(state, typical.first_skills[:, None])
        return torch.from_numpy(self.p_known(state, beliefs)[:, 0])

    def mastery(self, state: State) -> Tensor:
        skills = np.arange(len(self.vocabulary.skills)) + 1
        table = np.empty((count_learners(state), len(skills)))
        for rows in blocks(len(table), max(1, BELIEFS_PER_BLOCK // len(skills))):
            some, asked = select(state, rows), np.tile(skills, (rows.stop - rows.start, 1))
            table[rows] = self.p_known(some, self._look_up(some, asked))
        return torch.from_numpy(table)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.room)

    def set_extra_state(self, state: Tensor) -> None:
        self._resize(int(state))

    def _look_up(self, state: State, skills: np.ndarray) -> np.ndarray:
        """A copy of the beliefs of skills [learners, any]."""
        beliefs, learners = state[self.beliefs].numpy(), np.arange(len(skills))[:, None]
        if "holders" not in state:
            return beliefs[learners, skills]
        slots = _find(state["holders"].numpy(), self.pinned, skills)
        found = beliefs[learners, slots]
        found[slots < 0] = self.unmet(skills[slots < 0])
        return found

    def _resize(self, room: int) -> None:
        self.room = room
        for cached in ("bytes_per_learner", "learners_per_block"):
            vars(self).pop(cached, None)


def by_length(sequences: Sequences) -> list[np.ndarray]:
    """Masks of learners who need much the same room, so that a long history costs no others."""
    sizes = np.log2(sequences.lengths + 1).astype(int)
    return [sizes == size for size in np.unique(sizes)]


def _row_by_row(asked: Asked) -> Asked:
    """Each row becomes an item, as one question has other slots for other learners."""
    items = asked.items
    described = asked.question[items], asked.skills[items], asked.skill_counts[items]
    return Asked(*described, np.arange(len(items), dtype=np.int32), asked.waits, asked.offsets)


@inlined
def _probe(holders: np.ndarray, learner: int, skill: int) -> int:
    """Where the skill is in the learner's table, or else the free place for it."""
    room = holders.shape[1]
    place = (skill * 2654435769 & 0xFFFFFFFF) * room >> 32
    for _ in range(room):
        if holders[learner, place] in (0, skill + 1):
            return place
        place = place + 1 if place + 1 < room else 0
    return _FULL


@inlined
def _pinned_slot(pinned: np.ndarray, skill: int) -> int:
    slot = int(np.searchsorted(pinned, skill))
    return slot if slot < len(pinned) and pinned[slot] == skill else -1


@kernel
def _find(holders: np.ndarray, pinned: np.ndarray, skills: np.ndarray) -> np.ndarray:
    """The slots, or -1."""
    slots = np.empty(skills.shape, np.int64)
    for learner in range(len(skills)):
        for k, skill in enumerate(skills[learner]):
            place = _probe(holders, learner, skill)
            is_held = place != _FULL and holders[learner, place] > 0
            slots[learner, k] = len(pinned) + place if is_held else _pinned_slot(pinned, skill)
    return slots


@kernel
def _seat(holders: np.ndarray, pinned: np.ndarray, asked: Asked) -> tuple[np.ndarray, np.ndarray]:
    """The slots, and which of them were free. Stops at the first table that is full."""
    slots, is_new = np.zeros(asked.skills.shape, np.int64), np.zeros(asked.skills.shape, np.bool_)
    for learner in range(len(holders)):
        for row in range(asked.offsets[learner], asked.offsets[learner + 1]):
            for k in range(asked.skill_counts[row]):
                skill = asked.skills[row, k]
                slots[row, k] = _pinned_slot(pinned, skill)
                if slots[row, k] < 0:
                    place = _probe(holders, learner, skill)
                    if place == _FULL:
                        return slots, is_new
                    slots[row, k], is_new[row, k] = len(pinned) + place, not holders[learner, place]
                    holders[learner, place] = skill + 1
    return slots, is_new
