"""What a tutor knows of a course without any model: its questions, and their skills."""

from functools import cached_property

import numpy as np
import pandas as pd

from ktsim.data.sequences import offsets_of
from ktsim.data.vocabulary import Vocabulary


class Catalogue:
    """Questions and skills are numbered from 0 in the order of their ids, so that all models of one
    course agree on the numbers."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        order = vocabulary.questions.argsort()
        self.questions: pd.Index = vocabulary.questions[order]
        self.skills: pd.Index = vocabulary.skills
        self.items = (order + 1).astype(np.int32)  # each question's number in the vocabulary
        self.of_item = np.append(-1, np.argsort(order))
        self.question_skills = vocabulary.usual.skills[self.items] - 1  # padded with -1

        questions, places = np.nonzero(self.question_skills >= 0)
        skills = self.question_skills[questions, places]
        self._by_skill = questions[np.argsort(skills, kind="stable")]
        self._offsets = offsets_of(np.bincount(skills, minlength=len(self.skills)))

    @cached_property
    def teachable(self) -> np.ndarray:
        """The skills that have a question of their own to ask."""
        return np.diff(self._offsets) > 0

    def draw_questions(self, skills: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random question of each of these skills."""
        begin, end = self._offsets[skills], self._offsets[skills + 1]
        return self._by_skill[begin + (rng.random(skills.shape) * (end - begin)).astype(int)]

    def questions_on(self, skills: np.ndarray) -> np.ndarray:
        """From a mask [learners, skills] to the mask [learners, questions] of their questions."""
        padded = np.pad(skills.astype(bool), ((0, 0), (0, 1)))
        return np.logical_or.reduce([padded[:, column] for column in self.question_skills.T])


def draw_from(mask: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """[rows, count]: random places at which each row of the mask is set. None may be empty."""
    offsets = offsets_of(np.count_nonzero(mask, axis=1))
    picks = offsets[:-1, None] + (
        rng.random((len(mask), count)) * np.diff(offsets)[:, None]
    ).astype(int)
    return np.nonzero(mask)[1][picks]
