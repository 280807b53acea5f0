"""The one loop, which joins two state machines: a class of learners and their tutor."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any, Protocol

import numpy as np
import torch

from ktsim.data.sequences import Sequences, blocks
from ktsim.models.base import State, Tracer, select
from ktsim.models.compiled import forcing
from ktsim.simulation.classroom import STOP, Answers, Asker, Choice, Classroom
from ktsim.threads import in_threads


class Tutor(Protocol):
    """Sees questions, answers and times, and never the model's state."""

    def start(self, count: int, rng: np.random.Generator) -> Any:
        """Its memory of this many learners."""

    def choose(self, memory: Any) -> Choice: ...

    def observe(self, memory: Any, choice: Choice, answers: np.ndarray) -> None: ...


def lessons(
    room: Classroom, tutor: Tutor, rng: np.random.Generator, luck: Iterator[Any]
) -> Iterator[tuple[Choice, Answers]]:
    """Each step, until every learner has stopped. `luck` has the cutoffs of each."""
    memory = tutor.start(room.size, rng)
    while (choice := tutor.choose(memory)).questions.max(initial=STOP) != STOP:
        answers = room.step(choice, next(luck))
        tutor.observe(memory, choice, answers.correct)
        yield choice, answers
    room.settle()


@dataclass
class _Place:
    step: int = 0


@dataclass(frozen=True)
class FixedList:
    """The simplest tutor: each learner's sequence, whatever they answer."""

    plans: Sequences
    replays: bool = False  # the sequences' own answers are given

    def start(self, count: int, rng: np.random.Generator) -> _Place:
        return _Place()

    def choose(self, memory: _Place) -> Choice:
        plans, going = self.plans, self.plans.lengths > memory.step
        if not going.any():
            return Choice(np.full(len(plans), STOP, np.int32))
        rows = self.rows(memory.step)
        return Choice(
            np.where(going, plans.items[rows], np.int32(STOP)),
            plans.waits[rows] * going if plans.has_waits else None,
            plans.answers[rows] if self.replays else None,
        )

    def observe(self, memory: _Place, choice: Choice, answers: np.ndarray) -> None:
        memory.step += 1

    def rows(self, step: int) -> np.ndarray:
        """Each learner's place in the flat arrays; any valid one, past their end."""
        return np.minimum(self.plans.starts + step, len(self.plans.items) - 1)


def follow(ask: Asker, state: State, plans: Sequences, cutoffs: np.ndarray) -> Answers:
    """Let each learner answer their list, in place. Cutoffs and results are flat, as the lists."""
    if ask.kernel:
        return Answers(*ask.kernel(state, ask(plans.items), cutoffs, plans))
    tutor, flat = FixedList(plans), Answers(np.empty_like(cutoffs), np.empty_like(plans.answers))
    luck = (cutoffs[tutor.rows(step)] for step in count())
    for step, (choice, answers) in enumerate(lessons(Classroom(ask, state), tutor, _UNUSED, luck)):
        going = choice.questions != STOP
        rows = plans.starts[going] + step
        flat.p[rows], flat.correct[rows] = answers.p[going], answers.correct[going]
    return flat


def replay(room: Classroom, sequences: Sequences) -> Iterator[tuple[Choice, Answers]]:
    """Take in real answers, step by step."""
    return lessons(room, FixedList(sequences, replays=True), _UNUSED, repeat(None))


def take_in(ask: Asker, state: State, sequences: Sequences) -> State:
    """Move the state on by real answers, in place."""

    def on_block(rows: slice) -> None:
        block, given = select(state, rows), sequences.select(rows)
        if ask.kernel:
            follow(ask, block, given, forcing(given.answers))
        else:
            for _ in replay(Classroom(ask, block), given):
                pass

    runs = list(blocks(len(sequences), ask.learners_per_block))
    in_threads(on_block, runs, ask.tracer.blocks_at_once)
    return state


@torch.inference_mode()
def condition(ask: Asker, pretests: Sequences, rng: np.random.Generator) -> State:
    """The state of new learners who have given these answers."""
    return take_in(ask, ask.tracer.start(len(pretests), rng), pretests)


class Stepped(Tracer):
    """A model with no quicker way through whole sequences than the loop."""

    def forward(self, sequences: Sequences) -> torch.Tensor:
        ask, rng, parts = Asker(self, sequences.bank), np.random.default_rng(0), []
        for rows in blocks(len(sequences), self.learners_per_block):
            part = sequences.select(rows)
            parts.append(follow(ask, self.start(len(part), rng), part, forcing(part.answers)).p)
        return torch.from_numpy(np.concatenate([np.empty(0, np.float32), *parts]))


_UNUSED = np.random.default_rng(0)  # a fixed list draws nothing
