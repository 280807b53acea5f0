"""A generated course's true learners, behind the same contract as a fitted model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ktsim.checkpoint import Checkpoint
from ktsim.data.demo import ABILITY_SPREAD, DATASETS, Course
from ktsim.data.sequences import Sequences
from ktsim.data.vocabulary import Encoded, Vocabulary
from ktsim.errors import KtsimError
from ktsim.models.base import Questions, State, select
from ktsim.simulation.classroom import Asker
from ktsim.simulation.loop import Stepped, take_in
from ktsim.simulation.simulator import Simulator


class TrueLearners(Stepped):
    """They are what they are: answers tell them nothing, and only practice and time change them."""

    def __init__(self, course: Course) -> None:
        self.course, questions = course, course.catalogue()
        vocabulary = Vocabulary.build(questions.assign(correct=0), np.zeros(len(questions), bool))
        super().__init__(replace(vocabulary, clock=course.clock))
        self.uses_clock = course.clock is not None
        self._in_course = np.append(0, self.course.questions.get_indexer(self.vocabulary.questions))

    def start(self, count: int, rng: np.random.Generator) -> State:
        ability, knowledge = map(torch.from_numpy, self.course.enrol(count, rng))
        state = {"ability": ability, "knowledge": knowledge}
        return state | {"at_first": knowledge.clone()} if self.uses_clock else state

    def elapse(self, state: State, seconds: Tensor) -> None:
        if self.uses_clock:
            self.course.fade(state["knowledge"].numpy(), state["at_first"].numpy(), seconds.numpy())
        else:
            state["knowledge"] *= (1 - self.course.forgetting) ** seconds[:, None].double()

    def predict(self, state: State, questions: Questions) -> Tensor:
        p = self.course.p_correct(
            state["ability"].numpy(), self.known(state).numpy(), self._asked(questions)
        )
        return torch.from_numpy(p).float()

    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        self.course.practise(state["knowledge"].numpy(), self._asked(questions))
        if clock := self.course.clock:
            self.elapse(state, torch.full(answers.shape, clock.pace))

    def shift_ability(self, state: State, deviations: Tensor) -> None:
        state["ability"] += ABILITY_SPREAD * deviations

    def mastery_of(self, state: State, typical: Questions) -> Tensor:
        skills = typical.first_skills
        in_course = self.course.skills.get_indexer(self.vocabulary.skills)[skills - 1]
        return self.known(state)[np.arange(len(skills)), in_course]

    def known(self, state: State) -> Tensor:
        """[learners, skills] how much of each skill shows in an answer, from 0 to 1."""
        return state["knowledge"]

    def _asked(self, questions: Questions) -> np.ndarray:
        if not questions.bank.question[questions.rows].all():
            raise KtsimError("The true learners can answer only their own course's questions.")
        return self._in_course[questions.bank.question[questions.rows]]


class Truth(Simulator):
    """True learners, of whom `learners` were enrolled by `seed` to write the course's log."""

    def __init__(self, tracer: TrueLearners, seed: int, learners: int) -> None:
        settings = {"model": {"name": "truth"}, "dataset": None}
        super().__init__(Checkpoint(tracer, settings, pd.Index([], "str")))
        self.course, self.seed, self.learners = tracer.course, seed, learners

    def enrolled(self) -> State:
        """The very learners of the log, before their first answers."""
        return self.tracer.start(self.learners, Course.generator(self.seed))

    def state_after(self, log: Encoded, windows: Sequences, ends: np.ndarray) -> State:
        """The very learners of the log, as all their answers until then have left them."""
        numbers = Course.learner_ids(self.learners).get_indexer(log.learners[windows.learners])
        if (numbers < 0).any():
            raise KtsimError(
                "The true learners know only their own course's log. Give that, or no log."
            )
        histories = log.sequences.cut(log.sequences.starts[windows.learners], ends)
        state = select(self.enrolled(), numbers)
        return take_in(Asker(self.tracer, histories.bank), state, histories)


def true_learners(seed: int = 0, learners: int = 500, days: bool = False) -> Simulator:
    """The truth behind `dataset=demo` with these settings, to use wherever a simulator goes. With
    `days`, that behind `dataset=demo_days`."""
    return Truth(TrueLearners(DATASETS["demo_days" if days else "demo"](seed)), seed, learners)


def truth_of(dataset: Mapping[str, Any]) -> Simulator | None:
    """From the settings of the `dataset` group. Only a generated course has one."""
    if dataset["name"] not in DATASETS:
        return None
    course = DATASETS[dataset["name"]](dataset["seed"])
    return Truth(TrueLearners(course), dataset["seed"], dataset["learners"])
