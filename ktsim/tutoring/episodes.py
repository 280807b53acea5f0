"""The hidden side of a batch of episodes: who the learners are, and what they would score."""

from functools import cached_property

import numpy as np
import torch

from ktsim.models.base import assign, select
from ktsim.simulation.classroom import Answers, Asker, Choice, Classroom, idle_time
from ktsim.tutoring.cohort import Cohort
from ktsim.tutoring.rewards import Outcome
from ktsim.tutoring.timetable import Timetable


class Episodes:
    def __init__(
        self, ask: Asker, cohort: Cohort, count: int, timetable: Timetable, ability: float
    ) -> None:
        self.ask, self.cohort, self.timetable, self.ability = ask, cohort, timetable, ability
        self.members = np.zeros(count, int)
        self.worlds = np.full(count, -1)  # -1 for the model's best guess
        self.elapsed = np.zeros(count)
        # The last idle score of each member in each world, and after how long.
        self._idle, self._idle_for = np.full((2, len(cohort), ask.tracer.worlds + 1), np.nan)

    @cached_property
    def room(self) -> Classroom:
        """Never built, if all begin together."""
        return self._after_pretest(self.members, self.worlds)

    @torch.inference_mode()
    def begin(self, rows: np.ndarray, members: np.ndarray, worlds: np.ndarray) -> None:
        self.members[rows], self.worlds[rows], self.elapsed[rows] = members, worlds, 0
        fresh = self._after_pretest(members, worlds)
        if len(rows) == len(self.members):
            self.room = fresh
        else:
            assign(self.room.settle(), rows, fresh.settle())

    def step(self, choice: Choice, cutoffs: np.ndarray) -> tuple[Answers, np.ndarray]:
        """The answers, and the seconds that the step has taken."""
        assert choice.wait is not None
        seconds = choice.wait + self.timetable.pace * (choice.questions >= 0)
        self.elapsed += seconds
        return self.room.step(choice, cutoffs), seconds

    def copy(self, rows: np.ndarray) -> Classroom:
        return Classroom(self.ask, self.room.copy_of(rows))

    def outcome(
        self, rows: np.ndarray, questions: np.ndarray, stand_ins: Classroom | None = None
    ) -> Outcome:
        """Were practice to end now, for these learners or for copies that stand in for them."""
        members, elapsed = self.members[rows], self.elapsed[rows]
        wait = self.timetable.until_posttest(elapsed)
        if stand_ins is None:
            is_untouched = len(rows) == self.room.size and not wait.any()
            stand_ins = self.room if is_untouched else self.copy(rows)
        score = stand_ins.scores_after(wait, self.cohort.posttest[members])
        passed = idle_time(self.ask.tracer, elapsed + wait, questions)
        idle = self._idle_score(members, self.worlds[rows], passed)
        # No practice gains exactly 0, whatever the rounding.
        return Outcome(np.where(questions > 0, score, idle), idle, questions, elapsed)

    def _idle_score(self, members: np.ndarray, worlds: np.ndarray, wait: np.ndarray) -> np.ndarray:
        scores = self._idle[members, worlds]
        if (new := self._idle_for[members, worlds] != wait).any():
            at, exam = (members[new], worlds[new]), self.cohort.posttest[members[new]]
            scores[new] = self._after_pretest(*at).scores_after(wait[new], exam)
            self._idle[at], self._idle_for[at] = scores[new], wait[new]
        return scores

    def _after_pretest(self, members: np.ndarray, worlds: np.ndarray) -> Classroom:
        room = Classroom(self.ask, select(self.cohort.state, members))
        if (worlds >= 0).all():
            room.assume(worlds)
        if self.ability:
            room.shift_ability(np.full(room.size, self.ability))
        return room
