"""The rules that products teach by, for `Simulator.teach` and `compare`.

`skills` are taught in the order given; by default a rule takes each learner's target skills.
`per_day` spreads the questions over days. `model` is the tutor's own, from `ktsim.fit`; by default
it is the advisor of the call.
"""

from abc import abstractmethod
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ktsim.arrays import Array, on_host, put_where
from ktsim.data.clock import DAY
from ktsim.errors import Count, KtsimError, checked
from ktsim.simulation.classroom import require_clock
from ktsim.tutoring.catalogue import Pools
from ktsim.tutoring.deck import Deck
from ktsim.tutoring.policies import CANDIDATES, nearest_chance
from ktsim.tutoring.tutor import Rule, portable
from ktsim.tutoring.view import View

__all__ = [
    "Daily",
    "Rule",
    "SkillBySkill",
    "fixed",
    "in_a_row",
    "leitner",
    "mastery",
    "review",
    "target_success",
]

Level = Annotated[float, Field(gt=0, lt=1)]
Skills = Annotated[list[Any], Field(min_length=1)] | None
Days = Annotated[int, Field(gt=0, le=3650)]
Most = Annotated[int, Field(gt=0, le=100_000)]

NO_BUDGET = 2**30  # for rules that end by themselves


@checked
def in_a_row(
    count: Most = 3, skills: Skills = None, most: Most = 30, per_day: Count | None = None
) -> Rule:
    """On to the next skill after `count` right answers in a row, or after `most` questions."""
    if count > most:
        raise KtsimError(f"{count} in a row cannot happen in {most} questions. Raise `most`.")
    return _InARow(count, skills, most, per_day)


@checked
def mastery(
    threshold: Level = 0.95,
    model: Any = None,
    skills: Skills = None,
    most: Most = 30,
    per_day: Count | None = None,
) -> Rule:
    """On to the next skill once an answer leaves the model's mastery at `threshold` or above."""
    return _Threshold(threshold, model, skills, most, per_day)


@checked
def fixed(count: Most, skills: Skills = None, per_day: Count | None = None) -> Rule:
    """`count` questions on each skill, whatever the answers."""
    return _Fixed(skills, count, per_day)


@checked
def target_success(
    rate: Level = 0.7,
    questions: Most = 20,
    model: Any = None,
    skills: Skills = None,
    per_day: Count | None = None,
) -> Rule:
    """So many questions in all: each, of eight at random, the one with a chance nearest `rate`."""
    return _TargetSuccess(rate, questions, model, skills, per_day)


@checked
def leitner(
    intervals: Annotated[list[Count], Field(min_length=2)] = [1, 2, 4, 8, 16],  # noqa: B006
    days: Days = 30,
    skills: Skills = None,
    per_day: Count | None = None,
) -> Rule:
    """A skill comes back after its box's interval, in days. A right answer moves it a box on, and
    a wrong one back to the first. In the last box it counts as mastered."""
    return _Leitner(np.array(intervals), skills, days, per_day)


@checked
def review(
    below: Level = 0.9,
    model: Any = None,
    days: Days = 30,
    skills: Skills = None,
    per_day: Count | None = None,
) -> Rule:
    """Each day, a question on each skill whose predicted recall is `below`, the weakest first."""
    return _Review(below, model, skills, days, per_day)


class SkillBySkill(Rule):
    """A subclass says in `has_mastered` when a learner may move on."""

    budget = NO_BUDGET

    def __init__(self, skills: Skills = None, most: int = 30, per_day: int | None = None) -> None:
        self.skills, self.most, self.per_day = skills, most, per_day

    def start(self, view: View) -> None:
        self.deck = Deck(view, self.skills)
        # Of each learner: the place of their skill, and their answers on it.
        self.place = view.full(0)
        self.tries, self.rights, self.streak = (view.full(0, "int32") for _ in range(3))

    @property
    def skill(self) -> Array:
        return self.deck.skill_at(self.place)

    def has_mastered(self, view: View, asked: Array) -> Array | None:
        """After each answer: a mask, of which only those `asked` count. None passes no verdict."""
        return None

    def choose(self, view: View) -> Any:
        going = self.place < self.deck.sizes
        questions = view.xp.where(going, self.deck.deal(going, self.place), view.stop)
        return _spread(view, questions, self.per_day)

    def observe(self, view: View, asked: Array, right: Array) -> None:
        self.tries += asked
        self.rights += right
        self.streak = (self.streak + 1) * right
        done = asked & (self.tries >= self.most)
        if (passed := self.has_mastered(view, asked)) is not None:
            view.declare_mastery(passed := passed & asked, self.skill)
            done |= passed
        self.place += done
        for counter in (self.tries, self.rights, self.streak):
            counter *= ~done


@portable
class _Fixed(SkillBySkill):
    rests = False


