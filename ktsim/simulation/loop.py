"""The one loop, which joins two state machines: a class of learners and their tutor."""

from collections.abc import Iterator
from itertools import count
from typing import Any, Protocol

import numpy as np
import torch

from ktsim.arrays import Array, on_host, placed
from ktsim.data.sequences import Sequences, blocks
from ktsim.models.base import State, Tracer, assign, select
from ktsim.models.compiled import forcing
from ktsim.simulation.classroom import STOP, Answers, Asker, Choice, Classroom
from ktsim.simulation.lockstep import Venue
from ktsim.threads import in_threads

STEPS_UNCHECKED = 16  # on a device, between two looks at whether everyone has stopped


class Tutor(Protocol):
    """Sees questions, answers and times, and never the model's state."""

    def start(self, count: int, rng: np.random.Generator) -> Any:
        """Its memory of this many learners."""

    def choose(self, memory: Any) -> Choice: ...

    def observe(self, memory: Any, choice: Choice, answers: Array) -> None: ...


def lessons(
    room: Classroom, tutor: Tutor, rng: np.random.Generator, luck: Iterator[Any]
) -> Iterator[tuple[Choice, Answers]]:
    """Each step, until every learner has stopped. `luck` has the cutoffs of each."""
    memory = tutor.start(room.size, rng)
    for step in count():
        choice = tutor.choose(memory)
        is_checked = isinstance(choice.questions, np.ndarray) or step % STEPS_UNCHECKED == 0
        if is_checked and (not room.size or choice.questions.max() == STOP):
            break
        answers = room.step(choice, next(luck))
        tutor.observe(memory, choice, answers.correct)
        yield choice, answers
    room.settle()


def follow(ask: Asker, state: State, plans: Sequences, cutoffs: np.ndarray) -> Answers:
    """Let each learner answer their list, in place. Cutoffs and results are flat, as the lists."""
    if ask.kernel:
        return Answers(*ask.kernel(state, ask(plans.items), cutoffs, plans))
    empty = np.empty_like(cutoffs), np.empty_like(plans.answers)
    luck, p, correct = (placed(values, ask.device) for values in (cutoffs, *empty))
    for room, rows, choice in _side_by_side(ask, state, plans):
        p[rows], correct[rows] = room.step(choice, luck[rows])
    return Answers(on_host(p), on_host(correct))


def _side_by_side(
    ask: Asker, state: State, lists: Sequences
) -> Iterator[tuple[Classroom, Array, Choice]]:
    """For each step: those who are still going, their rows in the flat arrays, and their questions.

    The longest lists are seated first, so the host knows who is left without asking the device.
    """
    order = np.argsort(-lists.lengths, kind="stable")
    is_sorted = (np.diff(lists.lengths) <= 0).all()
    seated, venue = state if is_sorted else select(state, order), Venue(ask.device, rests=False)
    starts, items = (placed(values, ask.device) for values in (lists.starts[order], lists.items))
    waits = placed(lists.waits, ask.device) if lists.has_waits else None
    room = venue.classroom(ask, seated)
    for step, going in enumerate((len(lists) - np.bincount(lists.lengths).cumsum()[:-1]).tolist()):
        if going < room.size:
            room = venue.classroom(ask, select(seated, slice(going)))
        rows = starts[:going] + step
        yield room, rows, Choice(items[rows], None if waits is None else waits[rows])
    if not is_sorted:
        with torch.inference_mode():
            assign(state, order, seated)


def replay(room: Classroom, sequences: Sequences) -> Iterator[tuple[Choice, Answers]]:
    """Take in real answers, step by step, for a caller who looks at the class between them."""
    for step in range(sequences.lengths.max(initial=0)):
        going = sequences.lengths > step
        rows = (sequences.starts + step) * going
        items = np.where(going, sequences.items[rows], np.int32(STOP))
        choice = Choice(items, sequences.waits[rows] * going, sequences.answers[rows])
        yield choice, room.step(choice)
    room.settle()


def take_in(ask: Asker, state: State, sequences: Sequences) -> State:
    """Move the state on by real answers, in place."""

    def on_block(rows: slice) -> None:
        block, given = select(state, rows), sequences.select(rows)
        if ask.kernel:
            follow(ask, block, given, forcing(given.answers))
        else:
            answers = placed(given.answers, ask.device)
            for room, at, choice in _side_by_side(ask, block, given):
                room.step(choice._replace(answers=answers[at]))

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
