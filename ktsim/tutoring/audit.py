"""False mastery: what a learner could really do at the moment when a policy passed them."""

import numpy as np
import torch
from scipy.special import betainc

from ktsim.models.base import State
from ktsim.simulation.classroom import Choice, Classroom
from ktsim.tutoring.catalogue import draw_from
from ktsim.tutoring.view import View

QUESTIONS = 8  # that stand for a skill
MOST_KEPT_BYTES = 1 << 23  # of states, which are then judged while their memory is at hand


class Audit:
    """Watches one skill of each learner, drawn at random, and keeps their state as they pass it."""

    def __init__(self, room: Classroom, view: View, rng: np.random.Generator, level: float) -> None:
        self.room, self.view, self.level = room, view, level
        skills, catalogue = draw_from(view.to_master, 1, rng), view.catalogue
        self._cells = np.arange(room.size) * view.targets.shape[1] + skills[:, 0]
        self._items = catalogue.items[
            catalogue.draw_questions(skills.repeat(QUESTIONS + 1, 1), rng)
        ]
        self._passed, self._chances = np.zeros(room.size, bool), np.full(room.size, np.nan)
        self._kept: list[tuple[np.ndarray, State]] = []
        self._bytes = 0

    def look(self) -> None:
        if self.view.mastered is not None:
            rows = np.flatnonzero(self.view.mastered.take(self._cells) & ~self._passed)
            if len(rows):
                self._passed[rows] = True
                self._kept.append((rows, self.room.copy_of(rows)))
                self._bytes += len(rows) * self.room.tracer.bytes_per_learner
            if self._bytes > MOST_KEPT_BYTES:
                self._judge()

    def false_mastery(self) -> np.ndarray:
        """The chance that each was below the level on the skill; NaN if they never passed."""
        if self._kept:
            self._judge()
        return self._chances

    def _judge(self) -> None:
        rows, states = zip(*self._kept, strict=True)
        state = {name: torch.cat([part[name] for part in states]) for name in states[0]}
        at, self._kept, self._bytes = np.concatenate(rows), [], 0
        room = Classroom(self.room.ask, state)
        self._chances[at] = chance_below(room, self._items[at], self.level)


def chance_below(room: Classroom, items: np.ndarray, level: float) -> np.ndarray:
    """That each learner's true P(correct) on their items [learners, questions] is below `level`.

    A model's P(correct) is a mean over what it does not know of the learner. How far one more
    answer would move it gives the variance, for any model; a beta distribution has both.
    """
    first, exam = np.ascontiguousarray(items[:, 0]), items[:, 1:]

    def score_after(answer: int) -> np.ndarray:
        twin = room.twin()
        twin.step(Choice(first, answers=np.full(room.size, answer, np.int8)))
        return twin.expected_scores(exam)

    p, mean = room.p_correct(first), room.expected_scores(exam).clip(1e-6, 1 - 1e-6)
    variance = p * (1 - p) * (score_after(1) - score_after(0))
    weight = 1 / (variance / (mean * (1 - mean))).clip(1e-6, 1 - 1e-6) - 1
    return np.asarray(betainc(mean * weight, (1 - mean) * weight, level))
