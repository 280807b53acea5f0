"""Policies in one simulator: each meets the same learners, luck and worlds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from ktsim.data.clock import DAY, MINUTE
from ktsim.data.sequences import Sequences
from ktsim.models.compiled import kernel
from ktsim.simulation.classroom import Answers, Asker, Feedback, draw_cutoffs
from ktsim.simulation.loop import follow, lessons
from ktsim.simulation.simulator import Simulator
from ktsim.streams import STRIDE, new_streams, uniform
from ktsim.threads import in_threads
from ktsim.tutoring.actions import Menu
from ktsim.tutoring.audit import Audit
from ktsim.tutoring.cohort import enrol
from ktsim.tutoring.episodes import Episodes
from ktsim.tutoring.rewards import Outcome, Reward, worth
from ktsim.tutoring.tutor import Rule, Teaching, is_portable
from ktsim.tutoring.view import Course, View

TRACED = 256  # learners whose questions are kept, to hold against the training log


@dataclass(frozen=True)
class Protocol:
    """How every episode is run and scored."""

    pretest: int
    posttest: int
    budget: int | None
    reward: Reward
    cost: float
    feedback: Feedback
    ability: float
    targets_only: bool
    repeats: bool
    proficient: float


class Group(NamedTuple):
    """One class."""

    members: np.ndarray  # of the cohort
    worlds: np.ndarray  # -1 is the model's best guess
    seed: list[int]


class Played(NamedTuple):
    episodes: pd.DataFrame
    questions: np.ndarray  # [the first learners, steps], below 0 for none
    is_advised: bool


class Trial:
    def __init__(
        self, simulator: Simulator, course: Course, protocol: Protocol, log: pd.DataFrame | None
    ) -> None:
        self.simulator, self.course, self.protocol, self.log = simulator, course, protocol, log
        self.ask = Asker(simulator.tracer, simulator.vocabulary.usual)
        tests = protocol.pretest, protocol.posttest, course.target_skills
        self.cohort = enrol(simulator, self.ask, course.catalogue, log, *tests)

    def play(self, rule: Rule, group: Group) -> Played:
        members, timetable = group.members, self.course.timetable
        episodes = Episodes(self.ask, self.cohort, len(members), timetable, self.protocol.ability)
        episodes.begin(np.arange(len(members)), members, group.worlds)
        pretests = self.cohort.pretests.select(members)
        teaching = Teaching(self.course, rule, self.protocol.budget, pretests)
        return self._episode(episodes, teaching, np.random.default_rng(group.seed))

    def _episode(self, episodes: Episodes, teaching: Teaching, rng: np.random.Generator) -> Played:
        for_tutor, for_luck, for_audit, for_test = rng.spawn(4)
        room, protocol = episodes.room, self.protocol
        audits: list[Audit] = []

        def luck() -> Iterator[np.ndarray]:
            """Runs between each choice and its answers."""
            view = teaching.view
            audits.append(Audit(room, view, for_audit, protocol.proficient))
            fortune, menu = _Fortune(view, for_luck), self._menu(view)
            while True:
                audits[0].look()
                if menu:
                    _hold_to(menu, teaching.questions)
                if protocol.feedback == "sampled":
                    yield fortune.cutoffs(teaching.questions)
                else:
                    yield draw_cutoffs(protocol.feedback, for_luck, room.size)

        for _ in lessons(room, teaching, for_tutor, luck()):
            pass
        view, pace = teaching.view, self.course.timetable.pace
        audit = audits[0] if audits else Audit(room, view, for_audit, protocol.proficient)
        audit.look()
        results = self._tests(episodes, view, for_test) | {
            "questions": view.asked,
            "questions_per_skill": view.asked / view.to_master.sum(1),
            "minutes": view.asked * pace / MINUTE if view.timed else np.nan,
            "days": view.now / DAY if view.timed else np.nan,
            **_unmastered(view),
            "false_mastery": audit.false_mastery(),
            "cut_short": teaching.cut_short,
        }
        traced = [step.questions[:TRACED] for step in view.lesson]
        questions = np.column_stack(traced) if traced else np.empty((0, 0))
        return Played(pd.DataFrame(results), questions, view.is_advised)

    def _tests(self, episodes: Episodes, view: View, rng: np.random.Generator) -> dict[str, Any]:
        """The expected post-test at once and after the delay; then it is really answered."""
        timetable, room, everyone = self.course.timetable, episodes.room, np.arange(view.learners)
        episodes.timetable = replace(timetable, delay=0)
        episodes.elapsed = view.now.copy() if view.timed else view.asked.astype(float)
        at_once = last = episodes.outcome(everyone, view.asked, room)
        if timetable.delay:
            episodes.timetable, episodes.elapsed = timetable, np.maximum(view.now, timetable.period)
            last = replace(episodes.outcome(everyone, view.asked, room), seconds=view.now)
        p, correct = (values.reshape(view.learners, -1) for values in self._sit(episodes, rng))
        return {
            "gain": self._worth(at_once),
            "delayed_gain": self._worth(last) if timetable.delay else np.nan,
            "score": last.score,
            "idle_score": last.idle,
            "test_score": correct.mean(1),
            "expected_test_score": p.mean(1, dtype=float),
        }

    @torch.inference_mode()
    def _sit(self, episodes: Episodes, rng: np.random.Generator) -> Answers:
        exam = self.cohort.posttest[episodes.members]
        offsets, nothing = np.arange(len(exam) + 1) * exam.shape[1], np.zeros(exam.size, np.int8)
        plans = Sequences(self.ask.bank, exam.ravel(), nothing, offsets, episodes.members)
        cutoffs = draw_cutoffs("sampled", rng, exam.size)
        return follow(self.ask, episodes.room.settle(), plans, cutoffs)

    def _worth(self, outcome: Outcome) -> np.ndarray:
        return worth(self.protocol.reward, outcome) - self.protocol.cost * outcome.questions

    def _menu(self, view: View) -> Menu | None:
        """The environment's masks, if any are set."""
        masks = self.protocol.targets_only, self.protocol.repeats
        if masks == (False, True):
            return None
        menu = Menu(view.catalogue, view.learners, "question", np.empty(0), *masks)
        menu.begin(np.arange(view.learners), view.targets)
        return menu


