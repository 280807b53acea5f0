"""What a policy or a rule sees of a class: questions, answers and times."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ktsim.arrays import Array, as_type, generator_on, library, placed, put_where
from ktsim.data.sequences import Sequences
from ktsim.errors import KtsimError
from ktsim.models.base import Tracer
from ktsim.simulation.classroom import Choice
from ktsim.simulation.lockstep import ON_HOST, Venue
from ktsim.tutoring.advisor import Advisor
from ktsim.tutoring.catalogue import Catalogue, Pools
from ktsim.tutoring.observations import HISTORY, Observation, Record
from ktsim.tutoring.timetable import Timetable


@dataclass(frozen=True)
class Course:
    """What holds for every class that a tutor teaches."""

    catalogue: Catalogue
    tracer: Tracer  # the simulator's, which no policy gets to see
    advisor: Tracer
    timetable: Timetable
    usual_place: np.ndarray  # [questions] how far into the course each is usually asked
    target_skills: Sequence[object] | None = None
    history: int = HISTORY
    venue: Venue = ON_HOST


class Later(NamedTuple):
    wait: Any
    actions: Any


class View:
    """An array has a row for each learner. Questions and skills are numbered by `catalogue`.

    Users' policies get NumPy arrays. For a portable rule, all that a step needs is on the model's
    device, `xp` is NumPy or torch to match, and `luck` stands in for `rng` after the start.
    """

    def __init__(
        self, course: Course, pretests: Sequences, budget: int, rng: np.random.Generator
    ) -> None:
        self.catalogue, self.budget, self.rng = course.catalogue, budget, rng
        self._course, self._pretests = course, pretests
        self.learners, self.timed = len(pretests), course.tracer.uses_clock
        # Actions beside the questions: to end for good, or to be asked nothing in this step.
        self.stop = len(self.catalogue.questions)
        self.rest = self.stop + 1
        self.step = 0
        self.rows = self.put(np.arange(self.learners))
        self.xp, self.luck = library(self.rows), generator_on(course.venue.device, rng)
        self.asked = self.full(0, "int32")  # questions so far
        self.now = self.full(0, "float64")  # seconds since the pre-test
        self.targets = self.catalogue.targets(pretests, course.target_skills)  # [learners, skills]
        self.to_master = self.targets  # a rule with skills of its own narrows this
        self.mastered: Array | None = None  # [learners, skills], if the policy judges that
        self.lesson: list[Choice] = []  # each step's questions (below 0 for none), wait and answers
        self.is_advised = False  # whether the policy has turned to the advisor of all policies

        self._advisors: dict[Tracer, Advisor] = {}
        self._shown: Observation | None = None
        self._recorded = 0

    def put(self, array: np.ndarray) -> Array:
        """Where this view keeps its arrays."""
        return placed(array, self._course.venue.device)

    def full(self, value: float, dtype: str = "int64") -> Array:
        """One for each learner."""
        like = {"dtype": getattr(self.xp, dtype), "device": self.rows.device}
        return self.xp.full((self.learners,), value, **like)

    # What a policy may ask.

    @property
    def observation(self) -> Observation:
        """The environment's. It is brought up to date only for those who look at it."""
        if self._shown is None:
            for questions, wait, answers in self.lesson[self._recorded :]:
                assert answers is not None
                rows = np.flatnonzero(questions >= 0)
                self._record.elapse(self._seconds(questions, wait))
                self._record.note(rows, questions[rows], answers[rows])
            self._shown, self._recorded = self._record.observe(), len(self.lesson)
        return self._shown

    @property
    def last_questions(self) -> Array:
        """Those of the step before; below 0 for a learner who was asked nothing."""
        return self.lesson[-1].questions if self.lesson else self.full(-1)

    @property
    def advisor(self) -> Advisor:
        return self.advisor_of(None)

    def advisor_of(self, model: Any) -> Advisor:
        """This fitted model, told of all answers so far; for None, the advisor of all policies."""
        self.is_advised |= model is None
        tracer = self._course.advisor if model is None else tracer_of(model)
        if tracer not in self._advisors:
            course = self.catalogue, self._course.usual_place, self._course.venue
            self._advisors[tracer] = Advisor(tracer, *course, self._pretests, self.lesson)
        return self._advisors[tracer]

    @cached_property
    def on_target(self) -> np.ndarray:
        """[learners, questions]: which questions are on the post-test's skills."""
        return self.catalogue.questions_on(self.targets)

    @cached_property
    def usual_course(self) -> tuple[Array, ...]:
        """The questions on target skills in the course's usual order, as flat lists; and where
        each learner's list begins, and its length."""
        order = np.argsort(self._course.usual_place, kind="stable")
        tags = self.catalogue.question_skills[order]
        cells = tags[tags >= 0], np.nonzero(tags >= 0)[0]
        shape = len(self.catalogue.skills), len(order)
        of_skill = sparse.csr_array((np.ones(len(cells[0]), bool), cells), shape)
        _, first, kinds = np.unique(np.packbits(self.targets, axis=1), True, True, axis=0)
        lists = (sparse.csr_array(self.targets[first]) @ of_skill).sorted_indices()
        arrays = order[lists.indices], lists.indptr[kinds], np.diff(lists.indptr)[kinds]
        return tuple(map(self.put, arrays))

    @cached_property
    def syllabus(self) -> Array:
        """[learners, places]: the target skills, as they were listed or else by name; then -1."""
        if (names := self._course.target_skills) is not None:
            return self.put(np.tile(self.catalogue.find_skills(names), (self.learners, 1)))
        skills = np.argsort(~self.targets, axis=1, kind="stable")[:, : self.targets.sum(1).max()]
        return self.put(np.where(np.take_along_axis(self.targets, skills, 1), skills, -1))

    def target_skills(self, count: int) -> Array:
        """[learners, count], at random."""
        return self._target_pools.draw(self.rows[:, None], self.luck.random((self.learners, count)))

    def target_questions(self, count: int) -> Array:
        """[learners, count], drawn as the post-test's are."""
        return self.catalogue.draw_questions(self.target_skills(count), self.luck)

    # What a policy may do, beside returning its actions.

    def after(self, wait: Any, actions: Any) -> Later:
        """Return this to wait first: seconds or text such as "1 day", for all or for each."""
        return Later(wait, actions)

    def declare_mastery(self, who: Array, skills: Array) -> None:
        """Record that the learners in this mask have passed their skill, of one each."""
        if self.mastered is None:
            self.mastered = self.put(np.zeros(self.targets.shape, bool))
        who, cells = as_type(who, "bool"), self.rows * self.targets.shape[1] + skills
        put_where(who, self.mastered.reshape(-1), cells, who)

    # For the tutor that runs the policy.

    def note(self, step: Choice) -> None:
        self.lesson.append(step)
        self.step, self._shown = self.step + 1, None
        self.asked += step.questions >= 0
        if self.timed:
            self.now += self._seconds(step.questions, step.wait)

    def _seconds(self, questions: Array, wait: Array | None) -> Array:
        answering = as_type(questions >= 0, "float64") * self._course.timetable.pace
        return answering if wait is None else answering + wait

    @cached_property
    def _target_pools(self) -> Pools:
        return Pools.of(self.targets).on(self._course.venue.device)

    @cached_property
    def _record(self) -> Record:
        """Pre-tests of different lengths end together, with -1 before the shorter ones."""
        given, everyone = self._pretests, np.arange(self.learners)
        longest = int(given.lengths.max())
        history, shown = self._course.history, min(longest, self._course.history)
        record = Record(self.catalogue, self.learners, longest, self.budget, history, self.timed)
        places = given.steps + (shown - given.lengths)[given.owners]
        at = given.owners[places >= 0], places[places >= 0]
        questions, answers = np.full((2, self.learners, shown), -1)
        questions[at] = self.catalogue.of_item[given.bank.question[given.items]][places >= 0]
        answers[at] = given.answers[places >= 0]
        record.begin(everyone, questions, answers, self.catalogue.outcomes(given), self.targets)
        return record


def tracer_of(model: Any) -> Tracer:
    if not isinstance(tracer := getattr(model, "tracer", None), Tracer):
        raise KtsimError(
            f"A tutor's own model is one from ktsim.fit or ktsim.load, not {model!r:.60}."
        )
    return tracer