@portable
class _InARow(_Fixed):
    def __init__(self, count: int, *schedule: Any) -> None:
        super().__init__(*schedule)
        self.count = count

    def has_mastered(self, view: View, asked: Array) -> Array:
        return self.streak >= self.count


@portable
class _Threshold(_Fixed):
    def __init__(self, threshold: float, model: Any, *schedule: Any) -> None:
        super().__init__(*schedule)
        self.threshold, self.model = threshold, model

    def has_mastered(self, view: View, asked: Array) -> Array:
        known = view.advisor_of(self.model).mastery(self.skill[:, None], asked)
        return known[:, 0] >= self.threshold


@portable
class _TargetSuccess(Rule):
    budget, rests = NO_BUDGET, False

    def __init__(
        self, rate: float, questions: int, model: Any, skills: Skills, per_day: int | None
    ) -> None:
        self.rate, self.questions, self.model = rate, questions, model
        self.skills, self.per_day = skills, per_day

    def start(self, view: View) -> None:
        self.deck = Deck(view, self.skills)
        self.places = Pools(*map(view.put, Pools.of(on_host(self.deck.skills) >= 0)))

    def choose(self, view: View) -> Any:
        if view.step >= self.questions:
            return view.full(view.stop)
        rows = view.rows[:, None]
        places = self.places.draw(rows, view.luck.random((view.learners, CANDIDATES)))
        candidates = view.catalogue.draw_questions(self.deck.skills[rows, places], view.luck)
        questions = nearest_chance(view.advisor_of(self.model), candidates, self.rate)
        return _spread(view, questions, self.per_day)


class Daily(Rule):
    """A sitting a day, with one question on each skill that a subclass finds due."""

    budget = NO_BUDGET

    def __init__(self, skills: Skills = None, days: int = 30, per_day: int | None = None) -> None:
        self.skills, self.days, self.per_day = skills, days, per_day

    @abstractmethod
    def urgency(self, view: View) -> Array:
        """Each morning, for each of `deck.skills`: above 0 if it is due. The highest come first."""

    def start(self, view: View) -> None:
        self.deck, self.day = Deck(view, self.skills), 0
        self.place = view.full(0)  # of the skill that was asked last
        self.sitting: list[Array] | None = None  # the places still to ask, the next one last

    def choose(self, view: View) -> Any:
        if self.sitting is None:
            self.sitting = self._plan(view)[::-1]
        if self.sitting:
            self.place = self.sitting.pop()
            going = self.place >= 0
            return view.xp.where(going, self.deck.deal(going, self.place), view.rest)
        if self.day + 1 == self.days:
            return view.full(view.stop)
        self.day, self.sitting = self.day + 1, None
        return view.after((self.day * DAY - view.now).clip(0), view.full(view.rest))

    def _plan(self, view: View) -> list[Array]:
        """Each step's places, -1 for a learner who has done. Its length makes a device wait."""
        urgency = self.urgency(view) * (self.deck.skills >= 0)
        order = view.xp.argsort(-urgency, axis=1, stable=True)[:, : self.per_day]
        is_due = urgency[view.rows[:, None], order] > 0
        return list(view.xp.where(is_due, order, -1).T[: int(is_due.sum(1).max())])


@portable
class _Leitner(Daily):
    def __init__(self, intervals: np.ndarray, *schedule: Any) -> None:
        super().__init__(*schedule)
        self.intervals = intervals

    def start(self, view: View) -> None:
        super().start(view)
        self.box, self.due = view.put(np.zeros((2, *self.deck.skills.shape), np.int64))
        self.days_until = view.put(self.intervals)

    def urgency(self, view: View) -> Array:
        # What has come back goes before what is new, or a daily limit would leave no room for it.
        return view.xp.where(self.due == 0, 0.5, self.day + 1 - self.due)

    def observe(self, view: View, asked: Array, right: Array) -> None:
        cells, last = self.deck.cells(self.place), len(self.intervals) - 1
        box = (self.box.reshape(-1)[cells] + 1).clip(None, last) * right
        put_where(asked, self.box.reshape(-1), cells, box)
        put_where(asked, self.due.reshape(-1), cells, self.day + self.days_until[box])
        view.declare_mastery(box == last, self.deck.skill_at(self.place))


@portable
class _Review(Daily):
    def __init__(self, below: float, model: Any, *schedule: Any) -> None:
        super().__init__(*schedule)
        self.below, self.model = below, model

    def urgency(self, view: View) -> Array:
        advisor, places = view.advisor_of(self.model), self.deck.skills.shape[1]
        require_clock(advisor.tracer)
        questions = view.xp.stack([self.deck.top(view.full(at)) for at in range(places)], 1)
        return self.below - advisor.p_correct(questions)


def _spread(view: View, questions: Array, per_day: int | None) -> Any:
    """For rules that ask everyone at each step."""
    if per_day is None or not view.step or view.step % per_day:
        return questions
    return view.after(DAY - view.now % DAY, questions)
