"""From a user's function or `Rule` to a `Tutor` of the loop."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pydantic import InstanceOf

from ktsim.arrays import Array, as_type, on_host
from ktsim.data.clock import as_seconds
from ktsim.data.sequences import Sequences
from ktsim.data.vocabulary import Encoded
from ktsim.errors import Count, KtsimError, Seed, checked
from ktsim.models.base import Tracer
from ktsim.simulation.classroom import SIT_OUT, STOP, Choice, require_clock
from ktsim.simulation.lockstep import ON_HOST, Venue
from ktsim.simulation.teaching import taught_log
from ktsim.tutoring.catalogue import Catalogue
from ktsim.tutoring.timetable import Timetable
from ktsim.tutoring.view import Course, Later, View, tracer_of

logger = logging.getLogger(__name__)

FUNCTION_BUDGET = 20
MOST_RESTS = 10_000  # steps in a row in which nobody is asked anything


class Rule(ABC):
    """A policy with a memory. Each class of learners gets a copy, so `start` may set attributes."""

    skills: Sequence[object] | None = None  # if it names the skills that it teaches
    budget = 1000  # the most questions that it asks a learner, unless the caller sets a budget
    rests = True  # whether it may ever return `view.rest`

    def start(self, view: View) -> None:  # noqa: B027 (it is optional)
        """Before the first question."""

    @abstractmethod
    def choose(self, view: View) -> Any:
        """For each learner a question, `view.stop` or `view.rest`; or `view.after(wait, those)`."""

    def observe(self, view: View, asked: Array, right: Array) -> None:  # noqa: B027
        """After each step: masks of those who were asked, and of those who were right."""


Policy = Rule | Callable[[View], Any]
Portable = TypeVar("Portable")

_PORTABLE: list[Any] = []


def portable(policy: Portable) -> Portable:
    """Marks one of ktsim's own functions or classes, but not their subclasses, as written for
    either kind of `View`. `teach` then runs it on the model's device, and trusts its actions."""
    _PORTABLE.append(policy)
    return policy


def is_portable(rule: Rule) -> bool:
    policy = rule.function if isinstance(rule, _Function) else type(rule)
    return any(policy is each for each in _PORTABLE)


class _Function(Rule):
    budget = FUNCTION_BUDGET

    def __init__(self, function: Callable[[View], Any]) -> None:
        self.function = function
        self.rests = not is_portable(self)

    def choose(self, view: View) -> Any:
        return self.function(view)


def as_rule(policy: Any) -> Rule:
    if isinstance(policy, Rule):
        return policy
    if not callable(policy) or isinstance(policy, type):
        raise KtsimError(
            f"{policy!r:.60} is no policy. Give a rule, such as rules.in_a_row(3), a function of a "
            "View, or an instance of your own subclass of rules.Rule."
        )
    return _Function(policy)


