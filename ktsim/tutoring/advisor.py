"""A tutor's own model of its learners. It sees their answers, and no simulator's state."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ktsim.arrays import Array, as_type, library, placed, take
from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import find_ids
from ktsim.errors import KtsimError, listing
from ktsim.models.base import Tracer
from ktsim.simulation.classroom import SIT_OUT, Asker, Choice, Classroom
from ktsim.simulation.lockstep import ON_HOST, Venue
from ktsim.simulation.loop import condition
from ktsim.tutoring.catalogue import Catalogue


class Advisor:
    """Takes questions and skills by their numbers in the catalogue. It catches up with `lesson`,
    which grows, only when asked: a policy with no use for the model pays nothing."""

    def __init__(
        self,
        tracer: Tracer,
        catalogue: Catalogue,
        usual_place: np.ndarray,
        venue: Venue,
        pretests: Sequences,
        lesson: list[Choice],
    ) -> None:
        self.tracer, self.catalogue = tracer, catalogue
        self.usual_place = usual_place  # [questions] how far into the course each is usually asked
        self._pretests, self._lesson, self._taken_in = pretests, lesson, 0
        # A model that is not on the tutor's device costs a copy each way, at each step.
        self._tutor, self._own = venue, venue if venue.device == tracer.device else ON_HOST

        # From the simulator's numbers to this model's, in which 0 is unknown too.
        course, own = catalogue.vocabulary, tracer.vocabulary
        self._question_of = np.arange(len(course.questions) + 1)
        if own is not course:
            self._question_of[1:] = find_ids(own.questions, course.questions) + 1
        self._skill_of = np.append(0, find_ids(own.skills, course.skills) + 1)
        if (unknown := self._skill_of[1:] == 0).mean() > 0.5:
            raise KtsimError(
                "The tutor's own model does not know the skills "
                f"{listing(course.skills[unknown])}. Fit it to a log of the simulator's course."
            )
        self._knows_all = not unknown.any()
        self._items, self._skills = self._put(catalogue.items), self._put(self._skill_of[1:])
        # With room at the end for the steps' numbers below 0, which ask nothing.
        self._asked = self._put(np.append(catalogue.items, np.full(2, SIT_OUT, np.int32)))

    @property
    def mean_correct(self) -> np.ndarray:
        """[questions]"""
        return self.tracer.vocabulary.question_means[self._question_of[self.catalogue.items]]

    def p_correct(self, questions: Array) -> Array:
        """[learners, candidates]"""
        return self._reply(self._current().p_correct_on(self._items[self._put(questions)]))

    def mastery(self, skills: Array, who: Array | None = None) -> Array:
        """[learners, candidates]. A mask `who` may spare the work for all other learners."""
        room, own, xp = self._current(), self._skills[self._put(skills)], library(self._skills)
        valid = own if self._knows_all else own.clip(1)
        if who is None:
            known = room.mastery_on(valid)
        else:
            known = xp.stack([room.mastery_of(each, self._put(who)) for each in valid.T], 1)
        if not self._knows_all:
            # A skill that its log lacked is judged by the chance on a question of no known skill.
            unknown = room.p_correct(xp.zeros_like(own[:, 0], dtype=xp.int32))
            known = xp.where(own > 0, known, unknown[:, None])
        return self._reply(known)

    def score_after(self, questions: Array, answer: int, exam: Array) -> Array:
        """The expected score on an exam, were each to give this answer to their question."""
        twin, items = self._current().twin(), self._items[self._put(questions)]
        twin.step(Choice(items, answers=as_type(library(items).full_like(items, answer), "int8")))
        return self._reply(twin.expected_scores(self._items[self._put(exam)]))

    def _current(self) -> Classroom:
        for step in self._lesson[self._taken_in :]:
            questions, wait, answers = (None if part is None else self._put(part) for part in step)
            self._room.step(Choice(take(self._asked, questions), wait, answers))
        self._taken_in = len(self._lesson)
        return self._room

    def _put(self, array: Array) -> Array:
        return placed(array, self._own.device)

    def _reply(self, array: Array) -> Array:
        return placed(array, self._tutor.device)

    @cached_property
    def _room(self) -> Classroom:
        bank = self._translate(self._pretests.bank)
        pretests, rng = replace(self._pretests, bank=bank), np.random.default_rng(0)
        state = condition(Asker(self.tracer, bank), pretests, rng)
        usual = self._translate(self.catalogue.vocabulary.usual)
        return self._own.classroom(Asker(self.tracer, usual), state)

    def _translate(self, bank: Bank) -> Bank:
        skills = self._skill_of[bank.skills]
        skills = np.take_along_axis(skills, np.argsort(skills == 0, axis=1, kind="stable"), 1)
        return Bank(self._question_of[bank.question], skills, bank.difficulty)