def play_all(
    trial: Trial, rules: Mapping[str, Rule], groups: Sequence[Group]
) -> list[dict[str, Played]]:
    """Each rule with each class. ktsim's own rules take a thread each, the largest classes first.
    A user's may keep a state of its own, so it has one class after another, in this thread."""

    def play(match: tuple[int, str]) -> Played:
        return trial.play(rules[match[1]], groups[match[0]])

    matches = list(product(range(len(groups)), rules))
    own = [match for match in matches if is_portable(rules[match[1]])]
    own.sort(key=lambda match: -len(groups[match[0]].members))
    played = {match: play(match) for match in matches if not is_portable(rules[match[1]])}
    played |= zip(own, in_threads(play, own, trial.ask.tracer.blocks_at_once), strict=True)
    return [{name: played[at, name] for name in rules} for at in range(len(groups))]


def _hold_to(menu: Menu, questions: np.ndarray) -> None:
    menu.check(questions, ignored=questions < 0)
    menu.note(np.flatnonzero(questions >= 0), questions[questions >= 0])


def _unmastered(view: View) -> dict[str, Any]:
    if view.mastered is None:
        return {"never_mastered": np.nan, "stuck": np.nan}
    missed = np.count_nonzero(view.to_master & ~view.mastered, axis=1)
    return {"never_mastered": missed / view.to_master.sum(1), "stuck": 1.0 * (missed > 0)}


class _Fortune:
    """A learner's nth question on a skill meets the same luck, whenever a policy asks it. Luck by
    the step would part two rules for good as soon as one of them moved on."""

    def __init__(self, view: View, rng: np.random.Generator) -> None:
        self.skill_of = np.maximum(view.catalogue.question_skills[:, 0], 0)
        self.streams = new_streams(rng, view.targets.shape)

    def cutoffs(self, questions: np.ndarray) -> np.ndarray:
        return _next_numbers(self.streams, self.skill_of, questions)


@kernel
def _next_numbers(streams: np.ndarray, skill_of: np.ndarray, questions: np.ndarray) -> np.ndarray:
    """A step in the stream of each one who is asked."""
    numbers = np.zeros(len(questions), np.float32)
    for learner, question in enumerate(questions):
        if question >= 0:
            streams[learner, skill_of[question]] += STRIDE
            numbers[learner] = uniform(streams[learner, skill_of[question]])
    return numbers
