"""Luck that is dealt evenly among the learners who meet a question.

A real log shows a rare question's ease through the noise of a few answers. Independent answers
would add as much noise again, and a model fitted to them would learn much less.
"""

import numpy as np

from ktsim.habits.tutor import Next
from ktsim.models.compiled import kernel

PLACE, GUESS = range(2)


class EvenLuck:
    """Systematic sampling: a question's chances are laid end to end from a random place, and an
    answer is right if its chance spans a whole number. To any one learner that is plain luck, but
    only once, so a question that comes again to a learner gets an independent number."""

    def __init__(self, guesses: np.ndarray, rng: np.random.Generator) -> None:
        """The guesses at each question's chance stand in for the model's within a step."""
        self._rng, self._lines = rng, np.column_stack([rng.random(len(guesses)), guesses])

    def cutoffs(self, asked: Next) -> np.ndarray:
        independent = self._rng.random(len(asked.questions), np.float32)
        return _cutoffs(self._lines, asked.questions, asked.is_first, independent)

    def note(self, asked: Next, p: np.ndarray) -> None:
        """Take the model's chances, once the step is over."""
        _note(self._lines, asked.questions, asked.is_first, p)


@kernel
def _cutoffs(
    lines: np.ndarray, questions: np.ndarray, is_first: np.ndarray, cutoffs: np.ndarray
) -> np.ndarray:
    for seat, question in enumerate(questions):
        if is_first[seat]:
            cutoffs[seat] = np.ceil(lines[question, PLACE]) - lines[question, PLACE]
            lines[question, PLACE] += lines[question, GUESS]
    return cutoffs


@kernel
def _note(lines: np.ndarray, questions: np.ndarray, is_first: np.ndarray, p: np.ndarray) -> None:
    for seat, question in enumerate(questions):
        if is_first[seat]:
            lines[question, PLACE] += p[seat] - lines[question, GUESS]
