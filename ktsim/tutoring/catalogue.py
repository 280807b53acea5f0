"""What a tutor knows of a course without any model: its questions, and their skills."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from ktsim.arrays import CPU, Array, as_type, placed
from ktsim.data.reading.cells import as_id
from ktsim.data.sequences import Sequences, offsets_of
from ktsim.data.vocabulary import Vocabulary, find_ids
from ktsim.errors import KtsimError, listing


class Pools(NamedTuple):
    """Lists to draw from, end to end."""

    members: Array
    offsets: Array

    @classmethod
    def of(cls, mask: np.ndarray) -> "Pools":
        """For each row, the places at which it is set."""
        return cls(np.nonzero(mask)[1], offsets_of(np.count_nonzero(mask, axis=1)))

    def on(self, device: torch.device) -> "Pools":
        return Pools(*(placed(array, device) for array in self))

    def draw(self, pools: Array, luck: Array) -> Array:
        """A member of each of these pools, none of them empty, by numbers from 0 to 1."""
        begin, end = self.offsets[pools], self.offsets[pools + 1]
        return self.members[begin + as_type(luck * (end - begin), "int64")]


class Catalogue:
    """Questions and skills are numbered from 0 in the order of their ids, so that all models of one
    course agree on the numbers."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, order = vocabulary, vocabulary.questions.argsort()
        self.questions: pd.Index = vocabulary.questions[order]
        self.skills: pd.Index = vocabulary.skills
        self.items = (order + 1).astype(np.int32)  # each question's number in the vocabulary
        self.of_item = np.append(-1, np.argsort(order))
        self.question_skills = vocabulary.usual.skills[self.items] - 1  # padded with -1

        questions, places = np.nonzero(self.question_skills >= 0)
        skills = self.question_skills[questions, places]
        offsets = offsets_of(np.bincount(skills, minlength=len(self.skills)))
        self._by_skill = Pools(questions[np.argsort(skills, kind="stable")], offsets)
        self._on_devices = {CPU: self._by_skill}

    @cached_property
    def teachable(self) -> np.ndarray:
        """The skills that have a question of their own to ask."""
        return np.diff(self._by_skill.offsets) > 0

    def draw_questions(self, skills: Array, rng: Any) -> Array:
        """A random question of each of these skills."""
        device = skills.device if isinstance(skills, torch.Tensor) else CPU
        if device not in self._on_devices:
            self._on_devices[device] = self._by_skill.on(device)
        return self._on_devices[device].draw(skills, rng.random(skills.shape))

    def shuffled(self, rng: np.random.Generator) -> Pools:
        """Each skill's questions in a random order."""
        questions, offsets = self._by_skill
        skills = np.arange(len(self.skills)).repeat(np.diff(offsets))
        return Pools(questions[np.argsort(skills + rng.random(len(skills)))], offsets)

    def find_skills(self, names: Sequence[object]) -> np.ndarray:
        """The numbers of these skills, in the order given and once each."""
        ids = pd.Index([as_id(name) for name in names], dtype="str")
        numbers = find_ids(self.skills, ids)
        if (unknown := (numbers < 0) | ~self.teachable[numbers]).any():
            raise KtsimError(
                f"No target skill {listing(ids[unknown])}. The model has "
                f"{listing(self.skills[self.teachable])}."
            )
        return np.asarray(pd.unique(numbers))

    def outcomes(self, pretests: Sequences) -> np.ndarray:
        """[wrong or right, learners, skills]: how many answers each has given."""
        counts = np.zeros((2, len(pretests), len(self.skills) + 1), np.int32)
        skills = pretests.bank.skills[pretests.items]
        np.add.at(counts, (pretests.answers[:, None], pretests.owners[:, None], skills), 1)
        return counts[..., 1:]

    def targets(self, pretests: Sequences, names: Sequence[object] | None) -> np.ndarray:
        """[learners, skills]: those named, or else those of each pre-test, or else all."""
        targets = np.zeros((len(pretests), len(self.skills) + 1), bool)
        if names is None:
            targets[pretests.owners[:, None], pretests.bank.skills[pretests.items]] = True
        else:
            targets[:, self.find_skills(names) + 1] = True
        targets = targets[:, 1:] & self.teachable
        targets[~targets.any(1)] = self.teachable
        return targets

    def questions_on(self, skills: np.ndarray) -> np.ndarray:
        """From a mask [learners, skills] to the mask [learners, questions] of their questions."""
        padded = np.pad(skills.astype(bool), ((0, 0), (0, 1)))
        return np.logical_or.reduce([padded[:, column] for column in self.question_skills.T])


def draw_from(mask: np.ndarray, count: int, rng: np.random.Generator) -> Array:
    """[rows, count]: random places at which each row of the mask is set. None may be empty."""
    return Pools.of(mask).draw(np.arange(len(mask))[:, None], rng.random((len(mask), count)))
