"""Units are what a learner has a memory of: each skill, and each question that comes again.

Unit 0 is no unit. Skills keep their numbers, and questions follow.
"""

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ktsim.arrays import lazy_zeros
from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.models.base import State, on_device
from ktsim.models.latent.elementary import Number, formula

LEAST_REPEATS = 0.02  # the share of answers that must be repeats, for questions to be units
FEWEST_SLOTS, SPARE_ROOM, WAYS = 256, 3, 16


def distinct(values: np.ndarray) -> np.ndarray:
    """Sorted. Of millions of whole numbers, `np.unique` takes 40 times as long."""
    rising = np.sort(values, axis=None)
    return rising[np.diff(rising, prepend=-1) != 0]


@formula
def bucket(unit: Number, slots: int) -> Number:
    """The first of the WAYS slots that may hold a unit."""
    return 1 + WAYS * ((unit * 2_654_435_761 >> 12) % (slots // WAYS))


class Units:
    """Also finds a unit's slot in a learner's state. With far more units than a learner meets,
    the slots are a hash table, in which a full bucket drops the unit left alone for longest."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.skills, usual = len(vocabulary.skills), vocabulary.usual
        # A question that is all there is of its skills needs no unit beside theirs.
        in_skill = np.bincount(usual.skills.ravel())[usual.skills] * (usual.skills > 0)
        apart = in_skill.max(1) > 1
        self.of_question = (self.skills + apart.cumsum()) * apart
        self.has_questions, self.slots = False, self.skills + 1
        self.prerequisites = np.zeros((self.skills + 1, 0), np.int64)  # of each skill, padded
        self.renumbered: np.ndarray | None = None

    def set_graph(self, edges: np.ndarray) -> None:
        before, skill = edges[np.argsort(edges[:, 1], kind="stable")].T
        places = np.arange(len(skill)) - skill.searchsorted(skill)
        self.prerequisites = np.zeros((self.skills + 1, places.max(initial=-1) + 1), np.int64)
        self.prerequisites[skill, places] = before

    def make_room(self, train: Sequences) -> None:
        owners = train.owners.astype(np.int64) << 32
        questions = self.of_question[train.bank.question[train.items]]
        asked = (owners | questions)[questions > 0]
        self.has_questions = len(asked) - len(distinct(asked)) > LEAST_REPEATS * len(owners)
        self.slots = self.count
        if self.count > FEWEST_SLOTS:
            met = distinct(owners[:, None] | self.of(train.bank)[train.items]) >> 32
            room = max(FEWEST_SLOTS, SPARE_ROOM * int(np.bincount(met).max()))
            self.slots = min(self.count, 1 + WAYS * -(-room // WAYS))

    def sized_for(self, *stages: Sequences) -> Self:
        """With slots for only the units of these sequences, if that saves any."""
        exact = self.exactly_for(*stages)
        return exact if exact.slots < self.slots else self

    def exactly_for(self, *stages: Sequences) -> Self:
        banks = (stage.bank[np.flatnonzero(np.bincount(stage.items))] for stage in stages)
        met = np.unique(np.concatenate([[0], *(self.of(bank).ravel() for bank in banks)]))
        twin = copy.copy(self)
        twin.slots, twin.renumbered = len(met), np.zeros(self.count, np.int64)
        twin.renumbered[met] = np.arange(len(met))
        return twin

    @property
    def is_hashed(self) -> bool:
        return self.slots < self.count and self.renumbered is None

    @property
    def staying(self) -> int:
        """How many of an item's units can stay in the belief: up to its first skill."""
        return 1 + self.has_questions

    @property
    def has_graph(self) -> bool:
        return bool(self.prerequisites.size)

    @property
    def count(self) -> int:
        return 1 + max(self.skills, int(self.of_question.max()) * self.has_questions)

    def of(self, bank: Bank) -> np.ndarray:
        """[items, units]: the question if questions are units, and then the skills."""
        if not self.has_questions:
            return bank.skills
        return np.column_stack([self.of_question[bank.question], bank.skills])

    def describe(self, bank: Bank, device: torch.device) -> dict[str, Tensor]:
        units = self.of(bank)
        is_skill = np.arange(units.shape[1]) >= self.has_questions
        shares = (units > 0).astype(np.float32)
        shares[:, is_skill] *= bank.skill_weights
        before = self.prerequisites[units * is_skill].swapaxes(1, 2)
        before_shares = (before > 0) / np.maximum((before > 0).sum(1, keepdims=True), 1)
        if self.renumbered is not None:
            units, before = self.renumbered[units], self.renumbered[before]
        arrays = {
            "units": units.astype(np.int64),
            "shares": shares,
            "grasp_shares": shares * is_skill,
            "before": before.copy(),  # [items, prerequisites, units]
            "before_shares": before_shares.astype(np.float32, order="C"),
        }
        return {name: on_device(array, device) for name, array in arrays.items()}

    def start(self, count: int, device: torch.device) -> State:
        return {
            "last": lazy_zeros((count, self.slots), "float64", device),  # when each slot was used
            "held": lazy_zeros((count, self.slots * self.is_hashed), "int32", device),
        }

    def find(self, state: State, units: Tensor) -> Tensor:
        """The slots of units [..., learners], counted through all learners. For a unit that is not
        held, the learner's slot 0, which stays blank."""
        first = torch.arange(units.shape[-1], device=units.device) * self.slots
        if not self.is_hashed:
            return first + units
        ways = self._bucket(first, units)
        found = (state["held"].take(ways) == units[..., None]) & (units[..., None] > 0)
        return torch.maximum((ways * found).amax(-1), first)

    def claim(self, state: State, units: Tensor) -> Tensor:
        """As `find`, but gives each unit [units, learners] a slot."""
        if not self.is_hashed:
            return self.find(state, units)
        first, slots = self.find(state, torch.zeros_like(units[0])), self.find(state, units)
        state["last"].put_(slots, state["now"].expand_as(slots) + 1)  # so that none is dropped
        for unit, slot in zip(units, slots, strict=True):
            ways = self._bucket(first, unit)
            stalest = ways[:, 0] + state["last"].take(ways).argmin(1)
            slot.copy_(torch.where((slot == first) & (unit > 0), stalest, slot))
            state["held"].put_(slot, unit.int())
            state["last"].put_(slot, state["now"] + 1)
        return slots

    def _bucket(self, first: Tensor, units: Tensor) -> Tensor:
        ways = torch.arange(WAYS, device=units.device)
        return (first + bucket(units, self.slots))[..., None] + ways

    def saved(self) -> Tensor:
        return torch.from_numpy(np.append([self.has_questions, self.slots], self.prerequisites))

    def restore(self, state: Tensor) -> None:
        saved = state.cpu().numpy()
        self.has_questions, self.slots = bool(saved[0]), int(saved[1])
        self.prerequisites = saved[2:].reshape(self.skills + 1, -1)