class Teaching:
    """Runs a rule on one class, and holds it to its budget and to the course's questions."""

    def __init__(self, course: Course, rule: Rule, budget: int | None, pretests: Sequences) -> None:
        self.course, self.rule, self.pretests = course, copy.copy(rule), pretests
        self.budget = budget or rule.budget
        self._is_trusted = is_portable(rule)

    def start(self, count: int, rng: np.random.Generator) -> View:
        self.view = view = View(self.course, self.pretests, self.budget, rng)
        # What each action is to the loop, and to the view.
        items = np.append(self.course.catalogue.items, [STOP, SIT_OUT]).astype(np.int32)
        questions = np.where(items < 0, items, np.arange(len(items), dtype=np.int32))
        self._items, self._questions = view.put(items), view.put(questions)
        # By the budget, when the rule would have gone on.
        self.cut_short = view.full(False, "bool")
        self._going, self._rests = view.full(True, "bool"), 0
        self.rule.start(view)
        return view

    def choose(self, view: View) -> Choice:
        spent, wait = view.asked >= self.budget, None
        if isinstance(self.rule, _Function):  # which must not be called past its budget
            self._going &= ~spent
        if self._is_over(view):
            return Choice(np.full(view.learners, STOP, np.int32))
        if isinstance(actions := self.rule.choose(view), Later):
            wait, actions = self._seconds(actions.wait), actions.actions
        if not self._is_trusted:
            actions = self._checked(actions)
        if view.step >= self.budget:
            self.cut_short |= self._going & spent & (actions < view.stop)
        self._going &= (actions != view.stop) & ~self.cut_short
        actions = view.xp.where(self._going, actions, view.stop)

        self.questions = self._questions[actions]
        if not self._is_trusted:
            self._count_rests()
        if wait is not None:
            wait = wait * self._going
        if gap := self.course.timetable.gap:
            wait = gap * as_type(self.questions >= 0, "float64") + (0.0 if wait is None else wait)
        return Choice(self._items[actions], wait)

    def observe(self, view: View, choice: Choice, answers: Array) -> None:
        view.note(Choice(self.questions, choice.wait, answers))
        self.rule.observe(view, self.questions >= 0, answers == 1)

    def _is_over(self, view: View) -> bool:
        """On a device, as far as the host can tell. The loop finds out the rest."""
        if view.xp is np:
            return not self._going.any()
        return isinstance(self.rule, _Function) and view.step >= self.budget

    def _count_rests(self) -> None:
        self._rests = 0 if self.questions.max() >= 0 else self._rests + 1
        if self._rests > MOST_RESTS:
            raise KtsimError(f"The policy has rested {MOST_RESTS:,} times in a row. Make it stop.")

    def _checked(self, given: Any) -> np.ndarray:
        actions, view = np.asarray(given), self.view
        if actions.shape != (view.learners,) or actions.dtype.kind not in "iu":
            raise KtsimError(
                f"A policy must return one action, a whole number, for each of the {view.learners} "
                f"learners, not {actions.dtype} of shape {actions.shape}."
            )
        actions = np.where(self._going, actions.astype(np.int64, copy=False), view.stop)
        if (invalid := (actions < 0) | (actions > view.rest)).any():
            raise KtsimError(
                f"A policy's action {actions[invalid][0]} is invalid. Choose a question from 0 to "
                f"{view.stop - 1}, view.stop or view.rest."
            )
        return actions

    def _seconds(self, wait: Any) -> Array:
        if self._is_trusted:
            require_clock(self.course.tracer)
            return wait
        seconds = np.asarray(wait) if np.asarray(wait).dtype.kind in "iuf" else as_seconds(wait)
        if seconds.shape not in ((), (self.view.learners,)) or not (
            np.isfinite(seconds).all() and seconds.min() >= 0
        ):
            raise KtsimError(
                f"A policy's wait is 0 or more seconds, for all or for each; not {wait!r:.60}."
            )
        if seconds.any():
            require_clock(self.course.tracer)
        return seconds.astype(float)


@checked
def teach(
    tracer: Tracer,
    policy: Any,
    pretests: InstanceOf[Encoded],
    seed: Seed,
    target_skills: list[Any] | None,
    budget: Count | None,
    advisor: Any,
    gap: Any,
) -> Iterator[pd.DataFrame]:
    rule, catalogue = as_rule(policy), Catalogue(tracer.vocabulary)
    course = Course(
        catalogue,
        tracer,
        tracer if advisor is None else tracer_of(advisor),
        Timetable.of(tracer, gap, None, None, None),
        catalogue.items,  # with no log at hand: fewer learners reach the later questions
        target_skills,
        venue=Venue(tracer.device, rule.rests) if is_portable(rule) else ON_HOST,
    )
    latest: list[Teaching] = []

    def tutor_for(block: Sequences) -> Teaching:
        latest[:] = [Teaching(course, rule, budget, block)]
        return latest[0]

    cut_short = 0
    for part in taught_log(tracer, pretests, tutor_for, seed, course.venue):
        cut_short += int(on_host(latest[0].cut_short).sum())
        yield part
    if cut_short:
        logger.warning(
            "%d learner(s) reached the budget of %d questions before the rule had finished.",
            cut_short, latest[0].budget,
        )  # fmt: skip
