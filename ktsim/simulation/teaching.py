"""The log that any tutor would leave, class by class in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat

import numpy as np
import pandas as pd
import torch

from ktsim import limits
from ktsim.arrays import CPU, generator_on, on_host
from ktsim.data.sequences import Sequences, blocks
from ktsim.data.vocabulary import Encoded
from ktsim.models.base import Tracer
from ktsim.simulation.classroom import Answers, Asker, Choice, draw_cutoffs
from ktsim.simulation.lockstep import ON_HOST, Venue
from ktsim.simulation.logbook import LogBook
from ktsim.simulation.loop import Tutor, condition, lessons

BLOCKS_PER_CLASS = 8  # as learners finish, those who are left still fill a block
MOST_HELD = limits.STATE_BYTES // 32  # steps times learners, whose record waits on a device
MOST_CELLS = 1 << 23  # learners times skills: a tutor keeps a few tables of that shape


def class_size(tracer: Tracer) -> int:
    """How many learners one tutor takes at once."""
    most = max(1, MOST_CELLS // len(tracer.vocabulary.skills))
    if tracer.device != CPU:
        return min(tracer.learners_per_block, most)
    return min(BLOCKS_PER_CLASS * tracer.learners_per_block, 16_384, most)


def taught_log(
    tracer: Tracer,
    pretests: Encoded,
    tutor_for: Callable[[Sequences], Tutor],
    seed: int,
    venue: Venue = ON_HOST,
) -> Iterator[pd.DataFrame]:
    """The parts of one log, a class each.

    `tutor_for` gets the pre-tests of each class. Its tutor asks items of `vocabulary.usual`.
    """
    vocabulary, given = tracer.vocabulary, pretests.sequences
    ask_pretest, ask = Asker(tracer, given.bank), Asker(tracer, vocabulary.usual)
    for_traits, for_worlds, for_tutor, for_answers = np.random.default_rng(seed).spawn(4)
    book = LogBook(tracer, pretests)
    for_answers = generator_on(venue.device, for_answers)

    for rows in blocks(len(given), class_size(tracer)):
        own = given.select(rows)
        room = venue.classroom(ask, condition(ask_pretest, own, for_traits))
        if tracer.worlds > 1:
            room.assume(for_worlds.integers(tracer.worlds, size=room.size))
        luck = (draw_cutoffs("sampled", for_answers, size) for size in repeat(room.size))
        steps = lessons(room, tutor_for(own), for_tutor, luck)
        yield book.part(rows, steps if venue.device == CPU else _fetched(steps))


def whole_log(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Refuses as soon as the learners so far show that it would be too long."""
    kept, rows = [], 0
    for part in parts:
        kept.append(part)
        if len(learners := part["learner"].array):
            rows += len(part)
            expected = rows * len(learners.categories) // (int(learners.codes[-1]) + 1)
            limits.refuse_above(limits.ROWS, expected, "Answers expected", "Use fewer learners.")
    return pd.concat(kept, ignore_index=True)


def _fetched(steps: Iterator[tuple[Choice, Answers]]) -> Iterator[tuple[Choice, Answers]]:
    """The steps of a class on a device, brought to the host together once all are taken."""
    taken = []
    for choice, answers in steps:
        taken.append((choice, answers.correct))
        cells = len(taken) * len(choice.questions)
        limits.refuse_above(MOST_HELD, cells, "Steps times learners", "Ask fewer questions.")
    if not taken:
        return
    questions = on_host(torch.stack([choice.questions for choice, _ in taken]))
    correct = on_host(torch.stack([right for _, right in taken]))
    waited = [choice.wait for choice, _ in taken if choice.wait is not None]
    waits = iter(on_host(torch.stack(waited)) if waited else ())
    for (choice, _), asked, right in zip(taken, questions, correct, strict=True):
        yield Choice(asked, None if choice.wait is None else next(waits)), Answers(None, right)
